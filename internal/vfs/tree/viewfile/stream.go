package viewfile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/node"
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

// OpenStream reads the view from front to back, for a caller that needs neither its size nor seeks.
func (v *viewFile) OpenStream(ctx context.Context) (vfs.Reader, error) {
	return v.openStream(ctx, view.Limits{})
}

func (v *viewFile) openStream(ctx context.Context, limits view.Limits) (*streamReader, error) {
	spec, err := v.resolve(ctx)
	if err != nil {
		return nil, err
	}
	return openStream(ctx, spec, v.Flags().Follows, limits)
}

// openStream ends where the log does now, unless it follows.
func openStream(ctx context.Context, spec view.Spec, follow bool, limits view.Limits) (*streamReader, error) {
	spec.EndAtOpen = !follow
	stream, err := view.OpenStream(ctx, spec, limits)
	return &streamReader{stream: stream, follow: follow, lastClaim: budget.Claim{Account: limits.Account}}, err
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
		p = p[:len(p)-1] // after a full read the kernel would ask for more, and hold these bytes back while that waits
	}
	if len(p) > budget.Small && len(p) > r.lastClaim.Account.Room() {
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

// take reads the stream, and for a follower waits for records. It tells the sleeper, which may be nil, of those waits.
func (r *streamReader) take(ctx context.Context, p []byte, sleeper vfs.Sleeper) (int, error) {
	if len(r.awaited) > 0 {
		n := copy(p, r.awaited)
		r.awaited = r.awaited[n:]
		if n == len(p) {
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
		r.lastClaim.Release()
		if cap(r.last) > budget.Small {
			r.last = nil
		}
		if sleeper != nil {
			sleeper.BeginWait()
			if sleeper.RetryOnWake(r.stream.OnWake) {
				return io.EOF // which await turns into no text and no error
			}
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
	r.stream.Close()
	if r.onClose != nil {
		r.onClose()
	}
}

func (r *streamReader) SavePlaceTo(record *savestate.Record) {
	r.record, r.savedTo = record, -1
	r.save(nil)
}

// save follows a read that gave out text. If its reply is lost in a crash, the kernel asks for
// the same position again, so the record keeps that text with all else that has been rendered.
func (r *streamReader) save(text []byte) {
	if r.record == nil {
		return
	}
	end := r.next + int64(len(r.awaited)+r.stream.Unread())
	if end == r.savedTo {
		return // this text came from what is saved already
	}
	if len(r.awaited) > 0 {
		text = slices.Concat(text, r.awaited)
	}
	r.savedTo = end
	fields := r.record.Fields()
	fields.Int(end)
	r.stream.Save(r.record, fields, text)
}

// reopenStream goes on from a handle's saved place.
func (v *viewFile) reopenStream(ctx context.Context, saved vfs.SavedHandle) (r *streamReader, err error) {
	fields, text := saved.Place.Load()
	if fields == nil {
		return nil, node.ErrNotSaved()
	}
	limits := v.limits(saved.Mode.User)
	r = &streamReader{follow: v.Flags().Follows, last: text, lastClaim: budget.Claim{Account: limits.Account}, record: saved.Place}
	r.savedTo = fields.Int()
	r.next = r.savedTo
	r.stream, err = view.RestoreStream(ctx, v.unresolved(), limits, fields)
	return r, err
}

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

func (b *blocking) Footprint() (size int) {
	for _, topic := range b.file.Topics() {
		first, end := b.file.Partitions(topic)
		size += (end - first) * view.PartBytes
	}
	return size
}

func (b *blocking) Close() {}
