package ingest

import (
	"context"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
	"topicfs/internal/produce"
)

// Stage checks and encodes what is written to it, as an append file does, but stores nothing
// until Commit or Store. After either, or an error, it is empty and of no more use.
// It serves one goroutine at a time.
type Stage struct {
	records *produce.Stage // nil once it has ended
	writer  Writer
	budget  budget.Account
	taken   int
	err     error
}

// NewStage returns an empty stage. It gives no receipts.
func NewStage(o Options) (*Stage, error) {
	records, err := o.Topic.NewStage(o.Partition, o.Journal)
	if err != nil {
		return nil, err
	}
	writer, err := o.newWriter(records.Producer, nil, strict)
	return &Stage{records: records, writer: writer, budget: o.Account}, err
}

// Write takes all of p, or drops all that is staged.
func (s *Stage) Write(ctx context.Context, p []byte) error {
	if s.err != nil {
		return s.err
	}
	_, err := s.writer.Write(ctx, p)
	if err == nil {
		err = s.charge()
	}
	if err != nil {
		s.end(err)
	}
	return err
}

// charge follows a write, since only encoding tells what its lines take: a short one grows several times.
func (s *Stage) charge() error {
	// A large stage may grow only while this much stays free for the unfinished lines of its user's other writers.
	const othersBytes = 8 << 20
	more, spare := s.records.Hold(s.taken+s.budget.Room())-s.taken, 0
	if more > 0 && s.taken > othersBytes {
		spare = othersBytes
	}
	if err := s.budget.Take(more + spare); err != nil {
		return err
	}
	s.budget.Give(spare)
	s.taken += more
	return nil
}

// Commit stores the records of some stages and a group's commits in one step. It ends them all, whatever the outcome.
func Commit(ctx context.Context, stages []*Stage, update *groups.Update) error {
	for _, s := range stages {
		defer s.Close()
	}
	var records []*produce.Stage
	for _, s := range stages {
		if err := s.finish(ctx); err != nil {
			return err
		}
		records = append(records, s.records)
	}
	return produce.Commit(ctx, records, update)
}

// Store stores the records alone.
func (s *Stage) Store(ctx context.Context) error {
	defer s.Close()
	if err := s.finish(ctx); err != nil {
		return err
	}
	return s.records.Store(ctx)
}

func (s *Stage) finish(ctx context.Context) error {
	if s.err != nil {
		return s.err
	}
	return s.writer.Finish(ctx)
}

// Close drops whatever is staged.
func (s *Stage) Close() {
	s.end(fault.Stale.Errorf("what was staged through this descriptor has been stored or dropped"))
}

func (s *Stage) end(cause error) {
	if s.err == nil {
		s.writer.Abandon()
		s.budget.Give(s.taken)
		s.records, s.writer, s.err = nil, nil, cause
	}
}
