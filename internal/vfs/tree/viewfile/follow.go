package viewfile

import (
	"context"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/view"
)

// blocking is the content of a view that waits for records. Each open has its own.
type blocking struct{ file *viewFile }

// Stat gives a size of 1, since a cat that uses sendfile prints nothing of a file whose size is 0.
func (b *blocking) Stat(context.Context) (vfs.Stat, error) {
	return vfs.Stat{Size: 1, Modified: b.file.Created(), Final: true}, nil
}

func (b *blocking) Open(ctx context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	if mode.Write {
		return vfs.Handle{}, b.file.ErrNotWritable()
	}
	reader, err := b.file.openStream(ctx, b.file.limits(mode.User))
	if err != nil {
		return vfs.Handle{}, err
	}
	return reader.followerHandle(mode), nil
}

func (b *blocking) Reopen(ctx context.Context, saved vfs.SavedHandle) (vfs.Handle, error) {
	reader, err := b.file.reopenStream(ctx, saved)
	if err != nil {
		return vfs.Handle{}, err
	}
	return reader.followerHandle(saved.Mode), nil
}

func (r *streamReader) followerHandle(mode vfs.OpenMode) vfs.Handle {
	r.nonBlocking = mode.NonBlocking
	r.refusal = fault.Unseekable.Errorf("a blocking view can be read only from front to back").
		Remedy("use cat, or seek in a view without .follow")
	handle := vfs.Handle{Reader: r, Hangup: r.stream.Close}
	if !mode.NonBlocking {
		handle.Await, r.room = r.await, make([]byte, awaitBytes)
	}
	return handle
}

func (b *blocking) Footprint() int {
	first, end := b.file.Partitions()
	return (end - first) * view.PartBytes
}

func (b *blocking) Close() {}
