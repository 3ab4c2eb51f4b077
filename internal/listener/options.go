package listener

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"strconv"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

// Options says whom a Server lets in, and what it tells them.
type Options struct {
	// Advertise, unless zero, is where clients are told to connect. Otherwise it is where each has connected.
	Advertise Address
	// TLS, unless nil, wraps every connection. If it asks for clients' certificates, those name the users.
	TLS *tls.Config
	// NoAuth takes every client for the daemon's own user.
	NoAuth bool
	// AllowOther lets in other users than the daemon's.
	AllowOther bool
	// Root decides who may make and delete topics, as the mount point's owner and mode do.
	Root engine.Access
	Log  *slog.Logger
}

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

func (a Address) String() string { return net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port))) }

// TLSFiles is the content of PEM files. Without a Certificate there is no TLS.
type TLSFiles struct{ Certificate, Key, ClientCA []byte }

// Config returns nil if there is no TLS.
func (f TLSFiles) Config() (*tls.Config, error) {
	if f.Certificate == nil {
		return nil, nil
	}
	pair, err := tls.X509KeyPair(f.Certificate, f.Key)
	if err != nil {
		return nil, fault.Invalid.Errorf("--tls-cert and --tls-key: %w", err).Remedy("give PEM files, and a key without a password")
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	if f.ClientCA != nil {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(f.ClientCA) {
			return nil, fault.Invalid.Errorf("--tls-client-ca holds no certificate in PEM")
		}
	}
	return config, nil
}
