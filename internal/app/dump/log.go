package dump

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

type logDump struct {
	out     io.Writer
	records bool

	file     io.ReaderAt
	in       *bufio.Reader
	position int64
	reader   batch.Reader
	damaged  int
	old      oldMessages
}

func (d *logDump) run(file *os.File) error {
	d.file, d.in = file, bufio.NewReaderSize(file, 1<<20)
	var whole bytes.Buffer
	for {
		header, err := d.in.Peek(batch.HeaderBytes)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(header) == 0 {
			break
		}
		size, flaw := batch.Frame(header)
		if errors.Is(flaw, batch.ErrOldFormat) {
			if d.printOld(batch.OldSize(header)) {
				continue
			}
			flaw = errors.New("no batch starts here, nor a valid message of an old format")
		}
		if flaw != nil {
			if err := d.skip(flaw); err != nil {
				return err
			}
			continue
		}
		whole.Reset()
		if _, err := io.CopyN(&whole, d.in, int64(size)); errors.Is(err, io.EOF) {
			d.complain(int64(whole.Len()), fmt.Errorf("the file ends inside a batch of %d bytes", size))
			break
		} else if err != nil {
			return err
		}
		d.printBatch(whole.Bytes())
		d.position += int64(size)
	}
	if d.damaged > 0 {
		return errors.Join(fault.Damaged.Errorf("damaged stretches: %d", d.damaged), d.old.err())
	}
	return d.old.err()
}

// skip passes over bytes until a header might start. Zeros to the end are only padding.
func (d *logDump) skip(flaw error) error {
	var skipped int64
	for zeros, from := true, 1; ; from = 0 {
		data, err := d.in.Peek(d.in.Size())
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		n := batch.FindHeader(data[from:])
		done := n >= 0 || err != nil
		switch {
		case n >= 0:
			n += from
		case err != nil:
			n = len(data)
		default:
			n = len(data) - batch.HeaderBytes
		}
		zeros = zeros && isZero(data[:n])
		atEnd := n == len(data)
		skipped += int64(n)
		if _, err := d.in.Discard(n); err != nil {
			return err
		}
		if !done {
			continue
		}
		if zeros && atEnd {
			fmt.Fprintf(d.out, "position=%d padding=%d\n", d.position, skipped)
		} else {
			d.complain(skipped, flaw)
		}
		d.position += skipped
		return nil
	}
}

func (d *logDump) complain(size int64, flaw error) {
	d.damaged++
	fmt.Fprintf(d.out, "position=%d bytes=%d damaged=%q\n", d.position, size, flaw.Error())
}

func (d *logDump) printBatch(b batch.Batch) {
	fmt.Fprintf(d.out, "position=%d bytes=%d offsets=%d-%d records=%d max_timestamp=%d codec=%s crc=%08x",
		d.position, len(b), b.BaseOffset(), b.NextOffset()-1, b.Count(), b.MaxTimestamp(), b.Codec(), b.CRC())
	if !d.old.followed {
		d.old.readable, d.old.followed = b.BaseOffset(), true
	}
	stamp, flaw := b.Stamp(), b.Verify()
	var ends, aborts bool
	if b.Control() && flaw == nil {
		ends, aborts = b.Marker()
	}
	for _, note := range []struct {
		applies bool
		text    string
	}{
		{b.LeaderEpoch() > 0, fmt.Sprint("leader_epoch=", b.LeaderEpoch())},
		{b.ProducerID() >= 0, fmt.Sprint("producer=", b.ProducerID())},
		{stamp.Horizon != 0, fmt.Sprint("delete_horizon=", stamp.Horizon)},
		{stamp.AppendTime, "log_append_time"},
		{b.Transactional(), "transactional"},
		{b.Control(), "control"},
		{ends && aborts, "abort"},
		{ends && !aborts, "commit"},
	} {
		if note.applies {
			fmt.Fprint(d.out, " ", note.text)
		}
	}
	fmt.Fprintln(d.out)
	if flaw == nil && d.records {
		flaw = d.printRecords(b)
	}
	if flaw != nil {
		d.complain(int64(len(b)), flaw)
	}
}

func (d *logDump) printRecords(b batch.Batch) error {
	var rec batch.Record
	for d.reader.Reset(b); d.reader.Next(&rec); {
		fmt.Fprintf(d.out, "  offset=%d timestamp=%d key=%s value=%s", rec.Offset, rec.Timestamp, quote(rec.Key), quote(rec.Value))
		for name, value := range rec.Headers.All() {
			fmt.Fprintf(d.out, " header=%s:%s", quote(name), quote(value))
		}
		fmt.Fprintln(d.out)
	}
	return d.reader.Err()
}

func quote(field []byte) string {
	if field == nil {
		return "null"
	}
	return strconv.Quote(string(field))
}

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
