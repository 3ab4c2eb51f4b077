package client

import (
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"

	"topicfs/internal/base/fault"
)

type tlsSettings struct {
	trusted, identity []material
	identification    string
	verification      string
	protocols         string
	ciphers           string
}

func takeTLS(k keys) tlsSettings {
	trustPassword, storePassword := k.takeExact("ssl.truststore.password"), k.takeExact("ssl.keystore.password")
	keyPassword := cmp.Or(k.takeExact("ssl.key.password"), storePassword)
	gather := func(password string, names ...string) (found []material) {
		for _, name := range names {
			// To librdkafka, the location "probe" means the system's authorities.
			if value := k.take(name); value != "" && value != "probe" {
				found = append(found, material{setting: name, value: value, password: password, keyPassword: keyPassword})
			}
		}
		return found
	}
	algorithm, given := k["ssl.endpoint.identification.algorithm"]
	if algorithm = strings.ToLower(strings.TrimSpace(algorithm)); given && algorithm == "" {
		algorithm = "none" // as Java writes it
	}
	// A store's content says what type it is, and ssl.protocol names only the newest version to try.
	k.take("ssl.endpoint.identification.algorithm", "ssl.truststore.type", "ssl.keystore.type", "ssl.protocol")
	return tlsSettings{
		trusted: gather(trustPassword, "ssl.ca.location", "ssl.ca.pem", "ssl.truststore.location", "ssl.truststore.certificates"),
		identity: gather(cmp.Or(storePassword, keyPassword), "ssl.keystore.location", "ssl.keystore.key", "ssl.keystore.certificate.chain",
			"ssl.key.location", "ssl.key.pem", "ssl.certificate.location", "ssl.certificate.pem"),
		identification: algorithm,
		verification:   strings.ToLower(k.take("enable.ssl.certificate.verification")),
		protocols:      k.take("ssl.enabled.protocols"),
		ciphers:        k.take("ssl.cipher.suites"),
	}
}

func (s tlsSettings) config() (config *tls.Config, err error) {
	config = &tls.Config{MinVersion: tls.VersionTLS12}
	if config.RootCAs, err = s.authorities(); err != nil {
		return nil, err
	}
	if len(s.identity) > 0 {
		certificate, err := s.certificate()
		if err != nil {
			return nil, err
		}
		// Offered whatever authorities the broker names, so that a refusal says why.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil }
	}
	switch {
	case !slices.Contains([]string{"", "true", "false"}, s.verification):
		return nil, fault.Invalid.Errorf("enable.ssl.certificate.verification: %q is not true or false", s.verification)
	case !slices.Contains([]string{"", "https", "none"}, s.identification):
		return nil, fault.Invalid.Errorf("ssl.endpoint.identification.algorithm: %q is not https or none", s.identification)
	case s.verification == "false":
		config.InsecureSkipVerify = true
	case s.identification == "none":
		config.InsecureSkipVerify, config.VerifyConnection = true, verifyChainOnly(config.RootCAs)
	}
	return config, cmp.Or(s.limitVersions(config), s.limitCiphers(config))
}

// authorities returns nil, which stands for the system's, if none is given.
func (s tlsSettings) authorities() (pool *x509.CertPool, err error) {
	for _, m := range s.trusted {
		found, err := m.read()
		if err != nil {
			return nil, err
		}
		if len(found.certificates) == 0 {
			return nil, fault.Invalid.Errorf("%s holds no certificate", m)
		}
		if pool == nil {
			pool = x509.NewCertPool()
		}
		for _, certificate := range found.certificates {
			pool.AddCert(certificate)
		}
	}
	return pool, nil
}

func (s tlsSettings) certificate() (*tls.Certificate, error) {
	var all credentials
	var names []string
	for _, m := range s.identity {
		found, err := m.read()
		if err != nil {
			return nil, err
		}
		all.certificates = append(all.certificates, found.certificates...)
		if all.key == nil {
			all.key = found.key
		}
		names = append(names, m.String())
	}
	signer, ok := all.key.(crypto.Signer)
	if !ok {
		return nil, fault.Invalid.Errorf("there is no private key in %s", strings.Join(names, " or ")).
			Remedy("set ssl.key.location, or ssl.keystore.location")
	}
	own := slices.IndexFunc(all.certificates, func(c *x509.Certificate) bool {
		public, ok := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return ok && public.Equal(signer.Public())
	})
	if own < 0 {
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

// verifyChainOnly checks all that crypto/tls would but the host's name.
func verifyChainOnly(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		if _, err := state.PeerCertificates[0].Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
}

func (s tlsSettings) limitVersions(config *tls.Config) error {
	has12, has13 := strings.Contains(s.protocols, "TLSv1.2"), strings.Contains(s.protocols, "TLSv1.3")
	switch {
	case s.protocols == "", has12 && has13:
	case has12:
		config.MaxVersion = tls.VersionTLS12
	case has13:
		config.MinVersion = tls.VersionTLS13
	default:
		return fault.Invalid.Errorf("ssl.enabled.protocols: %q has neither TLSv1.2 nor TLSv1.3", s.protocols)
	}
	return nil
}

func (s tlsSettings) limitCiphers(config *tls.Config) error {
	if s.ciphers == "" {
		return nil
	}
	names := strings.FieldsFunc(s.ciphers, func(r rune) bool { return r == ',' || r == ':' || r == ' ' })
	for _, suite := range tls.CipherSuites() {
		if slices.Contains(names, suite.Name) {
			config.CipherSuites = append(config.CipherSuites, suite.ID)
		}
	}
	if len(config.CipherSuites) == 0 {
		return fault.Invalid.Errorf("ssl.cipher.suites names no supported suite").
			Remedy("use standard names, such as TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384")
	}
	return nil
}
