package local

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"topicfs/internal/archive"
	"topicfs/internal/base/erasure"
	"topicfs/internal/base/fault"
	"topicfs/partition"
)

const (
	// erasuresName is a mirrored file that lists the erasures which the archive is yet to follow. It is never removed,
	// since a restore to an earlier time would then bring an old one back.
	erasuresName = "topicfs.erasures"
	maxErasures  = 10_000
)

// erasures is what that file lists.
type erasures struct {
	mu      sync.Mutex
	pending []archive.Erasure
	// unchecked counts the first of them, which an earlier process has left. A restore may have brought their records back.
	unchecked int
}

func (e *erasures) checkRoom() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.pending) >= maxErasures {
		return fault.OverLimit.Errorf("the archive is yet to follow %d erasures", len(e.pending)).Remedy("see .topicfs/archive")
	}
	return nil
}

func (a *archiving) readErasures() error {
	s, e := a.store, &a.erasures
	switch err := readJSON(s.disk, s.path(erasuresName), &e.pending); {
	case errors.Is(err, fault.Damaged):
		e.pending = nil
		s.report(erasuresName, fault.Damaged.Errorf("the archive may still hold records that were erased: %v", err).Remedy("erase them again"))
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	e.unchecked = len(e.pending)
	return nil
}

// saveErasures needs their mu.
func (a *archiving) saveErasures(pending []archive.Erasure) error {
	s := a.store
	err := s.withRoom(func() error { return writeJSON(s.disk, s.path(erasuresName), append([]archive.Erasure{}, pending...)) })
	if err == nil {
		a.erasures.pending = pending
		a.changed()
	}
	return err
}

// followErasure durably leaves an erasure to the archive. ends has the logs in which it is done.
func (a *archiving) followErasure(e erasure.Erasure, ends map[archive.LogID]int64) error {
	if a.writer == nil || len(ends) == 0 {
		return nil
	}
	a.erasures.mu.Lock()
	defer a.erasures.mu.Unlock()
	return a.saveErasures(append(slices.Clip(a.erasures.pending), archive.Erasure{Erasure: e, Ends: ends}))
}

func (a *archiving) CountErasures() int {
	a.erasures.mu.Lock()
	defer a.erasures.mu.Unlock()
	return len(a.erasures.pending)
}

func (a *archiving) Erasures(ctx context.Context) ([]archive.Erasure, error) {
	a.erasures.mu.Lock()
	pending, unchecked := a.erasures.pending, a.erasures.unchecked
	a.erasures.mu.Unlock()
	for _, e := range pending[:unchecked] {
		for id, end := range e.Ends {
			p := a.part(id)
			if p == nil {
				continue
			}
			if erased, _, err := p.erase(ctx, e.Before(end)); err != nil {
				return nil, err
			} else if erased > 0 {
				p.logDeletion("an unfinished erasure took %d more records", erased)
			}
		}
	}
	a.erasures.mu.Lock()
	defer a.erasures.mu.Unlock()
	a.erasures.unchecked = 0
	return pending, nil
}

func (a *archiving) Erased(count int) error {
	a.erasures.mu.Lock()
	defer a.erasures.mu.Unlock()
	return a.saveErasures(a.erasures.pending[count:])
}

// lowerErasures keeps the erasures of a folder that is restored to an earlier time from its new records, which get old offsets.
func (a *archiving) lowerErasures(image archive.Image) error {
	if err := a.readErasures(); err != nil || len(a.erasures.pending) == 0 {
		return err
	}
	for _, e := range a.erasures.pending {
		for id, end := range e.Ends {
			e.Ends[id] = min(end, image.Logs[id].End())
		}
	}
	return a.saveErasures(a.erasures.pending)
}

// part returns nil if the log's topic has been deleted.
func (a *archiving) part(id archive.LogID) *part {
	name, number, _ := partition.ParseFolderName(id.Folder())
	if t, err := a.store.find(name); err == nil && number >= 0 && number < len(t.parts()) && t.parts()[number].archiveID == id {
		return t.parts()[number]
	}
	return nil
}
