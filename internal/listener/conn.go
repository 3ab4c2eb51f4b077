package listener

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/bufpool"
	"topicfs/internal/base/fault"
)

// conn is one client's connection. Its own goroutine uses it, and so does its acker's, but only to send.
type conn struct {
	server   *Server
	endpoint *Endpoint
	number   uint64 // in the order of their arrival
	// life ends with the server's, or at drop.
	life context.Context
	end  context.CancelCauseFunc

	principal principal
	origin    *origin // nil unless it is among the pending logins
	login     *login  // nil unless it has yet to log in by SASL
	// clientID is what the request that is being answered calls its sender.
	clientID      string
	local, remote netip.AddrPort
	serverName    string // the host that a TLS client has asked for, and checks the certificate against

	socket *net.TCPConn
	raw    syscall.RawConn
	stream net.Conn // the socket, or TLS on it
	in     *bufio.Reader
	out    []byte
	charge charge
	acker  *acker // nil until a request has acks=all
	// hangUp closes the connection after this request, which is how a producer that
	// wants no acknowledgements learns of an error.
	hangUp bool
}

func (s *Server) newConn(endpoint *Endpoint, socket *net.TCPConn) *conn {
	c := &conn{
		server: s, endpoint: endpoint, number: s.accepted.Add(1), socket: socket, stream: socket,
		local: addrPort(socket.LocalAddr()), remote: addrPort(socket.RemoteAddr()),
	}
	c.life, c.end = context.WithCancelCause(s.life)
	c.raw, _ = socket.SyscallConn() // it fails only for a nil socket
	if endpoint.Protocol != Plaintext {
		s.pending.add(c)
	}
	return c
}

func (c *conn) serve() (refused bool) {
	s := c.server
	defer c.socket.Close()
	defer c.end(nil)
	defer s.sessions.end(c)
	defer context.AfterFunc(s.life, func() {
		_ = c.socket.SetReadDeadline(time.Now()) // these fail only once the socket is closed
		_ = c.socket.SetWriteDeadline(time.Now().Add(closeTimeout))
	})()
	err := c.authenticate(c.life)
	s.pending.remove(c)
	if err == nil {
		budget.Connections.Force(connectionBytes) // the limit on their number has been checked
		defer budget.Connections.Give(connectionBytes)
		err = c.answerAll(c.life)
	}
	err = cmp.Or(context.Cause(c.life), err)
	// Any other error means that the client has gone, which is not worth logging.
	refused = errors.As(err, new(*fault.Error)) && s.life.Err() == nil
	if refused {
		c.report(err)
	}
	return refused
}

// drop ends the connection from another goroutine. Nothing more is sent on it once this returns.
func (c *conn) drop(cause error) {
	c.end(cause)
	// Close would wait for a sendfile that is under way.
	_ = c.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) }) // either fails only if it has ended already
}

func addrPort(address net.Addr) netip.AddrPort {
	tcp := address.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(tcp.Addr().Unmap(), tcp.Port())
}

// advertised is the broker's address as this client is to know it.
func (c *conn) advertised() (host string, port int32) {
	if given := c.endpoint.Advertise; given != (Address{}) {
		return given.Host, int32(given.Port)
	}
	return cmp.Or(c.serverName, c.local.Addr().String()), int32(c.local.Port())
}

// setDeadline checks for Close only afterwards, so that it never leaves Close's short deadline replaced by a long one.
func (c *conn) setDeadline(set func(time.Time) error, timeout time.Duration) {
	_ = set(time.Now().Add(timeout)) // on a closed socket, the read or write fails too
	if c.server.life.Err() != nil {
		_ = set(time.Now().Add(closeTimeout))
	}
}

func (c *conn) answerAll(ctx context.Context) (err error) {
	for err == nil && !c.hangUp && ctx.Err() == nil {
		err = c.answerNext(ctx)
		c.charge.release()
	}
	sentLateAcks, serverEnds := c.awaitAcks(), err == nil && !c.hangUp
	if c.acker != nil {
		close(c.acker.queue)
	}
	if sentLateAcks || serverEnds {
		c.linger()
	}
	return err
}

func (c *conn) answerNext(ctx context.Context) error {
	var a answer
	frame, pooled, err := c.readFrame(ctx)
	if err == nil {
		a, err = c.answer(ctx, frame)
	}
	bufpool.Put(pooled)
	if err != nil || a.response == nil {
		return err
	}
	if unsynced, ok := a.response.(*unsyncedResponse); ok {
		if unsynced.bytes <= maxUnsyncedBytes {
			c.charge.release()
			c.acknowledge(a, unsynced.bytes)
			return nil
		}
		c.charge.park(unsynced.bytes) // if there is no room, it keeps its old charge: this wait is only for the disk
		c.syncBatches(unsynced.batches)
	}
	return c.send(a)
}

// linger lets the client read its last answer. Closing a socket with unread requests resets
// it, and a producer would then send again what has been stored.
func (c *conn) linger() {
	if c.socket.CloseWrite() == nil {
		c.setDeadline(c.socket.SetReadDeadline, closeTimeout)
		_, _ = io.Copy(io.Discard, c.socket) // it ends with the client's close, or the deadline
	}
}

// send charges the answer's bytes, which stay in memory for as long as the client does not read.
func (c *conn) send(a answer) (err error) {
	if c.life.Err() != nil && c.server.life.Err() == nil {
		return context.Cause(c.life) // drop has ended this request's wait, and is about to shut the socket
	}
	defer func() {
		if cap(c.out) > bufferBytes {
			c.out = nil
		}
	}()
	var splices []splice
	var kept int // beside c.out
	if fetched, ok := a.response.(*fetchResponse); ok {
		c.out = appendHeader(c.out[:0], a)
		splices, err = c.encodeFetched(fetched)
		kept = c.charge.bytes + spliceBytes*len(splices)
	} else {
		c.out, err = appendAnswer(c.out[:0], a)
	}
	if err != nil {
		return err
	}
	bytes := kept + cap(c.out)
	if !c.charge.park(bytes) {
		defer time.AfterFunc(crowdedSendTimeout, func() {
			c.report(fault.OverLimit.Errorf("its answer of %d bytes was not read within %s, and there is no room to keep it",
				bytes, crowdedSendTimeout).Remedy("look for clients that have stalled"))
			_ = c.socket.Close()
		}).Stop()
	}
	c.awaitAcks()
	c.setDeadline(c.socket.SetWriteDeadline, sendTimeout)
	return c.sendSpliced(splices)
}

// appendHeader leaves the answer's size to be filled in.
func appendHeader(out []byte, a answer) []byte {
	out = binary.BigEndian.AppendUint32(append(out, 0, 0, 0, 0), uint32(a.correlationID))
	// A client reads the answer to ApiVersions before it knows whether we have tagged fields.
	if a.response.IsFlexible() && a.response.Key() != kmsg.ApiVersions.Int16() {
		out = append(out, noTags)
	}
	return out
}

func appendAnswer(out []byte, a answer) ([]byte, error) {
	at := len(out)
	out = a.response.AppendTo(appendHeader(out, a))
	if out == nil {
		return nil, fault.Invalid.Errorf("the answer to %s holds a name that is too long for it", kmsg.NameForKey(a.response.Key()))
	}
	binary.BigEndian.PutUint32(out[at:], uint32(len(out)-at-sizeBytes))
	return out, nil
}
