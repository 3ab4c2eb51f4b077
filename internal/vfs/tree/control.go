package tree

import (
	"context"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/ingest"
)

// newSink makes what takes the lines of one descriptor of a control file.
type newSink func(context.Context, vfs.OpenMode) (ingest.LineSink, error)

// controlFile takes lines and reads as empty.
type controlFile struct {
	baseNode
	sink newSink
}

func (b *baseNode) controlFile(name string, sink newSink) *controlFile {
	return &controlFile{baseNode: b.child(name, readWriteMask, vfs.Flags{Cacheable: true, Appends: true}), sink: sink}
}

func (f *controlFile) Load(context.Context, vfs.Content) (vfs.Content, error) {
	return &writeOnly{baseNode: &f.baseNode, open: func(ctx context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
		writer, err := f.openControl(ctx, mode, f.sink)
		return vfs.Handle{Reader: fixedBytes(nil), Writer: writer}, err
	}}, nil
}

func (b *baseNode) openControl(ctx context.Context, mode vfs.OpenMode, open newSink) (vfs.Writer, error) {
	if err := b.tree.checkWritable(); err != nil {
		return nil, err
	}
	sink, err := open(ctx, mode)
	if err != nil {
		return nil, err
	}
	return appender{ingest.NewControlWriter(sink, b.tree.writersAccount(mode.User))}, nil
}

// commands is a sink whose lines each act at once. It turns a line into its action.
type commands func(line string) (func(context.Context) error, error)

func (c commands) Line(ctx context.Context, line []byte) error {
	act, err := c(string(line))
	if err != nil || act == nil {
		return err
	}
	return act(ctx)
}

func (c commands) Check(_ context.Context, line []byte) error {
	_, err := c(string(line))
	return err
}

func (c commands) Flush(context.Context) error { return nil }

func (b *baseNode) newCtl(_ context.Context, mode vfs.OpenMode) (ingest.LineSink, error) {
	return commands(func(line string) (func(context.Context) error, error) { return b.parseCtl(line, mode) }), nil
}

func (b *baseNode) parseCtl(line string, mode vfs.OpenMode) (func(context.Context) error, error) {
	on := func(act func(context.Context, int) error) func(context.Context) error {
		return func(ctx context.Context) error { return act(ctx, b.partition) }
	}
	if (line == "delete" || line == "promote") && b.partition != engine.AllPartitions {
		return nil, fault.Invalid.Errorf("%s is for a whole topic", line).Remedy("write it to %s/ctl", b.topic.Info().Name)
	}
	deleter := b.topic.DeleterFor(mode.User)
	switch line {
	case "roll":
		return on(b.topic.Roll), nil
	case "flush":
		return on(b.topic.Sync), nil
	case "clean":
		return on(b.topic.Clean), nil
	case "promote":
		return func(context.Context) error { return b.topic.Promote() }, nil
	case "delete":
		return deleter.Delete, mode.DeleteRefusal
	}
	if words := strings.Fields(line); len(words) > 1 && words[0] == "delete-before" {
		offset, err := parseDigits("offset", strings.Join(words[1:], " "))
		return func(ctx context.Context) error { return deleter.DeleteBefore(ctx, b.partition, offset) }, err
	}
	return nil, fault.Invalid.Errorf("this is not a command").Remedy("write roll, flush, clean, promote, delete or delete-before OFFSET")
}
