package dump

import (
	"fmt"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// oldMessages is what a file holds in the formats v0 and v1.
type oldMessages struct {
	count    int
	versions batch.OldVersions
	// readable is the first offset of the batch after the last of them, if followed.
	readable int64
	followed bool
}

// printOld passes over the old message of this size, if a valid one comes next.
func (d *logDump) printOld(size int) bool {
	data, err := d.in.Peek(size)
	if size > d.in.Size() {
		data = make([]byte, size)
		_, err = d.file.ReadAt(data, d.position)
	}
	message := batch.OldMessage(data)
	if err != nil || !message.Valid() {
		return false
	}
	fmt.Fprintf(d.out, "position=%d bytes=%d last_offset=%d format=v%d\n", d.position, size, message.NextOffset()-1, message.Version())
	d.old.count++
	d.old.versions[message.Version()], d.old.followed = true, false
	d.position += int64(size)
	_, _ = d.in.Discard(size) // the bytes have just been read, and the next Peek reports any new error
	return true
}

func (o *oldMessages) meet(b batch.Batch) {
	if !o.followed {
		o.readable, o.followed = b.BaseOffset(), true
	}
}

func (o *oldMessages) err() error {
	if o.count == 0 {
		return nil
	}
	next := "no later offset in this file can be read"
	if o.followed {
		next = fmt.Sprintf("the first offset that can be read after them is %d", o.readable)
	}
	return fault.Damaged.Errorf("%d of the messages have %s: %w; %s", o.count, o.versions, batch.ErrOldFormat, next)
}
