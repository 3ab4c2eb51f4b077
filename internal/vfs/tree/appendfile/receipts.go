package appendfile

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"sync"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/node"
)

// receipts is a writer that reads back "PARTITION OFFSET" for each record that it stored.
type receipts struct {
	node.Appender
	budget budget.Account

	mu       sync.Mutex
	unread   []byte
	reserved int // how much of unread the budget covers
	// Of the receipts that were last saved, so many bytes have been read and so many are left.
	savedRead, savedUnread int
}

func (r *receipts) add(partition int, offset int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unread = append(strconv.AppendInt(r.unread, int64(partition), 10), ' ')
	r.unread = append(strconv.AppendInt(r.unread, offset, 10), '\n')
}

// WriteAt reserves memory for the receipts first: they come once the records are stored, too late to refuse the write.
func (r *receipts) WriteAt(ctx context.Context, p []byte, _ int64) (int, error) {
	const usualReceiptBytes = 16
	expected := usualReceiptBytes * (bytes.Count(p, []byte("\n")) + 1)
	r.mu.Lock()
	keepsUp := len(r.unread) == 0 && expected <= budget.Small
	r.mu.Unlock()
	if keepsUp { // a writer that reads its receipts is not refused because others have filled the budget
		expected = 0
	}
	if err := r.budget.Take(expected); err != nil {
		return 0, fmt.Errorf("there is no room for more receipts until some are read: %w", err)
	}
	defer r.settle(expected)
	return r.Write(ctx, p)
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
	r.unread = r.unread[n:]
	if len(r.unread) == 0 {
		r.unread = nil
	}
}

func (r *receipts) Save(record *savestate.Record, fields *savestate.Encoder) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.SaveWithReceipts(record, fields, r.unread, r.savedRead, r.savedUnread)
	r.savedRead, r.savedUnread = 0, len(r.unread)
}

func (r *receipts) Restore(saved vfs.SavedHandle) { r.unread = r.RestoreWithReceipts(saved) }
