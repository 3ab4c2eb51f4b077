package tlsconfig

import (
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

func (c *Config) readIdentity(k settings.Keys) error {
	storePassword := k.TakeExact("ssl.keystore.password")
	keyPassword := cmp.Or(k.TakeExact("ssl.key.password"), storePassword)
	identity := takeMaterial(k, cmp.Or(storePassword, keyPassword), keyPassword,
		"ssl.keystore.location", "ssl.keystore.key", "ssl.keystore.certificate.chain",
		"ssl.key.location", "ssl.key.pem", "ssl.certificate.location", "ssl.certificate.pem")
	if len(identity) == 0 {
		return nil
	}
	certificate, err := c.ownCertificate(identity)
	// Offered whatever authorities the server names, so that a refusal says why.
	c.base.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil }
	return err
}

func (c *Config) ownCertificate(identity []material) (*tls.Certificate, error) {
	var all credentials
	var names []string
	for _, m := range identity {
		found, err := m.read()
		if err != nil {
			return nil, err
		}
		all.certificates = append(all.certificates, found.certificates...)
		all.unreadable = append(all.unreadable, found.unreadable...)
		if all.key == nil {
			all.key = found.key
		}
		names = append(names, m.String())
	}
	signer, ok := all.key.(crypto.Signer)
	if !ok {
		// Java's clients are often given their trust store as their key store too.
		c.warn("no client certificate is offered, since there is no private key in %s", strings.Join(names, " or "))
		return new(tls.Certificate), nil
	}
	own := slices.IndexFunc(all.certificates, func(c *x509.Certificate) bool {
		public, ok := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return ok && public.Equal(signer.Public())
	})
	if own < 0 && len(all.unreadable) > 0 {
		return nil, fault.Invalid.Errorf("a certificate in %s cannot be read: %v", strings.Join(names, " or "), all.unreadable[0])
	} else if own < 0 {
		return nil, fault.Invalid.Errorf("no certificate in %s belongs to the private key", strings.Join(names, " or ")).
			Remedy("set ssl.certificate.location to the key's own certificate")
	}
	certificate := &tls.Certificate{PrivateKey: signer}
	for _, link := range chainOf(all.certificates[own], all.certificates) {
		certificate.Certificate = append(certificate.Certificate, link.Raw)
	}
	return certificate, nil
}

// chainOf follows issuers, since a store may hold others' certificates and in any order.
func chainOf(leaf *x509.Certificate, all []*x509.Certificate) []*x509.Certificate {
	chain := []*x509.Certificate{leaf}
	for {
		issuer := slices.IndexFunc(all, func(c *x509.Certificate) bool {
			return slices.Equal(c.RawSubject, chain[len(chain)-1].RawIssuer) && !slices.ContainsFunc(chain, c.Equal)
		})
		if issuer < 0 {
			return chain
		}
		chain = append(chain, all[issuer])
	}
}
