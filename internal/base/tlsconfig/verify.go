package tlsconfig

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"slices"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

// verify checks the certificates that a server has sent.
func (c *Config) verify(sent []*x509.Certificate, host string) error {
	options := x509.VerifyOptions{Roots: c.roots, Intermediates: x509.NewCertPool()}
	for _, certificate := range sent[1:] {
		options.Intermediates.AddCert(certificate)
	}
	chains, err := sent[0].Verify(options)
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return refuse(sent, err).Remedy("renew the server's certificate, or set this machine's clock")
	} else if err != nil {
		return refuse(sent, err).Remedy("check ssl.ca.location or ssl.truststore.location")
	}
	if c.checkName {
		if err := withCommonName(chains).VerifyHostname(host); err != nil {
			return refuse(sent, err).Remedy("use a name that the certificate has, or issue one with the subjectAltName %s; "+
				"ssl.endpoint.identification.algorithm=none turns this check off", host)
		}
	}
	if err := c.checkRevocation(chains[0]); err != nil {
		return refuse(sent, err).Remedy("check ssl.crl.location")
	}
	return nil
}

func refuse(sent []*x509.Certificate, cause error) *fault.Error {
	return fault.Denied.Errorf("%w", &tls.CertificateVerificationError{UnverifiedCertificates: sent, Err: cause})
}

// withCommonName returns the server's certificate with its common name for a DNS name if it has
// no other, as Java and OpenSSL read it. Verify has not held that name to any authority's
// constraints, so it counts only where there are none.
func withCommonName(chains [][]*x509.Certificate) *x509.Certificate {
	leaf := *chains[0][0]
	constrains := func(c *x509.Certificate) bool { return len(c.PermittedDNSDomains)+len(c.ExcludedDNSDomains) > 0 }
	if len(leaf.DNSNames) == 0 && leaf.Subject.CommonName != "" && !slices.ContainsFunc(slices.Concat(chains...), constrains) {
		leaf.DNSNames = []string{leaf.Subject.CommonName}
	}
	return &leaf
}

func (c *Config) readRevocations(k settings.Keys) error {
	path := k.Take("ssl.crl.location")
	if path == "" {
		return nil
	}
	text, err := os.ReadFile(path)
	for block, rest := pem.Decode(text); block != nil && err == nil; block, rest = pem.Decode(rest) {
		if block.Type == "X509 CRL" {
			var list *x509.RevocationList
			list, err = x509.ParseRevocationList(block.Bytes)
			c.revocations = append(c.revocations, list)
		}
	}
	if err != nil {
		return fault.Invalid.Errorf("ssl.crl.location=%s: %w", path, err)
	} else if len(c.revocations) == 0 {
		return fault.Invalid.Errorf("ssl.crl.location=%s holds no revocation list in PEM", path)
	}
	return nil
}

// checkRevocation asks what librdkafka does: a current list from the issuer of the
// server's certificate, which is not on it.
func (c *Config) checkRevocation(chain []*x509.Certificate) error {
	leaf, issuer := chain[0], chain[min(1, len(chain)-1)]
	covered := len(c.revocations) == 0
	for _, list := range c.revocations {
		if !bytes.Equal(list.RawIssuer, leaf.RawIssuer) || list.CheckSignatureFrom(issuer) != nil {
			continue
		}
		for _, entry := range list.RevokedCertificateEntries {
			if entry.SerialNumber.Cmp(leaf.SerialNumber) == 0 {
				return errors.New("it is revoked")
			}
		}
		covered = covered || list.NextUpdate.IsZero() || time.Now().Before(list.NextUpdate)
	}
	if !covered {
		return errors.New("there is no current revocation list from its issuer")
	}
	return nil
}
