package listener

import (
	"net"
	"strconv"
	"strings"

	"topicfs/internal/base/settings"
)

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
	if host == "" {
		host = "127.0.0.1"
	}
	return Address{Host: host, Port: port}, nil
}

func (a Address) String() string { return net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port))) }

// advertised is the broker's address as this client is to know it.
func (c *conn) advertised() (host string, port int32) {
	if given := c.server.opts.Advertise; given != (Address{}) {
		return given.Host, int32(given.Port)
	}
	if c.serverName != "" { // the name that the client has checked the certificate against
		return c.serverName, int32(c.local.Port())
	}
	return c.local.Addr().String(), int32(c.local.Port())
}
