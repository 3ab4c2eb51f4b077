package listener

import (
	"crypto/tls"
	"crypto/x509"

	"topicfs/internal/base/fault"
)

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
