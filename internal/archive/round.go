package archive

import (
	"context"
	"maps"
	"math"
	"slices"

	"topicfs/partition"
)

// maxInlineBytes is the most that a point holds itself. It stays in memory until the store has answered.
const maxInlineBytes = 32 << 20

// Cut is a data folder at one moment.
type Cut struct {
	Files map[string]string
	// Logs has all that exist. The archive keeps what it has of one that has no image.
	Logs map[LogID]*CutLog
	// State names the state log, whose segments stay until Release. Any other stays until it is archived, unless someone deletes it.
	State   LogID
	Release func()
}

// CutLog is a log in a Cut.
type CutLog struct {
	partition.Capture
	// Committed has the first offsets of the open transactions that the state log has as committed.
	Committed []int64
}

// rounds is what one round leaves to the next.
type rounds struct {
	versions map[LogID]partition.Version // of the logs that the archive has as they were

	compared map[LogID]bool // the logs whose last archived block has been found to be theirs
	// connections is the writer's count when both were begun. A later connection may have found points of another copy.
	connections int64
}

// plan is what a round is to commit.
type plan struct {
	image    Image
	spans    []*span
	versions map[LogID]partition.Version
	// unfinished has the logs with a closed segment that the archive does not hold whole.
	unfinished []LogID
}

// round commits the folder as it is now. It sends nothing if nothing has changed.
func (w *Writer) round(ctx context.Context) error {
	w.noteCut()
	if count := w.connections.Load(); count != w.rounds.connections {
		w.rounds = rounds{compared: map[LogID]bool{}, connections: count}
	}
	var last Image
	w.view(func(c *Catalog) {
		last = c.Image.clone()
		w.uploadingSince.Store(c.Point)
	})
	defer w.uploadingSince.Store(math.MaxInt64)
	timeMs := w.nowMs()
	cut, err := w.folder.Cut(last, w.rounds.versions)
	if err != nil {
		return err
	}
	p, err := w.plan(ctx, last, cut)
	var own inline
	if err == nil {
		p.spans, err = own.take(ctx, w, p.spans, func(s *span) bool { return s.name.Log == cut.State })
	}
	if cut.Release(); err != nil {
		return err
	}
	if totalBytes(p.spans) > maxInlineBytes {
		err = w.upload(ctx, p.spans)
	} else {
		_, err = own.take(ctx, w, p.spans, func(*span) bool { return true })
	}
	if err != nil {
		return err
	}
	p.image.TimeMs = timeMs
	err = w.commit(ctx, own.data, func(c *Catalog, point *Point) bool {
		point.Stored, point.Image = own.changes, c.Image.changeTo(p.image)
		point.HistoryMs = w.newHistoryMs(c)

		return point.Stored != nil || point.Image != nil || point.HistoryMs != nil
	})
	if err != nil {
		return err
	}
	w.rounds.versions = p.versions
	w.noteArchived()
	w.upkeep.add(p.unfinished)
	send(w.wakeUpkeep)
	return nil
}

// plan makes the cut durable, and finds the bytes that the archive lacks.
func (w *Writer) plan(ctx context.Context, last Image, cut *Cut) (*plan, error) {
	p := &plan{image: Image{Files: cut.Files, Logs: map[LogID]*Log{}}, versions: map[LogID]partition.Version{}}
	var grown []*CutLog
	for _, id := range slices.Sorted(maps.Keys(cut.Logs)) {
		captured, archived := cut.Logs[id], last.Logs[id]
		if p.versions[id] = captured.Version; captured.Image == nil {
			if archived != nil {
				p.image.Logs[id] = archived
			}
			continue
		}
		if err := w.compare(ctx, id, archived, captured.Image); err != nil {
			return nil, err
		}
		if captured.Image.End() > archived.End() {
			grown = append(grown, captured)
		}
		w.view(func(c *Catalog) { w.planLog(c, p, id, archived, captured) })
	}
	p.unfinished = slices.DeleteFunc(p.unfinished, func(id LogID) bool { return id == cut.State }) // whose closed segments are about to go
	return p, partition.InParallel(len(grown), func(i int) error { return grown[i].Log.SyncTo(grown[i].Image.End()) })
}

// planLog adds a log that has changed.
func (w *Writer) planLog(c *Catalog, p *plan, id LogID, archived *Log, captured *CutLog) {
	image := captured.Image
	log := &Log{
		logState:  logState{Start: image.Start, CleanedTo: image.CleanedTo, TransactionsEnd: image.TransactionsEnd},
		Producers: producerList{image.Producers},
	}
	for _, txn := range image.Open {
		log.Open = append(log.Open, openTxn{txn.ProducerID, txn.Epoch, txn.First, txn.Next, slices.Contains(captured.Committed, txn.First)})
	}
	local, isUnfinished := image.Segments, false
	if originals, replaced := c.originalsOf(id, archived, image); replaced > 0 {
		log.Segments, log.CleanedTo, local, isUnfinished = originals, archived.CleanedTo, local[replaced:], true
		delete(p.versions, id)
	}
	for i := range local {
		s := &local[i]
		name, isClosed := nameOf(id, s.Identity()), i < len(local)-1
		storedID := c.byName[name]
		stored := c.Stored[storedID]
		if stored == nil && s.Bytes > 0 {
			storedID, stored = w.lastID.Add(1), &Stored{Name: name}
		}
		if s.Bytes > 0 && stored.Bytes < s.Bytes {
			missing := &span{id: storedID, name: name, local: s.Segment, from: stored.boundaryAt(stored.Bytes), to: s.End()}
			missing.isClosed = isClosed
			p.spans = append(p.spans, missing)
		}
		isUnfinished = isUnfinished || isClosed && !stored.isWhole(s.Bytes)
		log.Segments = append(log.Segments, segmentOf(s, storedID))
	}
	if p.image.Logs[id] = log; isUnfinished {
		p.unfinished = append(p.unfinished, id)
	}
}

// originalsOf keeps a round from waiting for the upload of what cleaning has written. Until all of that is stored, the image has the
// originals in place of the log's first so many segments. A mixture would not do: it could lack a tombstone and have its key's value.
func (c *Catalog) originalsOf(id LogID, archived *Log, image *partition.Image) (originals []Segment, replaced int) {
	isPending := false
	for i, s := range image.Segments {
		if s.Generation != 0 && s.Next <= archived.Stable() && archived.find(s.Identity()) == nil {
			stored := c.Stored[c.byName[nameOf(id, s.Identity())]]
			replaced, isPending = i+1, isPending || stored == nil || stored.Bytes < s.Bytes
		}
	}
	if !isPending || archived.Segments[0].Base > image.Start {
		return nil, 0
	}
	end := image.Segments[replaced-1].Next
	for _, s := range archived.Segments {
		if s.Next > image.Start && s.Base < end {
			originals = append(originals, s)
		}
	}
	if len(originals) == 0 || originals[len(originals)-1].Next != end {
		return nil, 0
	}
	return originals, replaced
}
