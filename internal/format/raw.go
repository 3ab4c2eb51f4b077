package format

import (
	"context"
	"errors"

	"topicfs/engine"
	"topicfs/internal/batch"
)

// rawWriter stores all that is written up to an fsync or the last close as one value.
type rawWriter struct {
	producer *engine.Producer
	pending  held
	err      error
}

func (w *rawWriter) record() *batch.Record {
	return &batch.Record{Timestamp: batch.NoTimestamp, Value: w.pending.bytes}
}

func (w *rawWriter) Write(ctx context.Context, p []byte) (int, error) {
	if w.err == nil {
		w.err = w.pending.add(p)
	}
	if w.err = w.Check(ctx); w.err != nil {
		w.pending.truncate(0)
		return 0, w.err
	}
	return len(p), nil
}

func (w *rawWriter) Pending() bool { return len(w.pending.bytes) > 0 }

func (w *rawWriter) Check(context.Context) error {
	if w.err != nil || !w.Pending() {
		return w.err
	}
	return w.producer.Check(w.record())
}

func (w *rawWriter) Sync(ctx context.Context) error {
	if !w.Pending() {
		return w.err
	}
	err := w.producer.Add(w.record(), engine.AllPartitions)
	if _, flushErr := w.producer.Flush(ctx); err == nil {
		err = flushErr
	}
	// The caller makes an interrupted fsync again.
	if !errors.Is(err, context.Canceled) {
		w.err = err
		w.pending.truncate(0)
	}
	return err
}

func (w *rawWriter) Finish(ctx context.Context) error {
	if !w.Pending() {
		return nil
	}
	defer w.pending.truncate(0)
	return w.Sync(ctx)
}
