package tlsconfig

import (
	"crypto/tls"
	"slices"
	"strings"
)

// splitList takes Java's commas and OpenSSL's colons.
func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ':' || r == ' ' })
}

func (c *Config) limitVersions(protocols string) {
	has12, has13 := strings.Contains(protocols, "TLSv1.2"), strings.Contains(protocols, "TLSv1.3")
	switch {
	case protocols == "", has12 && has13:
	case has12:
		c.base.MaxVersion = tls.VersionTLS12
	case has13:
		c.base.MinVersion = tls.VersionTLS13
	default:
		c.warn("ssl.enabled.protocols=%s is ignored: only TLSv1.2 and TLSv1.3 are spoken", protocols)
	}
}

// openSSLName turns the standard name of a suite of TLS 1.2 into OpenSSL's.
var openSSLName = strings.NewReplacer("TLS_", "", "_WITH_AES_", "-AES", "_WITH", "", "_CBC", "", "_POLY1305_SHA256", "-POLY1305", "_", "-")

// limitCiphers takes the suites that are named. OpenSSL also has a language for classes
// of them, and a list that has only those gets the strongest.
func (c *Config) limitCiphers(list string) {
	if list == "" {
		return
	}
	names := splitList(list)
	var strongest []uint16
	for _, suite := range tls.CipherSuites() {
		if slices.Contains(names, suite.Name) || slices.Contains(names, openSSLName.Replace(suite.Name)) {
			c.base.CipherSuites = append(c.base.CipherSuites, suite.ID)
		}
		if !strings.Contains(suite.Name, "_CBC_") {
			strongest = append(strongest, suite.ID)
		}
	}
	if len(c.base.CipherSuites) == 0 {
		c.base.CipherSuites = strongest
		c.warn("ssl.cipher.suites names no supported suite, so those with ECDHE and either AES-GCM or ChaCha20 are offered")
	}
}

var curves = map[string]tls.CurveID{
	"x25519": tls.X25519, "x25519mlkem768": tls.X25519MLKEM768,
	"p-256": tls.CurveP256, "prime256v1": tls.CurveP256, "secp256r1": tls.CurveP256,
	"p-384": tls.CurveP384, "secp384r1": tls.CurveP384,
	"p-521": tls.CurveP521, "secp521r1": tls.CurveP521,
}

func (c *Config) limitCurves(list string) {
	for _, name := range splitList(strings.ToLower(list)) {
		if curve, known := curves[name]; known {
			c.base.CurvePreferences = append(c.base.CurvePreferences, curve)
		}
	}
	if list != "" && len(c.base.CurvePreferences) == 0 {
		c.warn("ssl.curves.list is ignored, since it names no supported curve")
	}
}
