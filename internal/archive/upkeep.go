package archive

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
	"topicfs/segment"
)

// upkeep is the work that no round waits for.
type upkeep struct {
	mu         sync.Mutex
	unfinished map[LogID]bool // the logs with closed segments to upload

	deleteDelay time.Duration
	trouble     atomic.Pointer[error]
	savedPoint  atomic.Int64 // of the catalog that the folder has
	erasing     erasing
}

func (u *upkeep) add(logs []LogID) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.unfinished == nil {
		u.unfinished = map[LogID]bool{}
	}
	for _, id := range logs {
		u.unfinished[id] = true
	}
}

func (u *upkeep) take() []LogID {
	u.mu.Lock()
	defer u.mu.Unlock()
	logs := slices.Sorted(maps.Keys(u.unfinished))
	u.unfinished = nil
	return logs
}

func (w *Writer) runUpkeep(ctx context.Context) {
	const longestPause = time.Minute
	pauses, due := retry.Backoff(time.Second, longestPause), time.Duration(0)
	retry.Sleep(ctx, time.Second) // a short command would only begin what it cannot finish
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.wakeUpkeep:
		case <-time.After(due):
		}
		if due = math.MaxInt64; w.isElsewhere() {
			continue
		}
		err := w.uploadClosed(ctx)
		if err == nil || errors.Is(err, fault.Damaged) {
			err = cmp.Or(w.followErasures(ctx), err)
		}
		if due = w.untilCheckpoint(); due <= 0 {
			err, due = cmp.Or(w.checkpoint(ctx), err), time.Second
		}
		switch {
		case ctx.Err() != nil || w.Fenced() != nil:
			return
		case err == nil:
			w.upkeep.trouble.Store(nil)
			pauses.Reset()
		default:
			if w.upkeep.trouble.Swap(&err) == nil {
				w.report(errAway("the archive's upkeep waits", err))
			}
			retry.Sleep(ctx, pauses.NextBackOff())
			due = 0
		}
	}
}

// uploadClosed uploads one batch of closed segments whole, and asks to be run again if there are more.
func (w *Writer) uploadClosed(ctx context.Context) error {
	logs := w.upkeep.take()
	var spans []*span
	for _, id := range logs {
		spans = append(spans, w.closedSpans(id)...)
	}
	if len(spans) == 0 {
		return nil
	}
	batch, rest := firstBatch(spans)
	err := w.upload(ctx, batch)
	if errors.Is(err, fault.Stale) {
		err = nil // it was cleaned away meanwhile
	}
	if errors.Is(err, fault.Damaged) && len(rest) > 0 {
		err = cmp.Or(w.upload(ctx, rest), err) // or the same batch would keep the rest back for ever
	}
	if err != nil || len(rest) > 0 {
		w.upkeep.add(logs)
		send(w.wakeUpkeep)
	}
	// The image may now take segments that cleaning has written.
	if slices.ContainsFunc(spans, func(s *span) bool { return s.name.Generation != 0 || s.copyOf != 0 }) {
		w.Changed()
	}
	w.folder.Uploaded()
	return err
}

// closedSpans leaves out a segment that a round has yet to finish, since only that sees to it that its bytes are durable.
func (w *Writer) closedSpans(id LogID) (spans []*span) {
	log := w.folder.Log(id)
	if log == nil {
		return nil
	}
	summaries := log.Segments()
	for _, summary := range summaries[:len(summaries)-1] {
		s := &span{
			name: nameOf(id, summary.Identity()), local: log.SegmentAt(summary.Base),
			from: segment.Boundary{Offset: summary.Base}, to: summary.End(), whole: true,
		}
		var stored *Stored
		w.view(func(c *Catalog) { s.id, stored = c.byName[s.name], c.Stored[c.byName[s.name]] })
		switch {
		case stored.isWhole(summary.Bytes) || s.local.Identity() != summary.Identity():
			continue
		case summary.Generation == 0 && (stored == nil || stored.Bytes < summary.Bytes):
			continue
		case stored == nil || stored.Bytes > summary.Bytes:
			s.id, s.copyOf = w.lastID.Add(1), s.id
		}
		spans = append(spans, s)
	}
	return spans
}

// Holds asks the store whether it has a closed segment whole, so that the folder can do without its files.
func (w *Writer) Holds(ctx context.Context, id LogID, summary segment.Summary) (bool, error) {
	var stored *Stored
	w.view(func(c *Catalog) {
		if s := c.Image.Logs[id].find(summary.Identity()); s != nil {
			stored = c.Stored[s.ID]
		}
	})
	if stored == nil || !stored.isWhole(summary.Bytes) || w.Fenced() != nil {
		return false, nil
	}
	key := stored.Extents[0].Object
	last, err := w.get(ctx, key, stored.Bytes-1, 1)
	if err == nil && stored.Blocks == nil {
		_, err = w.getFrame(ctx, blocksKey(key))
	}
	if errors.Is(err, fault.NotFound) || errors.Is(err, fault.Damaged) || err == nil && len(last) == 0 {
		w.askForCheckpoint()
		return false, fault.Damaged.Errorf("a segment stays on the disk, since the archive has lost %s", key).
			Remedy("see that no lifecycle rule deletes the archive's objects")
	} else if err != nil {
		return false, errAway("segments stay on the disk", err)
	}
	return true, nil
}
