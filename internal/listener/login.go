package listener

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/auth"
	"topicfs/internal/base/fault"
)

// authenticate finds out for whom the client acts. It is given no memory to speak of until then.
func (c *conn) authenticate(ctx context.Context) (err error) {
	var state tls.ConnectionState
	protocol := c.endpoint.Protocol
	if protocol != Plaintext {
		defer time.AfterFunc(loginTimeout, func() {
			c.drop(fault.Timeout.Errorf("the client has not logged in within %s", loginTimeout))
		}).Stop()
	}
	if protocol.HasTLS() {
		limited := &limitedConn{Conn: c.socket, left: maxLoginTLSBytes}
		defer func() { limited.left = unlimited }()
		if state, err = c.shakeHands(limited); err != nil {
			return err
		}
	}
	if !protocol.HasSASL() {
		c.principal, err = c.identify(state)
		c.in = bufio.NewReaderSize(c.stream, bufferBytes)
		return err
	}
	c.in, c.login = bufio.NewReaderSize(c.stream, sizeBytes+minRequestBytes), &login{}
	for err == nil && c.login != nil && !c.hangUp && ctx.Err() == nil {
		if c.login.bare {
			err = c.answerBareToken(ctx)
		} else {
			err = c.answerNext(ctx)
		}
		c.charge.release()
	}
	if err == nil && c.login != nil {
		c.linger()
		return cmp.Or(c.login.refusal, ctx.Err())
	}
	c.in = bufio.NewReaderSize(c.in, bufferBytes)
	return err
}

func (c *conn) shakeHands(socket net.Conn) (state tls.ConnectionState, err error) {
	config := c.server.opts.TLS
	if c.endpoint.Protocol.HasSASL() {
		config = c.server.tlsForSASL
	}
	secured := tls.Server(socket, config)
	if err := secured.Handshake(); errors.Is(err, io.EOF) || c.life.Err() != nil {
		return state, io.EOF
	} else if err != nil {
		return state, fault.Denied.Errorf("the TLS handshake failed: %w", err).
			Remedy("the client needs security.protocol=%s and, if the listener asks for one, a certificate signed by --tls-client-ca", c.endpoint.Protocol)
	}
	state = secured.ConnectionState()
	c.stream, c.serverName = secured, state.ServerName
	return state, nil
}

// limitedConn bounds what TLS reads before the login. Go would keep up to 256 KiB for one of its messages.
type limitedConn struct {
	net.Conn
	left int
}

const unlimited = -1

func (l *limitedConn) Read(p []byte) (int, error) {
	switch l.left {
	case unlimited:
		return l.Conn.Read(p)
	case 0:
		return 0, fmt.Errorf("the client has sent over %d KiB", maxLoginTLSBytes>>10)
	}
	n, err := l.Conn.Read(p[:min(len(p), l.left)])
	l.left -= n
	return n, err
}

// login is the state of a SASL client that has yet to prove who it is.
type login struct {
	mechanism string
	exchange  *auth.Exchange // nil until a mechanism is chosen
	// bare says that the client sends its messages without a request around them, as after version 0 of SaslHandshake.
	bare    bool
	refusal error // why the connection is closed after this answer
}

// checkFrameBeforeLogin lets only the requests of a login through.
func (c *conn) checkFrameBeforeLogin(size int, key kmsg.Key) error {
	switch {
	case key != kmsg.ApiVersions && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate:
		return fault.Denied.Errorf("the client has sent %s before logging in", key.Name()).
			Remedy("set its security.protocol to %s", c.endpoint.Protocol)
	case size > maxLoginFrameBytes:
		return fault.Denied.Errorf("a request before the login has over %d bytes", maxLoginFrameBytes)
	}
	return nil
}

// mechanisms leaves out PLAIN where the password would cross a network in the clear.
func (c *conn) mechanisms() (names []string) {
	for _, m := range auth.Mechanisms {
		names = append(names, m.String())
	}
	if c.endpoint.Protocol.HasTLS() || c.endpoint.isLoopback() {
		names = append(names, auth.Plain)
	}
	return names
}

func (c *conn) saslHandshake(_ context.Context, request *kmsg.SASLHandshakeRequest) kmsg.Response {
	if c.login == nil || c.login.exchange != nil {
		code, _ := c.refuseSASL()
		return &kmsg.SASLHandshakeResponse{ErrorCode: code}
	}
	response := &kmsg.SASLHandshakeResponse{SupportedMechanisms: c.mechanisms()}
	if !slices.Contains(response.SupportedMechanisms, request.Mechanism) {
		response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		c.refuseLogin(fault.Denied.Errorf("the mechanism %.50q is not offered here", request.Mechanism).
			Remedy("set the client's sasl.mechanism to %s; beyond loopback, PLAIN needs SASL_SSL", auth.SHA512))
		return response
	}
	users, err := c.server.auth.Users()
	if err != nil { // a client would give up for good if it were told that the login has failed
		c.refuseLogin(fault.Damaged.Errorf("nobody can log in: %w", err))
		return nil
	}
	*c.login = login{mechanism: request.Mechanism, exchange: users.NewExchange(request.Mechanism), bare: request.Version == 0}
	return response
}

func (c *conn) saslAuthenticate(ctx context.Context, request *kmsg.SASLAuthenticateRequest) kmsg.Response {
	response := kmsg.NewPtrSASLAuthenticateResponse()
	if c.login == nil || c.login.exchange == nil {
		response.ErrorCode, response.ErrorMessage = c.refuseSASL()
		return response
	}
	var err error
	switch response.SASLAuthBytes, err = c.takeStep(ctx, request.SASLAuthBytes); {
	case errors.Is(err, fault.Denied):
		response.ErrorCode, response.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("Authentication failed: "+fault.Explain(err))
		c.server.metrics.Refused(kerr.SaslAuthenticationFailed.Message)
	case err != nil:
		return nil
	}
	return response
}

// refuseSASL is for a request of a login that comes out of turn.
func (c *conn) refuseSASL() (code int16, message *string) {
	err := fault.Invalid.Errorf("a SASL request has come out of turn")
	if !c.endpoint.Protocol.HasSASL() {
		err = fault.Invalid.Errorf("the client wants to log in with SASL, and this listener is %s", c.endpoint.Protocol).
			Remedy("set its security.protocol to that, or give topicfs --listen %s://ADDRESS", SASLPlaintext)
	}
	if c.login != nil {
		c.refuseLogin(err)
	}
	return c.refuse("", withCode(kerr.IllegalSaslState, err))
}

func (c *conn) refuseLogin(err error) { c.login.refusal, c.hangUp = err, true }

// takeStep gives one message to the mechanism. After an error, the connection is closed.
func (c *conn) takeStep(ctx context.Context, message []byte) (answer []byte, err error) {
	l, done := c.login, false
	gaveUp := c.origin.try(ctx, func() bool {
		answer, done, err = l.exchange.Step(message)
		return err == nil
	})
	switch {
	case gaveUp != nil:
		err = gaveUp
	case err == nil && done:
		err = c.server.sessions.start(c, l.exchange.Proof())
	}
	if err != nil {
		c.refuseLogin(fmt.Errorf("the login of %.300q by %s has failed: %w", l.exchange.User(), l.mechanism, err))
		return nil, err
	}
	if done {
		c.principal, c.login = aclPrincipal(l.exchange.User()), nil
	}
	return answer, nil
}

// answerBareToken has no way to say that the login has failed, but to hang up.
func (c *conn) answerBareToken(ctx context.Context) error {
	var size uint32
	if err := binary.Read(c.in, binary.BigEndian, &size); err != nil {
		return err
	}
	if err := c.checkFrameBeforeLogin(int(min(size, maxRequestBytes)), kmsg.SASLAuthenticate); err != nil {
		return err
	}
	message := make([]byte, size)
	if _, err := io.ReadFull(c.in, message); err != nil {
		return err
	}
	answer, err := c.takeStep(ctx, message)
	if err != nil {
		return c.login.refusal
	}
	_, err = c.stream.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(answer))), answer...))
	return err
}
