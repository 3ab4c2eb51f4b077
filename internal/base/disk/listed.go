package disk

import "time"

// An mtime is too coarse to show a second change soon after the first. One with a fraction of a second
// moves with the kernel's clock tick, which takes up to 10 ms. Others move once a second.
const (
	fineTick   = 50 * time.Millisecond
	coarseTick = time.Second
)

// Listed says when a folder that another process changes was last listed.
type Listed struct {
	modified    time.Time // the folder's mtime just before that
	at, firstAt time.Time // of the last listing with this mtime, and of the first
}

// Next describes a listing that is about to be made of a folder with this mtime.
func (l Listed) Next(modified time.Time) Listed {
	now := time.Now()
	if l.at.IsZero() || !modified.Equal(l.modified) {
		l.firstAt = now
	}
	return Listed{modified: modified, at: now, firstAt: l.firstAt}
}

// Covers reports whether the listing still holds for a folder with this mtime. It does only if it was made
// after the mtime's clock tick had ended, since a second change within that tick leaves the mtime as it is.
func (l Listed) Covers(modified time.Time) bool {
	if l.at.IsZero() || !modified.Equal(l.modified) {
		return false
	}
	if l.at.Sub(modified).Abs() > coarseTick {
		return true
	}
	// A stalled machine may have stretched the tick, so one more listing is due after a second.
	return modified.Nanosecond() != 0 && l.at.Sub(l.firstAt) > fineTick && time.Since(modified) <= coarseTick
}
