package listener

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
)

// conn is one client's connection. Only its own goroutine uses it.
type conn struct {
	server *Server
	user   user
	// clientID is what the request that is being answered calls its sender.
	clientID      string
	local, remote netip.AddrPort
	serverName    string // the host that a TLS client has asked for

	socket *net.TCPConn
	stream net.Conn // the socket, or TLS on it
	in     *bufio.Reader
	out    []byte
	// hangUp closes the connection after this request, which is how a producer that
	// wants no acknowledgements learns of an error.
	hangUp bool

	deadlineMu sync.Mutex // keeps a later deadline from undoing the one that Close sets
}

func (s *Server) serve(socket *net.TCPConn) {
	defer socket.Close()
	c := &conn{server: s, socket: socket, stream: socket, local: addrPort(socket.LocalAddr()), remote: addrPort(socket.RemoteAddr())}
	defer context.AfterFunc(s.life, func() {
		c.deadlineMu.Lock()
		defer c.deadlineMu.Unlock()
		_ = socket.SetReadDeadline(time.Now()) // these fail only once the socket is closed
		_ = socket.SetWriteDeadline(time.Now().Add(closeTimeout))
	})()
	if s.opts.TLS != nil {
		c.stream = tls.Server(socket, s.opts.TLS)
	}
	err := c.authenticate()
	if err == nil {
		c.in = bufio.NewReaderSize(c.stream, connectionBufferBytes)
		err = c.answerAll(s.life)
	}
	// Anything else is a client that has gone, which is no news.
	if _, refused := errors.AsType[*fault.Error](err); refused && s.life.Err() == nil {
		c.report(err)
	}
}

func addrPort(address net.Addr) netip.AddrPort {
	tcp := address.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(tcp.Addr().Unmap(), tcp.Port())
}

func (c *conn) setDeadline(set func(time.Time) error, timeout time.Duration) {
	c.deadlineMu.Lock()
	defer c.deadlineMu.Unlock()
	if c.server.life.Err() != nil {
		timeout = closeTimeout
	}
	_ = set(time.Now().Add(timeout)) // on a closed socket, the read or write fails too
}

func (c *conn) answerAll(ctx context.Context) error {
	for !c.hangUp {
		if ctx.Err() != nil {
			c.linger()
			return nil
		}
		frame, err := c.readFrame(ctx)
		if err != nil {
			return err
		}
		correlationID, response, err := c.answer(ctx, frame.bytes)
		frame.release()
		if err == nil && response != nil {
			err = c.send(correlationID, response)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// linger lets the client read its last answer. Closing a socket with unread requests resets
// it, and a producer would then send again what has been stored.
func (c *conn) linger() {
	if c.socket.CloseWrite() == nil {
		c.setDeadline(c.socket.SetReadDeadline, closeTimeout)
		_, _ = io.Copy(io.Discard, c.socket) // it ends with the client's close, or the deadline
	}
}

func (c *conn) send(correlationID int32, response kmsg.Response) error {
	const maxKeptBytes = 2 * connectionBufferBytes
	defer func() {
		if cap(c.out) > maxKeptBytes {
			c.out = nil
		}
	}()
	c.setDeadline(c.socket.SetWriteDeadline, sendTimeout)
	c.out = binary.BigEndian.AppendUint32(append(c.out[:0], 0, 0, 0, 0), uint32(correlationID))
	// A client reads the answer to ApiVersions before it knows whether we have tagged fields.
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		c.out = append(c.out, noTags)
	}
	if fetched, ok := response.(*fetchResponse); ok {
		return c.sendFetched(fetched)
	}
	if c.out = response.AppendTo(c.out); c.out == nil {
		return fault.Invalid.Errorf("the answer to %s holds a name that is too long for it", kmsg.NameForKey(response.Key()))
	}
	binary.BigEndian.PutUint32(c.out, uint32(len(c.out)-sizeBytes))
	_, err := c.stream.Write(c.out)
	return err
}
