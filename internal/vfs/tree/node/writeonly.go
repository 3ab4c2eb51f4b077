package node

import (
	"context"

	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/ingest"
)

// WriteOnly is a file that takes writes and reads as empty. It is its own Content.
type WriteOnly struct {
	Base
	OpenToWrite func(context.Context, vfs.OpenMode) (vfs.Handle, error)
}

func (w *WriteOnly) Load(context.Context, vfs.Content) (vfs.Content, error) { return w, nil }
func (w *WriteOnly) Close()                                                 {}

func (w *WriteOnly) Stat(context.Context) (vfs.Stat, error) {
	return vfs.Stat{Modified: w.Created(), Final: true}, nil
}

func (w *WriteOnly) Open(ctx context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	if err := w.CheckAlive(); err != nil || !mode.Write {
		return vfs.Handle{Reader: FixedBytes(nil)}, err
	}
	return w.OpenToWrite(ctx, mode)
}

// NewSink makes what takes the lines of one descriptor of a control file.
type NewSink func(context.Context, vfs.OpenMode) (ingest.LineSink, error)

// ControlFile returns a file that takes lines and reads as empty.
func ControlFile(at Base, sink NewSink) *WriteOnly {
	at.flags.Cacheable, at.flags.Appends = true, true
	return &WriteOnly{at, func(ctx context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
		return at.openControl(ctx, mode, sink, nil)
	}}
}

// openControl returns a handle that reads as text, and whose lines go to a new sink.
func (b *Base) openControl(ctx context.Context, mode vfs.OpenMode, newSink NewSink, text FixedBytes) (vfs.Handle, error) {
	if err := b.Env.CheckWritable(); err != nil {
		return vfs.Handle{}, err
	}
	sink, err := newSink(ctx, mode)
	if err != nil {
		return vfs.Handle{}, err
	}
	return vfs.Handle{Reader: text, Writer: Appender{ingest.NewControlWriter(sink, b.Env.WritersAccount(mode.User))}}, nil
}

// Commands is a sink whose lines each act at once. It turns a line into its action.
type Commands func(line string) (func(context.Context) error, error)

func (c Commands) Line(ctx context.Context, line []byte) error {
	act, err := c(string(line))
	if err != nil {
		return err
	}
	return act(ctx)
}

func (c Commands) Check(_ context.Context, line []byte) error {
	_, err := c(string(line))
	return err
}

func (c Commands) Flush(context.Context) error { return nil }

// Appender is a Writer for which every write appends and nothing truncates.
type Appender struct{ ingest.Writer }

func (a Appender) WriteAt(ctx context.Context, p []byte, _ int64) (int, error) {
	return a.Write(ctx, p)
}

func (a Appender) Truncate(int64) error { return nil }

// savedAppender is an Appender in the takeover state. The record's data is the
// unread receipts and then the pending bytes, so that a write changes both in one step.
type savedAppender struct {
	receiptBytes int
	ingest.State
}

func (s *savedAppender) fields(c savestate.Codec) {
	savestate.Int(c, &s.receiptBytes)
	savestate.Int(c, &s.Lines)
	c.Bool(&s.Cut)
	c.Bool(&s.Skipping)
	c.Error(&s.Failure)
	savestate.Int(c, &s.NextOffset)
	savestate.Int(c, &s.SkippedSize)
	c.Error(&s.SkippedCause)
	c.Bytes(&s.Rest)
	c.Bool(&s.RestEndsLine)
	c.Error(&s.Unseen)
	savestate.Int(c, &s.Offers)
	for i := range savestate.Len(c, &s.Refused) {
		savestate.Int(c, &s.Refused[i])
	}
}

func (a Appender) Save(record *savestate.Record, fields *savestate.Encoder) {
	a.SaveWithReceipts(record, fields, nil, 0, 0)
}
func (a Appender) Restore(saved vfs.SavedHandle) { a.RestoreWithReceipts(saved) }

// SaveWithReceipts is told how many bytes of the receipts that were last saved have been read since, and how many are left.
func (a Appender) SaveWithReceipts(record *savestate.Record, fields *savestate.Encoder, unread []byte, read, left int) {
	saved := savedAppender{len(unread), a.State()}
	saved.fields(fields.Codec())
	if left == len(unread) { // no new receipt has shifted the pending bytes
		left += saved.Unchanged
	}
	record.Extend(read, left, unread, saved.Pending)
}

func (a Appender) RestoreWithReceipts(saved vfs.SavedHandle) (unread []byte) {
	var s savedAppender
	s.fields(saved.Fields.Codec())
	size := min(max(s.receiptBytes, 0), len(saved.Data))
	s.Pending = saved.Data[size:]
	a.Resume(s.State)
	return saved.Data[:size:size]
}
