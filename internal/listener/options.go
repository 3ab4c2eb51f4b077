package listener

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"

	"topicfs/engine"
	"topicfs/internal/base/fault"
)

// Options says whom a Server lets in, and what it tells them.
type Options struct {
	// TLS is for the endpoints that have it. If it asks for clients' certificates, those name the users of SSL.
	TLS *tls.Config
	// NoAuth takes a client for the daemon's own user, where neither SASL nor a certificate names it.
	NoAuth bool
	// AllowOther lets in other Unix users than the daemon's.
	AllowOther bool
	// Root decides who may make and delete topics, as the mount point's owner and mode do.
	Root engine.Access
	Log  *slog.Logger
}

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
