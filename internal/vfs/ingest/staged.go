package ingest

import (
	"context"

	"topicfs/engine"
	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/format"
)

// Stage checks and encodes what is written to it, as an append file does, but stores nothing
// until Commit or Store. After either, or an error, it is empty and of no more use.
// It serves one goroutine at a time.
type Stage struct {
	producer *engine.Producer // nil once it has ended
	writer   Writer
	budget   budget.Account
	taken    int
	err      error
}

// NewStage returns a stage for one partition or for engine.AllPartitions.
func NewStage(f format.Format, topic *engine.Topic, partition int, budget budget.Account) (*Stage, error) {
	producer, err := topic.NewProducer(partition, nil)
	if err != nil {
		return nil, err
	}
	producer.BeginTransaction()
	s := &Stage{producer: producer, budget: budget}
	var lines target = &parsedLines{format: f, topic: topic, partition: partition, producer: producer}
	if f == format.Lines {
		lines = &plainLines{topic: topic, producer: producer}
	}
	s.writer = strict(&lineWriter{target: unflushed{lines}, pending: held{budget: budget}})
	if f == format.Raw {
		s.writer = &rawWriter{producer: producer, pending: held{budget: budget}}
	}
	return s, nil
}

// unflushed is a target that leaves its records in the producer.
type unflushed struct{ target }

func (unflushed) flush(context.Context) (int, error) { return 0, nil }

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
	// A large stage leaves room for the unfinished lines of its user's other writers.
	const othersBytes = 8 << 20
	more, spare := s.producer.Hold(s.taken+s.budget.Room())-s.taken, 0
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

// Commit stores the records and a group's commits in one step.
func (s *Stage) Commit(ctx context.Context, update *engine.GroupUpdate) error {
	return s.finish(ctx, func() error { return s.producer.Commit(ctx, update) })
}

// Store stores the records alone.
func (s *Stage) Store(ctx context.Context) error {
	return s.finish(ctx, func() error {
		_, err := s.producer.Flush(ctx)
		return err
	})
}

func (s *Stage) finish(ctx context.Context, store func() error) (err error) {
	if s.err != nil {
		return s.err
	}
	defer s.Close()
	if raw, ok := s.writer.(*rawWriter); ok && raw.Pending() {
		err = s.producer.Add(raw.record(), engine.AllPartitions)
	} else {
		err = s.writer.Finish(ctx)
	}
	if err != nil {
		return err
	}
	return store()
}

// Close drops whatever is staged.
func (s *Stage) Close() {
	s.end(fault.Stale.Errorf("what was staged through this descriptor has been stored or dropped"))
}

func (s *Stage) end(cause error) {
	if s.err == nil {
		s.writer.Abandon()
		s.budget.Give(s.taken)
		s.producer, s.writer, s.err = nil, nil, cause
	}
}
