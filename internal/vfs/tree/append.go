package tree

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/ingest"
)

// appendFile stores what is written to it as records.
type appendFile struct {
	baseNode
	format   format.Format
	receipts bool
	at       *int64 // the offset that the first record must get, or nil
}

// appendFile takes apart append[.at-OFFSET][.FORMAT][.receipts].
func (f *topicFolder) appendFile(name string) (vfs.Node, error) {
	rest, receipts := strings.CutSuffix(name, ".receipts")
	stem, form := format.CutSuffix(rest)
	flags := vfs.Flags{Cacheable: true, Appends: true, Sequential: receipts || form == format.Raw, OneValue: form == format.Raw}
	file := &appendFile{format: form, receipts: receipts}
	digits, conditional := strings.CutPrefix(stem, "append.at-")
	if offset, ok := parseCount(digits); ok && conditional {
		// There is no end of such names, and only nodes that are not cacheable can be evicted.
		file.at, flags.Cacheable = &offset, false
	} else if stem != "append" {
		return nil, f.errNoSuchName(name)
	}
	file.baseNode = f.child(name, readWriteMask, flags)
	file.rights = appendRights
	return file, nil
}

func (f *appendFile) Load(context.Context, vfs.Content) (vfs.Content, error) {
	return &writeOnly{baseNode: &f.baseNode, open: f.open}, nil
}

func (f *appendFile) open(_ context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	if !f.receipts || !mode.Read {
		writer, err := f.newWriter(mode, nil)
		return vfs.Handle{Reader: fixedBytes(nil), Writer: appender{writer}}, err
	}
	r := &receipts{budget: f.tree.writersAccount(mode.User)}
	var err error
	r.Writer, err = f.newWriter(mode, r.AddReceipt)
	return vfs.Handle{Reader: r, Writer: appender{r}}, err
}

func (f *appendFile) newWriter(mode vfs.OpenMode, receipt func(partition int, offset int64)) (ingest.Writer, error) {
	options := f.ingestOptions(mode)
	options.Events.Stored = receipt
	if f.at == nil {
		return ingest.NewAppender(options)
	}
	return f.tree.conditionals.NewAppender(options, *f.at)
}

func (f *appendFile) ingestOptions(mode vfs.OpenMode) ingest.Options {
	return ingest.Options{
		Format: f.format, Topic: f.topic.Produce(), Partition: f.partition, Account: f.tree.writersAccount(mode.User), Journal: mode.Journal,
		Events: ingest.Events{
			Truncated: func(kept int) { f.reportTruncated(mode.User, kept) },
			Refused:   func(start []byte, size int, cause error) { setAside(f, start, size, cause.Error()) },
			Dropped:   func(piece []byte, cause string) { f.tree.Drop(mode.User, f, piece, cause) },
		},
	}
}

func (f *appendFile) reportTruncated(user uint32, kept int) {
	info := f.topic.Info()
	f.topic.Metrics().Truncated(info.Name)
	f.tree.ReportTo(user, f.path, fault.TooLarge.Errorf("a line over max.message.bytes (%d) was cut to its first %d bytes", info.Settings.MaxMessageBytes, kept).
		Remedy("to keep such lines whole, raise max.message.bytes in %s/config", info.Name))
}

// writeOnly is the content of a file that takes writes and reads as empty.
type writeOnly struct {
	baseNode *baseNode
	open     func(context.Context, vfs.OpenMode) (vfs.Handle, error)
}

func (w *writeOnly) Stat(context.Context) (vfs.Stat, error) {
	return vfs.Stat{Modified: w.baseNode.Created(), Final: true}, nil
}

func (w *writeOnly) Open(ctx context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	if err := w.baseNode.checkAlive(); err != nil || !mode.Write {
		return vfs.Handle{Reader: fixedBytes(nil)}, err
	}
	return w.open(ctx, mode)
}

func (w *writeOnly) Close() {}

// appender is a Writer for which every write appends and nothing truncates.
type appender struct{ ingest.Writer }

func (a appender) WriteAt(ctx context.Context, p []byte, _ int64) (int, error) {
	return a.Write(ctx, p)
}

func (a appender) Truncate(int64) error { return nil }

// receipts is a writer that reads back "PARTITION OFFSET" for each record that it stored.
type receipts struct {
	ingest.Writer
	budget budget.Account

	mu       sync.Mutex
	unread   []byte
	reserved int // how much of unread the budget covers
	// Of the receipts that were last saved, so many bytes have been read and so many are left.
	savedRead, savedUnread int
}

func (r *receipts) AddReceipt(partition int, offset int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unread = append(strconv.AppendInt(r.unread, int64(partition), 10), ' ')
	r.unread = append(strconv.AppendInt(r.unread, offset, 10), '\n')
}

// Write takes the room for its receipts first, since they come after storing, too late to refuse.
func (r *receipts) Write(ctx context.Context, p []byte) (int, error) {
	const usualReceiptBytes = 16
	expected := usualReceiptBytes * (bytes.Count(p, []byte("\n")) + 1)
	r.mu.Lock()
	keepsUp := len(r.unread) == 0 && expected <= budget.Small
	r.mu.Unlock()
	if keepsUp { // like one who wants no receipts, it goes on whatever others hold
		expected = 0
	}
	if err := r.budget.Take(expected); err != nil {
		return 0, fmt.Errorf("there is no room for more receipts until some are read: %w", err)
	}
	defer r.settle(expected)
	return r.Writer.Write(ctx, p)
}

// settle charges the unread receipts, in place of so many bytes that were taken for them.
func (r *receipts) settle(taken int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.budget.Force(len(r.unread) - r.reserved - taken)
	r.reserved = len(r.unread)
}

func (r *receipts) Read(_ context.Context, p []byte, _ int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := copy(p, r.unread)
	r.drop(n)
	return n, nil
}

func (r *receipts) Fill(context.Context, []byte, int64) (int, error) { return 0, vfs.ErrNoPages }

func (r *receipts) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drop(len(r.unread))
}

func (r *receipts) drop(n int) {
	read := min(n, r.savedUnread)
	r.savedRead, r.savedUnread = r.savedRead+read, r.savedUnread-read
	freed := min(n, r.reserved)
	r.budget.Give(freed)
	r.reserved -= freed
	if r.unread = r.unread[n:]; len(r.unread) == 0 {
		r.unread = nil
	}
}
