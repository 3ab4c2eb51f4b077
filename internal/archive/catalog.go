package archive

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Point is one step of an archive's history, and the frame of the object with its number. Making that object commits it.
type Point struct {
	Number int64  `json:"number"`
	TimeMs int64  `json:"time_ms"`
	Writer string `json:"writer"`
	// Claim marks a writer's first point. It is never deleted, so the writer before can never make its next.
	Claim  bool           `json:"claim,omitzero"`
	Stored []storedChange `json:"stored,omitempty"`
	Image  *ImageChange   `json:"image,omitempty"`
	// Restored says that the segments which the image lacks may be written anew, and Rewound that it is an earlier one.
	Restored bool `json:"restored,omitzero"`
	Rewound  bool `json:"rewound,omitzero"`
	// Checkpoint marks the point with which one begins. It gives up the Expired segments, and the images before HistoryFromMs.
	// An erasure gives up a segment too.
	Checkpoint    bool    `json:"checkpoint,omitzero"`
	Expired       []int64 `json:"expired,omitempty"`
	HistoryFromMs int64   `json:"history_from_ms,omitzero"`
	HistoryMs     *int64  `json:"history_ms,omitempty"`
}

// Catalog is what all points up to one add up to, and the frame of a snapshot.
type Catalog struct {
	ArchiveID string  `json:"archive"`
	Point     int64   `json:"point"`
	Writer    string  `json:"writer"`
	Claims    []int64 `json:"claims"`

	Image Image `json:"image"`
	// FilesPoint is the last point that has changed the image's files, and Rewinds counts those that were Rewound.
	FilesPoint int64 `json:"files_point"`
	Rewinds    int   `json:"rewinds,omitzero"`

	Stored map[int64]*Stored `json:"stored"`
	LastID int64             `json:"last_id"`
	// RestoredID is the LastID at the last restore. The data folder has no segment up to it but those of the image.
	RestoredID int64 `json:"restored_id,omitzero"`
	// Unused says since when the image has lacked a segment.
	Unused map[int64]int64 `json:"unused"`
	// Packs has the segments that each pack was written for.
	Packs map[string][]int64 `json:"packs"`

	HistoryMs     *int64 `json:"history_ms,omitempty"`
	HistoryFromMs int64  `json:"history_from_ms,omitzero"`
	// CheckpointBegun is the last point that was marked so.
	CheckpointBegun int64 `json:"checkpoint_begun,omitzero"`
	// Snapshots has the earlier ones that history needs, oldest first. Journal leads from the last one's image to Image.
	Snapshots []snapshot     `json:"snapshots"`
	Journal   []*ImageChange `json:"journal"`

	byName map[Name]int64 // the newest segment under each name that the data folder may have
}

// snapshot names one, with the time of its image.
type snapshot struct {
	Point  int64 `json:"point"`
	TimeMs int64 `json:"time_ms"`
}

func newCatalog(archiveID string) *Catalog {
	return &Catalog{
		ArchiveID: archiveID, Image: newImage(),
		Stored: map[int64]*Stored{}, Unused: map[int64]int64{}, Packs: map[string][]int64{}, byName: map[Name]int64{},
	}
}

// clone returns a copy that stays as it is, and that can find no segment by its name.
func (c *Catalog) clone() *Catalog {
	copied := *c
	copied.Image, copied.byName = c.Image.clone(), nil
	copied.Stored, copied.Unused, copied.Packs = maps.Clone(c.Stored), maps.Clone(c.Unused), maps.Clone(c.Packs)
	return &copied
}

// adopt checks a catalog that has been decoded, and indexes it.
func (c *Catalog) adopt(archiveID string) error {
	if c.ArchiveID != archiveID {
		return fmt.Errorf("it belongs to another archive")
	}
	if c.Image.Files == nil || c.Image.Logs == nil || c.Stored == nil || c.Unused == nil || c.Packs == nil {
		return fmt.Errorf("it is no catalog")
	}
	for id, s := range c.Stored {
		if s == nil || len(s.Extents) == 0 || s.Blocks != nil && !s.Blocks.covers(0, s.Bytes) {
			return fmt.Errorf("it does not say where segment %d lies", id)
		}
	}
	for id, log := range c.Image.Logs {
		if log == nil || len(log.Segments) == 0 {
			return fmt.Errorf("it has no segments of %s", id.Folder())
		}
	}
	c.index()
	return nil
}

func (c *Catalog) index() {
	c.byName = make(map[Name]int64, len(c.Stored))
	for id, s := range c.Stored {
		if _, unused := c.Unused[id]; !unused || id > c.RestoredID && s.Replaces == nil {
			c.byName[s.Name] = max(c.byName[s.Name], id)
		}
	}
}

// lastSnapshot returns the number of the newest that the catalog knows of, or 0.
func (c *Catalog) lastSnapshot() int64 {
	if len(c.Snapshots) == 0 {
		return 0
	}
	return c.Snapshots[len(c.Snapshots)-1].Point
}

// noteSnapshot follows the writing or the reading of a snapshot, which was a clone of this catalog.
func (c *Catalog) noteSnapshot(taken *Catalog) {
	c.Snapshots = append(slices.Clip(c.Snapshots), snapshot{taken.Point, taken.Image.TimeMs})
	c.Journal = slices.Clone(c.Journal[len(taken.Journal):])
}

// prepare checks that a point can come next, and returns what applies it. Its own extents follow a frame of the given size.
func (c *Catalog) prepare(p *Point, frameBytes int64) (install func(), err error) {
	if p.Number != c.Point+1 {
		return nil, fmt.Errorf("it says that it is point %d, and not %d", p.Number, c.Point+1)
	}
	stored, ownKey := map[int64]*Stored{}, pointKey(p.Number)
	for _, change := range p.Stored {
		if change.Extent.Object == "" {
			change.Extent.Object, change.Extent.Position, change.ModifiedMs = ownKey, change.Extent.Position+frameBytes, p.TimeMs
		}
		if stored[change.ID], err = change.appliedTo(cmp.Or(stored[change.ID], c.Stored[change.ID])); err != nil {
			return nil, err
		}
	}
	var logs map[LogID]*Log
	if p.Image != nil {
		if logs, err = c.Image.changedLogs(p.Image); err != nil {
			return nil, err
		}
	}
	for id, log := range logs {
		if log == nil {
			continue
		}
		for _, s := range log.Segments[p.Image.Logs[id].Keep:] {
			if has := cmp.Or(stored[s.ID], c.Stored[s.ID]); s.Bytes > 0 && (has == nil || has.Bytes < s.Bytes) {
				return nil, fmt.Errorf("it lists offsets %d-%d of %s, which are not stored", s.Base, s.Next-1, id.Folder())
			}
		}
	}
	return func() {
		c.installStored(p, stored)
		if p.Image != nil {
			c.installImage(p, logs)
		}
		c.installRest(p)
	}, nil
}

func (c *Catalog) installStored(p *Point, stored map[int64]*Stored) {
	for id, s := range stored {
		switch {
		case c.Stored[id] != nil:
		case s.Replaces != nil: // it expires when the other would have
			c.Unused[id] = cmp.Or(c.Unused[s.Replaces.last()], p.TimeMs)
		default:
			c.Unused[id], c.byName[s.Name] = p.TimeMs, max(c.byName[s.Name], id)
		}
		c.Stored[id], c.LastID = s, max(c.LastID, id)
	}
	for _, change := range p.Stored {
		if key := change.Extent.Object; strings.HasPrefix(key, packsFolder) {
			c.Packs[key] = append(c.Packs[key], change.ID)
		}
	}
}

func (c *Catalog) installImage(p *Point, logs map[LogID]*Log) {
	for id, log := range logs {
		var removed, added []Segment
		if old := c.Image.Logs[id]; old != nil {
			removed = old.Segments
		}
		if change := p.Image.Logs[id]; log != nil {
			removed, added = slices.Concat(removed[:change.Drop], removed[change.Drop+change.Keep:]), change.Segments
		}
		for _, s := range removed {
			if s.ID != 0 {
				c.Unused[s.ID] = p.TimeMs
			}
		}
		for _, s := range added {
			delete(c.Unused, s.ID)
		}
	}
	c.Image.install(p.Image, logs)
	c.Journal = append(c.Journal, p.Image)
	if len(p.Image.Files) > 0 {
		c.FilesPoint = p.Number
	}
}

func (c *Catalog) installRest(p *Point) {
	c.Point, c.Writer, c.HistoryMs = p.Number, p.Writer, cmp.Or(p.HistoryMs, c.HistoryMs)
	if p.Claim {
		c.Claims = append(c.Claims, p.Number)
	}
	if p.Checkpoint {
		c.CheckpointBegun = p.Number
	}
	for _, id := range p.Expired {
		if s := c.Stored[id]; s != nil && c.byName[s.Name] == id {
			delete(c.byName, s.Name)
		}
		delete(c.Stored, id)
		delete(c.Unused, id)
	}
	if p.HistoryFromMs > c.HistoryFromMs {
		c.HistoryFromMs = p.HistoryFromMs
		for len(c.Snapshots) > 1 && c.Snapshots[1].TimeMs <= c.HistoryFromMs {
			c.Snapshots = c.Snapshots[1:]
		}
	}
	if p.Rewound {
		c.Rewinds++
	}
	if p.Restored {
		c.RestoredID = c.LastID
		c.index()
	}
}
