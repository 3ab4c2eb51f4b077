package keydir

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/keys"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/ingest"
	"topicfs/internal/vfs/tree/node"
)

// draft is one descriptor's copy of a key's value. Others see it only once it is
// stored, and then whole.
type draft struct {
	content *keyContent
	appends bool
	account budget.Account // charged for the value
	writer  *keys.Writer   // nil unless it is open to write

	mu      sync.Mutex
	key     string // "" once the file has been removed
	value   []byte
	kept    int // how much of value came from the log, or -1 once truncated
	saved   int // how much of value is as it was last saved
	changed bool
	err     error // once set, nothing is stored, since the value has a piece missing

	// An open that creates or truncates a key stores the empty value only at its close. If nothing
	// is written meanwhile, that must not wipe out a value that another writer has stored since.
	written bool    // since the open
	yields  bool    // if unwritten, store only while the key still has the opened value
	opened  version // the key's value at the open
}

// version tells a key's values apart. It is zero where the key has none.
type version struct {
	millis int64
	hash   uint64
}

func versionOf(value []byte, millis int64) version {
	if value == nil {
		return version{}
	}
	return version{millis, xxh3.Hash(value)}
}

func (d *draft) file() *keyFile { return d.content.file }

func (d *draft) Read(ctx context.Context, p []byte, position int64) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return node.FixedBytes(d.value).Read(ctx, p, position)
}

func (d *draft) Fill(_ context.Context, p []byte, position int64) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// The kernel takes any short count for the end, so only the true end may give one.
	if position > int64(len(d.value)) {
		return 0, vfs.ErrNoPages
	}
	return copy(p, d.value[position:]), nil
}

func (d *draft) Refresh(ctx context.Context, locked bool) (bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.yields = d.yields || locked
	if d.err != nil || d.key == "" || d.changed && (d.written || d.kept < 0) {
		return false, nil
	}
	latest, millis, err := d.file().Topic().Keys().Get(ctx, d.key)
	if errors.Is(err, fault.NotFound) {
		return false, nil // a file that is removed keeps its content for those who have it open
	}
	if err == nil {
		err = d.account.Take(len(latest) - len(d.value))
	}
	if err != nil {
		return false, err
	}
	differs := !bytes.Equal(latest, d.value)
	d.value, d.kept, d.saved, d.changed = latest, len(latest), 0, false
	d.content.describe(d, time.UnixMilli(millis))
	return differs, nil
}

func (d *draft) WriteAt(_ context.Context, p []byte, position int64) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.appends {
		position = int64(len(d.value))
	}
	if err := d.resize(max(position+int64(len(p)), int64(len(d.value)))); err != nil {
		return 0, err
	}
	d.saved = min(d.saved, int(position))
	return copy(d.value[position:], p), nil
}

func (d *draft) Truncate(size int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if size == int64(len(d.value)) {
		return d.err
	}
	d.kept = -1
	return d.resize(size)
}

func (d *draft) resize(size int64) error {
	if d.err == nil {
		d.err = d.allocate(size)
	}
	if d.err == nil {
		d.changed, d.written = true, true
		d.content.describe(d, time.Time{})
	}
	return d.err
}

func (d *draft) allocate(size int64) error {
	file := d.file()
	// One byte over the limit is enough to be refused.
	size = min(size, file.Topic().Info().Settings.MaxMessageBytes+1)
	more := int(size) - len(d.value)
	if more <= 0 {
		d.account.Give(-more)
		d.value, d.saved = d.value[:size], min(d.saved, int(size))
	} else if err := d.account.Take(more); err != nil {
		return err
	} else {
		d.value = append(d.value, make([]byte, more)...)
	}
	if err := file.Topic().Produce().CheckStart([]byte(d.key), d.value); err != nil {
		return err
	}
	return d.holdRoom()
}

// holdRoom makes a full disk fail a write or an open, since shells ignore an error at the close.
func (d *draft) holdRoom() error { return d.writer.HoldRoom(d.key, len(d.value)) }

func (d *draft) ErrorSeen() {}

func (d *draft) Pending() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.changed && d.err == nil
}

func (d *draft) Check(context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err == nil && d.changed {
		return d.file().CheckAlive()
	}
	return d.err
}

func (d *draft) Sync(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err != nil {
		return d.err
	}
	return d.store(ctx)
}

func (d *draft) Finish(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer d.file().drafts.remove(d)
	if d.err != nil {
		return nil
	}
	err := d.store(ctx)
	if err != nil {
		d.file().Env.SetAside(d.file(), d.value, len(d.value), err.Error())
	}
	return err
}

func (d *draft) Abandon() []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.err = ingest.ErrAbandoned()
	return slices.Clone(d.value)
}

func (d *draft) Skip([]byte, int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.changed, d.kept = false, len(d.value)
	return 0
}

func (d *draft) DiscardWrite(p []byte) []byte {
	d.Skip(nil, 1)
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(p) > 0 {
		d.err = ingest.ErrAbandoned()
	}
	return slices.Clone(d.value)
}

func (d *draft) store(ctx context.Context) error {
	if !d.changed || d.key == "" {
		return nil
	}
	var err error
	if d.extends() || d.yields && !d.written {
		err = d.writer.Update(ctx, d.key, d.merge)
	} else {
		err = d.writer.Put(ctx, d.key, d.value)
	}
	if err == nil {
		d.writer.ReleaseRoom()
		d.changed, d.kept = false, len(d.value)
	}
	return err
}

// extends reports whether the draft only adds to the end of whatever the key holds.
func (d *draft) extends() bool { return d.appends && d.kept >= 0 }

// merge returns the value that is to follow the key's latest, or nil if that is to stay.
func (d *draft) merge(latest []byte, millis int64) []byte {
	if !d.written && versionOf(latest, millis) != d.opened {
		return nil
	}
	if d.extends() {
		return append(append([]byte{}, latest...), d.value[d.kept:]...)
	}
	return append([]byte{}, d.value...)
}

func (d *draft) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.content.owner.CompareAndSwap(d, nil)
	if d.writer != nil {
		d.writer.ReleaseRoom()
	}
	d.account.Give(len(d.value))
	d.value = nil
}
