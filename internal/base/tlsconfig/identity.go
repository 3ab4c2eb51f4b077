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
	own, err := c.ownCertificates(identity)
	c.base.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		// If the server names the issuer of none, the first is offered all the same, so that its refusal says why.
		suitable := slices.IndexFunc(own, func(chain *tls.Certificate) bool { return request.SupportsCertificate(chain) == nil })
		return own[max(suitable, 0)], nil
	}
	return err
}

// ownCertificates returns a chain for each private key that has one, and never an empty list.
func (c *Config) ownCertificates(identity []material) (own []*tls.Certificate, err error) {
	var all credentials
	var names []string
	for _, m := range identity {
		found, err := m.read()
		if err != nil {
			return nil, err
		}
		all.certificates = append(all.certificates, found.certificates...)
		all.unreadable = append(all.unreadable, found.unreadable...)
		all.keys = append(all.keys, found.keys...)
		names = append(names, m.String())
	}
	for _, key := range all.keys {
		if leaf := slices.IndexFunc(all.certificates, func(c *x509.Certificate) bool { return certifies(c, key) }); leaf >= 0 {
			certificate := &tls.Certificate{PrivateKey: key}
			for _, link := range chainOf(all.certificates[leaf], all.certificates) {
				certificate.Certificate = append(certificate.Certificate, link.Raw)
			}
			own = append(own, certificate)
		}
	}
	switch where := strings.Join(names, " or "); {
	case len(own) > 0:
		return own, nil
	case len(all.keys) == 0:
		// Java's clients are often given their trust store as their key store too.
		c.warn("no client certificate is offered, since there is no private key in %s", where)
		return []*tls.Certificate{{}}, nil
	case len(all.unreadable) > 0:
		return nil, fault.Invalid.Errorf("a certificate in %s cannot be read: %v", where, all.unreadable[0])
	default:
		return nil, fault.Invalid.Errorf("no certificate in %s belongs to the private key", where).
			Remedy("set ssl.certificate.location to the key's own certificate")
	}
}

func certifies(certificate *x509.Certificate, key crypto.PrivateKey) bool {
	signer, canSign := key.(crypto.Signer)
	public, known := certificate.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	return canSign && known && public.Equal(signer.Public())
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
