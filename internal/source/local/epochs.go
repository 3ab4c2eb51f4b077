package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// A power cut can take records that a consumer has read, and new ones then get their offsets. Kafka's clients
// notice that by the leader epoch (KIP-320): when it has risen, they ask where the one that they read has ended.
const (
	// epochsName is a mirrored file, made at the first unclean start of a folder that has been served to clients.
	epochsName = "topicfs.epochs"
	// cleanName is an empty file, which a writer leaves once all that it stored is durable.
	cleanName = "topicfs.clean"
	// maxEpochEnds is how many restarts a consumer may sleep through, and still learn of a loss at the first.
	maxEpochEnds = 16
)

// epochs is the content of the file. All partitions share one epoch, so that a start writes one file.
// It does not change once the store is open.
type epochs struct {
	Current int32 `json:"current"`
	// Ends is by the topic's id and the partition's number, oldest first.
	Ends map[string][]epochEnd `json:"ends"`

	// covers says that clients can learn from Ends of every record that was lost before this start.
	// Otherwise Close leaves no cleanName, so that the next start raises the epoch.
	covers bool
}

// epochEnd says that no record from Offset on was stored in Epoch or before it.
type epochEnd struct {
	Epoch  int32 `json:"epoch"`
	Offset int64 `json:"offset"`
}

func (p *part) epochsKey() string {
	return fmt.Sprintf("%s-%d", p.topic.state.Load().meta.ID, p.number)
}

func (s *Store) LeaderEpoch() int32 { return s.epochs.Current }

func (p *part) EndOfEpoch(epoch int32) (int64, error) {
	log, err := p.open()
	if err != nil {
		return 0, err
	}
	start, _ := log.Bounds()
	end := log.End()
	for _, e := range p.store.epochs.Ends[p.epochsKey()] {
		if e.Epoch >= epoch {
			return min(max(e.Offset, start), end), nil
		}
	}
	return end, nil
}

// wasServed reports whether a client may know an epoch of this folder.
func (s *Store) wasServed() (bool, error) { return s.exists(s.path(clusterIDName)) }

// startEpoch raises the leader epoch, unless the last writer closed the folder cleanly. It comes before the first append.
// A folder that no client has seen counts as clean.
func (s *Store) startEpoch(ctx context.Context) (wasClean bool, err error) {
	if served, err := s.wasServed(); !served {
		s.epochs.covers = err == nil
		return true, err
	}
	path := s.path(epochsName)
	err = readJSON(s.disk, path, &s.epochs)
	damaged := errors.Is(err, fault.Damaged)
	if damaged {
		// Clients ignore a broker whose epoch has fallen, and no count of restarts gets as high as this.
		s.epochs = epochs{Current: int32(s.now().Unix() / 60)}
		s.report(path, fault.Damaged.Errorf("the leader epoch goes on from the time of day: %w", err).Remedy("check the disk"))
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	switch err := s.disk.Remove(s.path(cleanName)); {
	case err == nil && !damaged:
		s.epochs.covers = true
		return true, s.disk.SyncDir(s.dir)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return false, err
	}
	// Only its recovery tells where a log ends.
	if err := s.openLogs(ctx); err != nil {
		return false, err
	}
	return false, s.raiseEpoch()
}

func (s *Store) raiseEpoch() error {
	next := epochs{Current: s.epochs.Current + 1, Ends: map[string][]epochEnd{}, covers: true}
	for _, p := range s.allParts() {
		ends := s.epochs.Ends[p.epochsKey()]
		if log := p.log.Load(); log != nil {
			// The loss may reach back into earlier epochs, which then end here too.
			end := log.End()
			ends = slices.DeleteFunc(slices.Clone(ends), func(e epochEnd) bool { return e.Offset >= end })
			ends = append(ends, epochEnd{s.epochs.Current, end})
		} else {
			next.covers = false // the start at which it opens must raise the epoch too
		}
		next.Ends[p.epochsKey()] = ends[max(len(ends)-maxEpochEnds, 0):]
	}
	err := s.withRoom(func() error { return writeJSON(s.disk, s.path(epochsName), next) })
	if disk.IsFull(err) {
		// The start goes on, since only a running mount lets its user make room.
		s.report(s.dir, fmt.Errorf(
			"the leader epoch stays, so consumers will not notice if this start has lost records that they read: %w", err))
		return nil
	}
	if err == nil {
		s.epochs = next
	}
	return err
}

// markClean need not succeed, nor be durable: without the file, the next start only raises the epoch.
func (s *Store) markClean() {
	if served, _ := s.wasServed(); !served || !s.epochs.covers {
		return
	}
	if file, err := s.disk.Open(s.path(cleanName), disk.Create); err == nil {
		_ = file.Close()
	}
}
