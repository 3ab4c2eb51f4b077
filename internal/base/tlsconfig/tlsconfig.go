// Package tlsconfig turns the ssl.* settings of Kafka's Java client and of librdkafka into
// the TLS of a client. No error or warning holds a secret.
package tlsconfig

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

// Config is whom a client trusts, and who it says that it is.
type Config struct {
	Warnings []string

	base                  *tls.Config
	roots                 *x509.CertPool // nil for the system's
	revocations           []*x509.RevocationList
	checkChain, checkName bool
}

// harmless lists the settings that pick an implementation, or that only a broker reads.
// Passing over them changes nothing about who is trusted.
var harmless = []string{
	"ssl.allow.dn.changes", "ssl.allow.san.changes", "ssl.ca.certificate.stores", "ssl.client.auth", "ssl.engine.id",
	"ssl.engine.location", "ssl.keymanager.algorithm", "ssl.principal.mapping.rules", "ssl.provider", "ssl.providers",
	"ssl.secure.random.implementation", "ssl.sigalgs.list", "ssl.trustmanager.algorithm",
}

// Take removes and returns the settings that New reads.
func Take(k settings.Keys) settings.Keys { return k.TakeFamily("ssl.", "enable.ssl.") }

// New empties k. It refuses a setting that it does not know, which may be a misspelt restriction.
func New(k settings.Keys) (*Config, error) {
	c := &Config{base: &tls.Config{MinVersion: tls.VersionTLS12}}
	// A store's content says what type it is, and ssl.protocol names only the newest version to try.
	k.Take("ssl.truststore.type", "ssl.keystore.type", "ssl.protocol")
	c.limitVersions(k.Take("ssl.enabled.protocols"))
	c.limitCiphers(k.Take("ssl.cipher.suites"))
	c.limitCurves(k.Take("ssl.curves.list"))
	for _, read := range []func(settings.Keys) error{c.readChecks, c.readAuthorities, c.readRevocations, c.readIdentity, c.checkRest} {
		if err := read(k); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// For returns the configuration with which to connect to a host.
func (c *Config) For(host string) *tls.Config {
	config := c.base.Clone()
	// verify stands in for the check of crypto/tls, which knows neither common names nor revocation.
	config.ServerName, config.InsecureSkipVerify = host, true
	if c.checkChain {
		config.VerifyConnection = func(state tls.ConnectionState) error { return c.verify(state.PeerCertificates, host) }
	}
	return config
}

// HTTPClient returns a client for one host. It follows no redirect, so credentials go nowhere else.
func (c *Config) HTTPClient(host string, timeout time.Duration) *http.Client {
	return &http.Client{
		Timeout:       timeout,
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: c.For(host), IdleConnTimeout: 30 * time.Second},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func (c *Config) warn(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

func (c *Config) readChecks(k settings.Keys) error {
	const identification, verification = "ssl.endpoint.identification.algorithm", "enable.ssl.certificate.verification"
	_, given := k[identification]
	algorithm := strings.ToLower(k.Take(identification))
	c.checkName = !given || algorithm != "" && algorithm != "none" // Java writes it empty
	if !slices.Contains([]string{"", "none", "https"}, algorithm) {
		c.warn("%s=%s is taken for https, which checks the host's name", identification, algorithm)
	}
	text := cmp.Or(k.Take(verification), "true")
	var ok bool
	if c.checkChain, ok = settings.ParseBool(text); !ok {
		return fault.Invalid.Errorf("%s: %q is not true or false", verification, text)
	}
	return nil
}

func (c *Config) readAuthorities(k settings.Keys) error {
	password := k.TakeExact("ssl.truststore.password")
	names := []string{"ssl.ca.location", "ssl.ca.pem", "ssl.truststore.location", "ssl.truststore.certificates"}
	for _, m := range takeMaterial(k, password, "", names...) {
		found, err := m.read()
		switch {
		case err != nil:
			return err
		case len(found.certificates) == 0 && len(found.unreadable) > 0:
			return fault.Invalid.Errorf("%s holds no certificate that can be read: %v", m, found.unreadable[0])
		case len(found.certificates) == 0:
			return fault.Invalid.Errorf("%s holds no certificate", m)
		case len(found.unreadable) > 0:
			c.warn("%s: %d of its certificates cannot be read, and so are not trusted: %v", m, len(found.unreadable), found.unreadable[0])
		}
		if c.roots == nil {
			c.roots = x509.NewCertPool()
		}
		for _, certificate := range found.certificates {
			c.roots.AddCert(certificate)
		}
	}
	return nil
}

func (c *Config) checkRest(k settings.Keys) error {
	const factory = "ssl.engine.factory.class"
	var ignored []string
	for _, key := range k.Names() {
		switch value := k.Take(key); {
		case slices.Contains(harmless, key), value == "",
			key == factory && (c.roots != nil || strings.HasSuffix(value, ".DefaultSslEngineFactory")):
			ignored = append(ignored, key)
		case key == factory:
			return fault.Invalid.Errorf("%s names Java code that decides whom to trust", key).
				Remedy("name the authorities in ssl.truststore.location or ssl.ca.location")
		default:
			return fault.Invalid.Errorf("the security setting %s is not one of Kafka's or librdkafka's", key).
				Remedy("check its spelling, or remove it")
		}
	}
	if len(ignored) > 0 {
		c.warn("ignored, since they do not apply: %s", strings.Join(ignored, ", "))
	}
	return nil
}
