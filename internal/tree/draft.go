package tree

import (
	"context"
	"errors"
	"slices"
	"sync"

	"topicfs/engine"
	"topicfs/internal/batch"
	"topicfs/internal/fault"
	"topicfs/internal/format"
)

// draft is one descriptor's copy of a key's value. Others see it only once it is
// stored, and then whole.
type draft struct {
	content *keyContent
	appends bool

	mu      sync.Mutex
	key     string // "" once the file has been removed; changes under drafts.mu as well
	value   []byte
	kept    int // how much of value came from the log, or -1 once truncated
	changed bool
	err     error // after which nothing is stored, since the value has a piece missing
}

func (d *draft) file() *keyFile { return d.content.file }

func (d *draft) Read(ctx context.Context, p []byte, position int64) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return fixedBytes(d.value).Read(ctx, p, position)
}

func (d *draft) Fill(ctx context.Context, p []byte, position int64) (int, error) {
	return d.Read(ctx, p, position)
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
		d.changed = true
		d.content.resize(len(d.value))
	}
	return d.err
}

func (d *draft) allocate(size int64) error {
	file := d.file()
	// One byte over the limit is enough to be refused.
	size = min(size, file.topic.Info().Settings.MaxMessageBytes+1)
	more := int(size) - len(d.value)
	if more <= 0 {
		file.tree.budget.Give(-more)
		d.value = d.value[:size]
	} else if err := file.tree.budget.Take(more); err != nil {
		return err
	} else {
		d.value = append(d.value, make([]byte, more)...)
	}
	producer, err := file.topic.NewProducer(engine.AllPartitions, nil)
	if err != nil {
		return err
	}
	return producer.Check(&batch.Record{Key: []byte(d.key), Value: d.value})
}

func (d *draft) Pending() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.changed && d.err == nil
}

func (d *draft) Check(context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err == nil && d.changed {
		return d.file().checkAlive()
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
	defer d.file().tree.drafts.remove(d)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err != nil {
		return nil
	}
	return d.store(ctx)
}

func (d *draft) Abandon() []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.err = format.ErrAbandoned()
	return slices.Clone(d.value)
}

func (d *draft) store(ctx context.Context) error {
	if !d.changed || d.key == "" {
		return nil
	}
	keys, value := d.file().topic.Keys(), d.value
	if d.appends && d.kept >= 0 {
		// What others have appended since the open must stay.
		appending := &d.file().tree.drafts.appending
		appending.Lock()
		defer appending.Unlock()
		latest, _, err := keys.Get(ctx, d.key)
		if err != nil && !errors.Is(err, fault.NotFound) {
			return err
		}
		value = slices.Concat(latest, value[d.kept:])
	}
	if value == nil {
		value = []byte{} // not a tombstone
	}
	err := keys.Put(ctx, d.key, value)
	if err == nil {
		d.changed, d.kept = false, len(d.value)
	}
	return err
}

func (d *draft) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.file().tree.budget.Give(len(d.value))
	d.value = nil
}

func (d *draft) rename(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := &d.file().tree.drafts
	all.mu.Lock()
	defer all.mu.Unlock()
	listed := all.unlist(d)
	if d.key = key; listed {
		all.list(d)
	}
}

// drafts is the keys that are open for writing, so that they can be found,
// renamed and removed before they are stored.
type drafts struct {
	appending sync.Mutex // makes the read and the write of an append one step

	mu   sync.Mutex
	open map[topicKey][]*draft
}

type topicKey struct {
	topic *engine.Topic
	key   string
}

func (all *drafts) of(topic *engine.Topic, key string) []*draft {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Clone(all.open[topicKey{topic, key}])
}

func (all *drafts) add(d *draft) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.list(d)
}

func (all *drafts) remove(d *draft) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.unlist(d)
}

func (all *drafts) list(d *draft) {
	if all.open == nil {
		all.open = map[topicKey][]*draft{}
	}
	at := topicKey{d.file().topic, d.key}
	all.open[at] = append(all.open[at], d)
}

func (all *drafts) unlist(d *draft) bool {
	at := topicKey{d.file().topic, d.key}
	i := slices.Index(all.open[at], d)
	if i < 0 {
		return false
	}
	if all.open[at] = slices.Delete(all.open[at], i, i+1); len(all.open[at]) == 0 {
		delete(all.open, at)
	}
	return true
}
