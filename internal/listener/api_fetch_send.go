package listener

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"golang.org/x/sys/unix"

	"topicfs/internal/base/fault"
)

// Records up to these sizes are copied into the response, since one write is then cheaper than several.
const maxCopiedBytes, maxCopiedInAll = 16 << 10, 256 << 10

// splice is a place in an encoded response where batches are to be sent from their file.
type splice struct {
	at             int
	position, size int64
	withFile       func(func(io.ReaderAt) error) error
}

// spliceBytes is the memory that a splice takes, with the disk.Piece that it is made from.
const spliceBytes = 128

// sendSpliced sends c.out, with the batches of any splices in their places.
func (c *conn) sendSpliced(splices []splice) error {
	if len(splices) > 0 {
		c.cork(1)
		defer c.cork(0)
	}
	sent := 0
	for _, s := range splices {
		if s.at > sent {
			if _, err := c.stream.Write(c.out[sent:s.at]); err != nil {
				return err
			}
		}
		if err := s.withFile(func(file io.ReaderAt) error { return c.sendFile(file, s.position, s.size) }); err != nil {
			return err
		}
		sent = s.at
	}
	_, err := c.stream.Write(c.out[sent:])
	return err
}

// count adds the records to their topics' metrics.
func (r *fetchResponse) count() {
	for _, topic := range r.topics {
		var records, bytes int64
		for _, p := range topic.partitions {
			records, bytes = records+p.records.Records, bytes+p.records.Size
		}
		if records > 0 {
			topic.topic.Metrics().Read(topic.name, int(records), int(bytes))
		}
	}
}

// encodeFetched finishes the answer whose header is in c.out. kmsg would need the records in memory.
func (c *conn) encodeFetched(response *fetchResponse) (splices []splice, err error) {
	const none = ^uint32(0)
	version, be, out := response.Version, binary.BigEndian, c.out
	var splicedBytes int64
	length := func(n int) {
		if response.IsFlexible() {
			out = binary.AppendUvarint(out, uint64(n+1))
		} else {
			out = be.AppendUint32(out, uint32(n))
		}
	}
	endStruct := func() {
		if response.IsFlexible() {
			out = append(out, noTags)
		}
	}
	out = be.AppendUint32(out, 0) // the throttle time
	if version >= 7 {
		out = be.AppendUint32(be.AppendUint16(out, uint16(response.ErrorCode)), 0) // with the session id
	}
	length(len(response.topics))
	for _, topic := range response.topics {
		if response.IsFlexible() {
			out = kbin.AppendCompactString(out, topic.name)
		} else {
			out = kbin.AppendString(out, topic.name)
		}
		length(len(topic.partitions))
		for _, p := range topic.partitions {
			out = be.AppendUint16(be.AppendUint32(out, uint32(p.asked.Partition)), uint16(p.errorCode))
			out = be.AppendUint64(be.AppendUint64(out, uint64(p.end)), uint64(p.stable))
			if version >= 5 {
				out = be.AppendUint64(out, uint64(p.start))
			}
			length(len(p.aborted))
			for _, txn := range p.aborted {
				out = be.AppendUint64(be.AppendUint64(out, uint64(txn.ProducerID)), uint64(txn.First))
				endStruct()
			}
			if version >= 11 {
				out = be.AppendUint32(out, none) // the preferred replica
			}
			length(int(p.records.Size))
			for _, piece := range p.records.Pieces {
				out = append(out, piece.Head...)
				switch s := (splice{len(out), piece.Position, piece.Size, p.records.WithFile}); {
				case s.size == 0:
				case s.size > maxCopiedBytes || len(out) > maxCopiedInAll:
					splices = append(splices, s)
					splicedBytes += s.size
				default:
					if out, err = s.appendTo(out); err != nil {
						return nil, err
					}
				}
			}
			endStruct()
		}
		endStruct()
	}
	endStruct()
	be.PutUint32(out, uint32(int64(len(out)-sizeBytes)+splicedBytes))
	c.out = out
	response.count()
	return splices, nil
}

func (s splice) appendTo(out []byte) ([]byte, error) {
	out = slices.Grow(out, int(s.size))[:s.at+int(s.size)]
	return out, s.withFile(func(file io.ReaderAt) error {
		if _, err := file.ReadAt(out[s.at:], s.position); err != nil {
			return fault.Damaged.Errorf("records cannot be sent: %w", err)
		}
		return nil
	})
}

// cork holds back partial packets while it is 1, so that the client is not woken for each piece.
// If that fails, the same bytes are sent, only in more packets.
func (c *conn) cork(on int) {
	_ = c.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, on) })
}

// sendFile goes from the page cache to the socket, unless TLS must see the bytes. io.Copy would
// use sendfile only from the file's own position, which all readers share.
func (c *conn) sendFile(file io.ReaderAt, position, size int64) error {
	source, isReal := file.(interface{ Fd() uintptr })
	if !isReal || c.server.opts.TLS != nil {
		_, err := io.CopyN(c.stream, io.NewSectionReader(file, position, size), size)
		return err
	}
	end := position + size
	var sendErr error
	err := c.raw.Write(func(socket uintptr) (done bool) {
		for position < end && sendErr == nil {
			switch n, err := unix.Sendfile(int(socket), int(source.Fd()), &position, int(end-position)); {
			case errors.Is(err, unix.EAGAIN):
				return false
			case errors.Is(err, unix.EINTR):
			case errors.Is(err, unix.EIO), err == nil && n == 0:
				sendErr = fault.Damaged.Errorf("records cannot be sent, since their file is unreadable from position %d", position)
			case err != nil:
				sendErr = os.NewSyscallError("sendfile", err)
			}
		}
		return true
	})
	return errors.Join(err, sendErr)
}
