package ingest

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/produce"
)

// maxTurn is how long others wait for a conditional writer to end a record that it has begun.
const maxTurn = time.Second

// Conditionals makes the writers of conditional appends. The zero value is ready, and it is
// safe for concurrent use.
//
// A record that only the last close ends is stored after close has returned, too late to tell
// its writer that another came first. So the conditional writers of a partition take turns, and
// one that has begun a record keeps its turn. The others then fail at their write.
type Conditionals struct {
	mu    sync.Mutex
	turns map[turnKey]*turn
}

type turnKey struct {
	topic     *produce.Topic
	partition int
}

type turn struct {
	holder   *conditional
	deadline time.Time
	over     chan struct{}
}

// NewAppender returns a Writer whose first record must get an offset, and each later one the next.
func (c *Conditionals) NewAppender(o Options, offset int64) (Writer, error) {
	producer, room, err := o.newProducer()
	if err != nil {
		return nil, err
	}
	if err := producer.ExpectOffset(offset); err != nil {
		return nil, err
	}
	writer, err := o.newWriter(producer, room, strict)
	return &conditional{Writer: writer, all: c, key: turnKey{o.Topic, o.Partition}, producer: producer}, err
}

// take returns once w has the turn.
func (c *Conditionals) take(w *conditional) {
	for t := c.try(w); t.holder != w; t = c.try(w) {
		select {
		case <-t.over:
		case <-time.After(time.Until(t.deadline)):
		}
	}
}

// try gives w the turn if that is free or overdue, and returns the present turn.
func (c *Conditionals) try(w *conditional) *turn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.turns == nil {
		c.turns = map[turnKey]*turn{}
	}
	if t, now := c.turns[w.key], time.Now(); t == nil || !now.Before(t.deadline) {
		c.turns[w.key] = &turn{holder: w, deadline: now.Add(maxTurn), over: make(chan struct{})}
	}
	return c.turns[w.key]
}

func (c *Conditionals) leave(w *conditional) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.turns[w.key]; t != nil && t.holder == w {
		delete(c.turns, w.key)
		close(t.over)
	}
}

// conditional is the Writer of append.at-N.
type conditional struct {
	Writer
	all      *Conditionals
	key      turnKey
	producer *produce.Producer
	// err sticks. The partition may yet grow to the expected offset, and a later line would then take the place of a refused one.
	err error
}

// inTurn runs a call that may store, or leave a record begun.
func (w *conditional) inTurn(call func() error) error {
	if w.err != nil {
		return w.err
	}
	w.all.take(w)
	err := call()
	if errors.Is(err, fault.Exists) {
		w.Writer.Abandon()
		w.err = fault.Exists.Errorf("%w", err).Remedy("read the records that came first, and append at the new end")
		err = w.err
	}
	if !w.Pending() {
		w.all.leave(w)
	}
	return err
}

func (w *conditional) Write(ctx context.Context, p []byte) (n int, err error) {
	if len(p) == 0 {
		return 0, w.err
	}
	err = w.inTurn(func() (err error) {
		// A record that is only begun is refused now, if it would be refused were it whole.
		if err = w.producer.CheckEnd(); err == nil {
			n, err = w.Writer.Write(ctx, p)
		}
		return err
	})
	return n, err
}

func (w *conditional) Check(ctx context.Context) error {
	if policy, ok := w.Writer.(*unfinishedPolicy); ok && policy.drops() {
		return w.err // a line that is not going to be stored asks for no offset
	}
	if err := cmp.Or(w.err, w.Writer.Check(ctx)); err != nil || !w.Pending() {
		return err
	}
	return w.inTurn(w.producer.CheckEnd)
}

func (w *conditional) Sync(ctx context.Context) error {
	if !w.Pending() {
		return cmp.Or(w.err, w.Writer.Sync(ctx))
	}
	return w.inTurn(func() error { return w.Writer.Sync(ctx) })
}

func (w *conditional) Finish(ctx context.Context) error {
	defer w.all.leave(w)
	if !w.Pending() {
		return w.Writer.Finish(ctx)
	}
	return w.inTurn(func() error { return w.Writer.Finish(ctx) })
}

func (w *conditional) Abandon() []byte {
	w.all.leave(w)
	return w.Writer.Abandon()
}

func (w *conditional) State() State {
	state := w.Writer.State()
	state.NextOffset, state.Failure = w.producer.ExpectedOffset(), cmp.Or(w.err, state.Failure)
	return state
}

func (w *conditional) Resume(state State) {
	w.Writer.Resume(state)
	w.err = state.Failure
	w.expect(state.NextOffset)
}

func (w *conditional) Skip(p []byte, records int) int {
	w.expect(w.producer.ExpectedOffset() + int64(records))
	return w.Writer.Skip(p, records)
}

func (w *conditional) expect(offset int64) {
	w.err = cmp.Or(w.err, w.producer.ExpectOffset(offset))
}
