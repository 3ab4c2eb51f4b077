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
	stream, err := b.file.openStream(ctx)
	if err != nil {
		return vfs.Handle{}, err
	}
	return followerHandle(stream, mode), nil
}

func followerHandle(stream *view.Stream, mode vfs.OpenMode) vfs.Handle {
	refusal := fault.Unseekable.Errorf("a blocking view can be read only from front to back").
		Remedy("use cat, or seek in a view without .follow")
	reader := &streamReader{stream: stream, follow: true, nonBlocking: mode.NonBlocking, refusal: refusal}
	handle := vfs.Handle{Reader: reader, Hangup: stream.Close}
	if !mode.NonBlocking {
		handle.Await, reader.room = reader.await, make([]byte, awaitBytes)
	}
	return handle
}

func (b *blocking) Reopen(ctx context.Context, saved vfs.SavedHandle) (vfs.Handle, error) {
	return b.file.reopenStream(ctx, saved.Place, func(stream *view.Stream) vfs.Handle { return followerHandle(stream, saved.Mode) })
}

func (b *blocking) Footprint() int {
	first, end := b.file.Partitions()
	return (end - first) * view.PartBytes
}

func (b *blocking) Close() {}

// openStream reads the view without sizes. Unless it blocks, it ends where the log does now.
func (v *viewFile) openStream(ctx context.Context) (*view.Stream, error) {
	spec, err := v.resolve(ctx)
	if err != nil {
		return nil, err
	}
	spec.EndAtOpen = !v.Flags().Follows
	return view.OpenStream(ctx, spec)
}

// OpenStream reads the view from front to back, for a caller that needs neither its size nor seeks.
func (v *viewFile) OpenStream(ctx context.Context) (vfs.Reader, error) {
	stream, err := v.openStream(ctx)
	return &streamReader{stream: stream, follow: v.Flags().Follows}, err
}
