package tree

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/view"
)

const (
	// splitReadBytes is the size from which a read may be only the first part of a
	// read(2). The kernel asks for the next part if this one comes back full.
	splitReadBytes = 512 << 10
	// rereadBytes is the largest read that a stream keeps for seeking back.
	rereadBytes = 256 << 10
	// awaitBytes is the buffer that a read waits with, and holds most single records.
	awaitBytes = 4 << 10
)

// blocking is the content of a view that waits for records. Each open has its own.
type blocking struct{ file *viewFile }

// Stat gives a size of 1, since cats that use sendfile print nothing from a size of 0.
func (b *blocking) Stat(context.Context) (vfs.Stat, error) {
	return vfs.Stat{Size: 1, Modified: b.file.Created(), Final: true}, nil
}

func (b *blocking) Open(ctx context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	if mode.Write {
		return vfs.Handle{}, b.file.errNotWritable()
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

func (b *blocking) Close() {}

// openStream reads the view without sizes. Unless it blocks, it ends where the log does now.
func (v *viewFile) openStream(ctx context.Context) (*view.Stream, error) {
	spec, err := v.resolve(ctx, v.records, v.format)
	if err != nil {
		return nil, err
	}
	spec.EndAtOpen = !v.follow
	return view.OpenStream(ctx, spec)
}

// streamReader reads from front to back. It keeps its last read, because a shell's
// read and head take a buffer and then seek back to the end of a line.
type streamReader struct {
	stream              *view.Stream
	follow, nonBlocking bool
	refusal             error  // for a read at any other position
	onClose             func() // may be nil

	last []byte
	next int64 // the position after last
	// lastClaim covers the last read, which is kept in last or in the record.
	lastClaim budget.Claim

	record  *savestate.Record // may be nil
	savedTo int64             // the position after the text in the record

	room    []byte // for await
	awaited []byte // the start of a long text, which await took from the stream
}

func (r *streamReader) await(ctx context.Context, position int64, size int, sleeper vfs.Sleeper) ([]byte, error) {
	if position != r.next || len(r.awaited) > 0 {
		return nil, nil
	}
	n, err := r.take(ctx, r.room[:min(size, len(r.room))], sleeper)
	switch {
	case n == 0:
		return nil, err
	case n == len(r.room) && n < size:
		r.awaited = r.room
		return nil, nil
	}
	r.next += int64(n)
	r.last = append(r.last[:0], r.room[:n]...)
	r.save(r.last)
	return bytes.Clone(r.last), nil
}

func (r *streamReader) Read(ctx context.Context, p []byte, position int64) (int, error) {
	switch back := r.next - position; {
	case back < 0 || back > int64(len(r.last)):
		return 0, r.refusal
	case back > 0:
		return copy(p, r.last[int64(len(r.last))-back:]), nil
	}
	if r.follow && len(p) >= splitReadBytes {
		p = p[:len(p)-1] // or the rest of this read(2) might wait, holding back what it has
	}
	if len(p) > budget.Small && !r.lastClaim.Account.HasRoom(len(p)) {
		p = p[:budget.Small]
	}
	n, err := r.take(ctx, p, nil)
	if n == 0 {
		return 0, err
	}
	r.next += int64(n)
	r.save(p[:n])
	r.last = r.last[:0]
	if len(p) <= rereadBytes {
		r.last = append(r.last, p[:n]...)
	}
	r.lastClaim.Force(max(n, cap(r.last)))
	return n, nil
}

// take tells the sleeper, which may be nil, of its waits.
func (r *streamReader) take(ctx context.Context, p []byte, sleeper vfs.Sleeper) (int, error) {
	if len(r.awaited) > 0 {
		n := copy(p, r.awaited)
		if r.awaited = r.awaited[n:]; n == len(p) {
			return n, nil
		}
		more, _ := r.stream.Read(ctx, p[n:]) // the next read meets any error again
		return n + more, nil
	}
	for {
		n, err := r.stream.Read(ctx, p)
		if n > 0 || len(p) == 0 {
			return n, nil
		}
		if errors.Is(err, io.EOF) && r.follow {
			err = r.wait(ctx, sleeper)
		}
		if errors.Is(err, io.EOF) {
			return 0, nil
		}
		if err != nil {
			return 0, err
		}
	}
}

func (r *streamReader) wait(ctx context.Context, sleeper vfs.Sleeper) error {
	if !r.nonBlocking {
		// A reader that waits has taken all of its last read, and may wait for days.
		if r.lastClaim.Release(); cap(r.last) > budget.Small {
			r.last = nil
		}
		if sleeper != nil {
			sleeper.BeginWait()
			defer sleeper.EndWait()
		}
		return r.stream.Wait(ctx)
	}
	// With a cancelled context Wait does not block, but still tells whether the stream has ended.
	over, cancel := context.WithCancel(context.Background())
	cancel()
	if err := r.stream.Wait(over); !errors.Is(err, context.Canceled) {
		return err
	}
	return vfs.ErrWouldBlock
}

func (r *streamReader) Fill(context.Context, []byte, int64) (int, error) {
	if r.follow {
		return 0, vfs.ErrNoPages
	}
	return 0, fmt.Errorf("%w: %w", vfs.ErrNoPages, r.refusal)
}

func (r *streamReader) Close() {
	r.lastClaim.Release()
	if r.stream.Close(); r.onClose != nil {
		r.onClose()
	}
}
