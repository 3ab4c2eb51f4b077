package disk

import "time"

// Listed says when a folder that another process changes was last listed.
type Listed struct {
	At time.Time
	// Modified is the folder's mtime just before that.
	Modified time.Time
}

// Covers reports whether the listing still holds for a folder with this mtime.
// An mtime is too coarse to show a second change soon after the first, so a
// listing made then never does.
func (l Listed) Covers(modified time.Time) bool {
	return modified.Equal(l.Modified) && l.At.Sub(modified).Abs() > time.Second
}
