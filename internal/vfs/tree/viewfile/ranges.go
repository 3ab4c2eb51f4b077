package viewfile

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"

	"topicfs/engine"
	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/ingest"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/view"
)

// rangesFile is a topic's offset/ranges, a merged view of a range in each of some partitions. Those would
// not fit in a name, so its reader first writes them: the line "ranges COUNT", and then PARTITION:FIRST-LAST for each.
type rangesFile struct {
	node.WriteOnly
	view *viewFile
}

func (f *offsetFolder) newRangesFile(name string, parsed viewName) (vfs.Node, error) {
	view, err := f.files.newFile(&f.Base, name, parsed, selection{to: atEnd})
	if err != nil {
		return nil, err
	}
	flags := view.Flags()
	flags.Appends, flags.Sequential = true, true
	file := &rangesFile{view: view}
	file.Base, file.OpenToWrite = f.Child(name, node.ReadMask, flags), file.open
	return file, nil
}

// Access lets whoever may read write too, since a write only chooses what that descriptor reads.
func (f *rangesFile) Access() engine.Access {
	access := f.Base.Access()
	access.Mode |= (access.Mode & 0o444) >> 1
	return access
}

func (f *rangesFile) open(_ context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	r := &rangesReader{spec: f.view.unresolved(), claim: budget.Claim{Account: f.Env.ReadersAccount(mode.User)}}
	r.spec.EndAtOpen = true
	writer := ingest.NewControlWriter(node.Commands(r.parse), f.Env.WritersAccount(mode.User))
	return vfs.Handle{Reader: r, Writer: rangesWriter{node.Appender{Writer: writer}}}, nil
}

// rangesWriter hides an unfinished line. It is no record, and a user who may only read
// must not be able to fill the file of fragments, or hold others up at the close barrier.
type rangesWriter struct{ vfs.Writer }

func (rangesWriter) Pending() bool              { return false }
func (rangesWriter) Abandon() []byte            { return nil }
func (rangesWriter) DiscardWrite([]byte) []byte { return nil }

// rangesReader is one open rangesFile. A takeover keeps nothing of it. The new
// server's reader then lacks the first line, which shows that ranges may be lost.
type rangesReader struct {
	mu       sync.Mutex
	expected int64
	spec     view.Spec
	claim    budget.Claim
	stream   *view.Stream // nil until the first read
}

func errRangesLost() error {
	return fault.Stale.Errorf("the ranges are not all here: a reload or a restart of the server drops them").
		Remedy(`open the file again, and write "ranges COUNT" and then a line such as 0:100-199 for each, before reading`)
}

func (r *rangesReader) parse(line string) (func(context.Context) error, error) {
	return func(ctx context.Context) error { return r.add(ctx, strings.TrimSpace(line)) }, nil
}

func (r *rangesReader) add(ctx context.Context, line string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.expected == 0 {
		digits, isFirst := strings.CutPrefix(line, "ranges ")
		count, ok := node.ParseCount(digits)
		if !isFirst || !ok {
			return errRangesLost()
		}
		r.expected = count
		return nil
	}
	digits, offsets, _ := strings.Cut(line, ":")
	partition, ok := node.ParseCount(digits)
	records, err := parseOffsets(offsets)
	switch parts := r.spec.Parts; {
	case !ok || err != nil || records.to == nil:
		return fault.Invalid.Errorf("the line is not PARTITION:FIRST-LAST").Remedy("write a line such as 0:100-199")
	case int64(len(parts)) == r.expected:
		return fault.Invalid.Errorf("there are more ranges than the first line says").Remedy("open the file again for others")
	case len(parts) > 0 && int(partition) <= parts[len(parts)-1].Number:
		return fault.Invalid.Errorf("partition %d is out of order", partition).Remedy("give each partition once, in ascending order")
	}
	records.single = false
	part, err := records.in(ctx, r.spec.Topics[0].Topic, int(partition))
	if err == nil {
		err = r.claim.Set((len(r.spec.Parts) + 1) * view.PartBytes)
	}
	if err == nil {
		r.spec.Parts = append(r.spec.Parts, part)
	}
	return err
}

func (r *rangesReader) Read(ctx context.Context, p []byte, _ int64) (n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stream == nil {
		if r.expected == 0 || r.expected != int64(len(r.spec.Parts)) {
			return 0, errRangesLost()
		}
		if r.stream, err = view.OpenStream(ctx, r.spec, view.Limits{Buffers: buffers, Account: r.claim.Account}); err != nil {
			return 0, err
		}
	}
	if n, err = r.stream.Read(ctx, p); errors.Is(err, io.EOF) {
		return 0, nil
	}
	return n, err
}

func (r *rangesReader) Fill(context.Context, []byte, int64) (int, error) { return 0, vfs.ErrNoPages }

func (r *rangesReader) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.claim.Release()
	if r.stream != nil {
		r.stream.Close()
	}
}
