package ingest

import (
	"cmp"
	"context"
	"errors"
)

// strictWriter takes nothing after a refused line. It is for files in which a line
// depends on those before it: control files, conditional appends and staged records.
type strictWriter struct {
	*lineWriter
	err error
}

func strict(lines *lineWriter) Writer { return &strictWriter{lineWriter: lines} }

func (w *strictWriter) Write(ctx context.Context, p []byte) (int, error) {
	if w.err != nil {
		return 0, w.err
	}
	begun := w.Pending()
	n, err := w.lineWriter.Write(ctx, p)
	if err == nil || errors.Is(err, context.Canceled) { // the caller makes an interrupted write again
		return n, err
	}
	// Whole lines that could not be stored may be written again, since no fragment can come of that.
	if errors.As(err, new(refusal)) || begun || !w.endsLine(p) {
		w.err = err
		w.Abandon()
	}
	return n, err
}

func (w *strictWriter) Check(ctx context.Context) error {
	return cmp.Or(w.err, w.lineWriter.Check(ctx))
}

func (w *strictWriter) Sync(context.Context) error { return w.err }
