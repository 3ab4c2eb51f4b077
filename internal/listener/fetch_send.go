package listener

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// Records up to these sizes are copied into the response, since one write is then cheaper than several.
const maxCopiedBytes, maxCopiedInAll = 16 << 10, 256 << 10

// gap is a place in an encoded response where records are to be sent from their file.
type gap struct {
	at      int
	records disk.Extent
}

// sendFetched follows the header in c.out. It encodes the response itself, since kmsg needs the records in memory.
func (c *conn) sendFetched(response *fetchResponse) error {
	gaps, err := c.encodeFetched(response)
	if err != nil {
		return err
	}
	size := int64(len(c.out) - sizeBytes)
	for _, g := range gaps {
		size += g.records.Size
	}
	binary.BigEndian.PutUint32(c.out, uint32(size))
	if len(gaps) > 0 {
		c.cork(1)
		defer c.cork(0)
	}
	sent := 0
	for _, g := range gaps {
		if _, err := c.stream.Write(c.out[sent:g.at]); err != nil {
			return err
		}
		if err := g.records.WithFile(func(file disk.File) error { return c.sendFile(file, g.records) }); err != nil {
			return err
		}
		sent = g.at
	}
	_, err = c.stream.Write(c.out[sent:])
	return err
}

func (c *conn) encodeFetched(response *fetchResponse) (gaps []gap, err error) {
	const none = ^uint32(0)
	version, be, out := response.Version, binary.BigEndian, c.out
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
			length(len(topic.name))
		} else {
			out = be.AppendUint16(out, uint16(len(topic.name)))
		}
		out = append(out, topic.name...)
		length(len(topic.partitions))
		for _, p := range topic.partitions {
			out = be.AppendUint16(be.AppendUint32(out, uint32(p.asked.Partition)), uint16(p.errorCode))
			out = be.AppendUint64(be.AppendUint64(out, uint64(p.end)), uint64(p.end)) // the high watermark and the stable offset
			if version >= 5 {
				out = be.AppendUint64(out, uint64(p.start))
			}
			length(0) // aborted transactions
			if version >= 11 {
				out = be.AppendUint32(out, none) // the preferred replica
			}
			length(int(p.records.Size))
			switch {
			case p.records.Size == 0:
			case p.records.Size > maxCopiedBytes || len(out) > maxCopiedInAll:
				gaps = append(gaps, gap{len(out), p.records})
			default:
				if out, err = appendExtent(out, p.records); err != nil {
					return nil, err
				}
			}
			endStruct()
		}
		endStruct()
	}
	endStruct()
	c.out = out
	return gaps, nil
}

func appendExtent(out []byte, records disk.Extent) ([]byte, error) {
	at := len(out)
	out = slices.Grow(out, int(records.Size))[:at+int(records.Size)]
	return out, records.WithFile(func(file disk.File) error {
		if _, err := file.ReadAt(out[at:], records.Position); err != nil {
			return fault.Damaged.Errorf("records cannot be sent: %w", err)
		}
		return nil
	})
}

// cork holds back partial packets while it is 1, so that the client is not woken for each piece.
func (c *conn) cork(on int) {
	if raw, err := c.socket.SyscallConn(); err == nil {
		// Without it the same bytes are sent, only in more packets.
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, on) })
	}
}

// sendFile goes from the page cache to the socket, unless TLS must see the bytes. io.Copy would
// use sendfile only from the file's own position, which all readers share.
func (c *conn) sendFile(file disk.File, records disk.Extent) error {
	source, isReal := file.(interface{ Fd() uintptr })
	if !isReal || c.server.opts.TLS != nil {
		_, err := io.CopyN(c.stream, io.NewSectionReader(file, records.Position, records.Size), records.Size)
		return err
	}
	raw, err := c.socket.SyscallConn()
	if err != nil {
		return err
	}
	position, end := records.Position, records.Position+records.Size
	var sendErr error
	err = raw.Write(func(socket uintptr) (done bool) {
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
