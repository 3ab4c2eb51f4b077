package ingest

import (
	"context"
	"errors"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/produce"
	"topicfs/internal/source"
)

// rawWriter stores all that is written up to an fsync or the last close as one value.
type rawWriter struct {
	topic    *produce.Topic
	producer *produce.Producer
	events   Events
	pending  held
	err      error
}

func (w *rawWriter) Write(ctx context.Context, p []byte) (int, error) {
	if w.err == nil {
		w.err = w.pending.add(p)
	}
	w.err = w.Check(ctx)
	if w.err != nil {
		w.pending.truncate(0)
		return 0, w.err
	}
	return len(p), nil
}

func (w *rawWriter) ErrorSeen() {}

func (w *rawWriter) Pending() bool { return len(w.pending.bytes) > 0 }

func (w *rawWriter) Check(context.Context) error {
	if w.err != nil || !w.Pending() {
		return w.err
	}
	return w.topic.CheckStart(nil, w.pending.bytes)
}

func (w *rawWriter) Sync(ctx context.Context) error {
	if !w.Pending() {
		return w.err
	}
	_, err := w.producer.Add(&batch.Record{Timestamp: batch.NoTimestamp, Value: w.pending.bytes}, source.AllPartitions)
	if _, flushErr := w.producer.Flush(ctx); err == nil {
		err = flushErr
	}
	// The caller makes an interrupted fsync again.
	if !errors.Is(err, context.Canceled) {
		w.err = err
		if err != nil {
			w.events.refused(w.pending.bytes, len(w.pending.bytes), err)
		}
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

func (w *rawWriter) Abandon() []byte {
	w.err = ErrAbandoned()
	return w.pending.take()
}

// ErrAbandoned is what a descriptor gets once the first part of its value has been abandoned.
func ErrAbandoned() error {
	return fault.Invalid.Errorf("the start of this value was dropped, so the rest cannot be stored").
		Remedy("open the file again, and write the whole value")
}
