package listener

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

// Protocol is Kafka's security.protocol.
type Protocol string

// These are all that Kafka has.
const (
	Plaintext     Protocol = "PLAINTEXT"
	SSL           Protocol = "SSL"
	SASLPlaintext Protocol = "SASL_PLAINTEXT"
	SASLSSL       Protocol = "SASL_SSL"
)

// HasTLS reports whether connections are encrypted.
func (p Protocol) HasTLS() bool { return p == SSL || p == SASLSSL }

// HasSASL reports whether clients log in with a password.
func (p Protocol) HasSASL() bool { return p == SASLPlaintext || p == SASLSSL }

// Endpoint is one of the sockets that a Server listens on.
type Endpoint struct {
	Socket   net.Listener
	Protocol Protocol
	// Advertise, unless zero, is where its clients are told to connect. Otherwise it is where each has connected.
	Advertise Address
}

func (e *Endpoint) isLoopback() bool { return addrPort(e.Socket.Addr()).Addr().IsLoopback() }

// Address is where a server listens, or where clients are to find it.
type Address struct {
	Host string
	Port uint16
}

// ParseAddress reads PORT, :PORT or HOST:PORT. Without a host it means loopback.
func ParseAddress(text string) (Address, error) {
	if strings.Trim(text, "0123456789") == "" {
		text = ":" + text
	}
	host, port, err := settings.ParseHostPort(text, "")
	if err != nil {
		return Address{}, err.Remedy("write PORT or HOST:PORT, such as 9092, 0.0.0.0:9092 or [::1]:9092")
	}
	return Address{Host: cmp.Or(host, "127.0.0.1"), Port: port}, nil
}

// ParseEndpoint reads an address that may start with PROTOCOL://. If it does not, the protocol is empty.
func ParseEndpoint(text string) (protocol Protocol, address Address, err error) {
	if strings.Contains(text, ",") {
		return "", address, fault.Invalid.Errorf("%q is a list", text).Remedy("give each address by itself")
	}
	if name, rest, named := strings.Cut(text, "://"); named {
		protocol, text = Protocol(strings.ToUpper(name)), rest
		if !slices.Contains([]Protocol{Plaintext, SSL, SASLPlaintext, SASLSSL}, protocol) {
			return "", address, fault.Invalid.Errorf("%q is no protocol", name).
				Remedy("write PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL; listeners have no names, and two may have one protocol")
		}
	}
	address, err = ParseAddress(text)
	return protocol, address, err
}

func (a Address) String() string { return net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port))) }
