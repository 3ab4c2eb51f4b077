package archive

import (
	"context"
	"crypto/rand"

	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// Link is what a data folder remembers of its archive.
type Link struct {
	Location string `json:"location"`
	ID       string `json:"id"`
	// Writers is who may have made the archive's last point, if that is still this folder's.
	Writers []string `json:"writers,omitempty"`
	// FilesPoint is noted before each point that changes a file. A folder with a lower one than its archive's is an older copy.
	FilesPoint int64 `json:"files_point,omitzero"`
	// Rewinds is the catalog's, as of this folder's restore.
	Rewinds int `json:"rewinds,omitzero"`
	// Fenced says why the folder takes no more writes.
	Fenced string `json:"fenced,omitzero"`
}

// NewLink returns the link to an archive that is yet to be made.
func NewLink(location string) Link { return Link{Location: location, ID: rand.Text()} }

// Linked is the archive of a data folder, which finds segments by their names there.
type Linked struct {
	*Archive
	rewinds int
}

// OpenLinked asks nothing of the store. saved is empty or from SavedCatalog, and spares requests.
func OpenLinked(link Link, saved []byte, opts Options) *Linked {
	a := newArchive(link.Location, link.ID, opts)
	if catalog, err := decodeFrame[Catalog](saved); err == nil && catalog.adopt(link.ID) == nil {
		a.catalog = catalog
	}
	return &Linked{a, link.Rewinds}
}

// Verify fails unless the archive at the link's location is the folder's.
func (l *Linked) Verify(ctx context.Context) error {
	return l.inTurn(ctx, func() error { return l.checkMarker(ctx) })
}

// SavedCatalog returns the catalog for the next OpenLinked.
func (a *Archive) SavedCatalog() ([]byte, error) {
	var catalog *Catalog
	a.view(func(c *Catalog) { catalog = c.clone() })
	return encodeFrame(catalog)
}

// Segments returns the partition.Options.Archived of one of the folder's logs.
func (l *Linked) Segments(log LogID) func(segment.Identity) segment.Archived {
	return func(identity segment.Identity) segment.Archived {
		name := nameOf(log, identity)
		return &reader{archive: l.Archive, name: name, missing: fault.Damaged, find: func(c *Catalog) int64 {
			if c.Rewinds != l.rewinds {
				return 0 // another folder has gone on from an earlier image, and may have put other records under the name
			}
			return c.byName[name]
		}}
	}
}
