package tlsconfig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

type authority struct {
	*x509.Certificate
	key *ecdsa.PrivateKey
}

func newAuthority(t *testing.T, permitted ...string) *authority {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	a := &authority{key: key, Certificate: &x509.Certificate{
		Subject: pkix.Name{CommonName: "root"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, PermittedDNSDomains: permitted,
	}}
	a.Certificate = a.sign(t, a.Certificate)
	return a
}

func (a *authority) sign(t *testing.T, template *x509.Certificate) *x509.Certificate {
	template.NotAfter = time.Now().Add(time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, a.Certificate, a.key.Public(), a.key)
	require.NoError(t, err)
	certificate, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return certificate
}

// check returns what a client that trusts the authority makes of a host's certificate.
func (a *authority) check(t *testing.T, k settings.Keys, leaf *x509.Certificate, host string) error {
	k["ssl.ca.pem"] = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Raw}))
	c, err := New(k)
	require.NoError(t, err)
	return c.For(host).VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{leaf}})
}

func TestACommonNameCountsWhereThereIsNoOther(t *testing.T) {
	open, constrained := newAuthority(t), newAuthority(t, "other.test")
	for _, c := range []struct {
		issuer           *authority
		commonName, host string
		names            []string
		accepted         bool
	}{
		{open, "kafka.test", "KAFKA.test", nil, true},
		{open, "*.kafka.test", "b1.kafka.test", nil, true},
		{open, "kafka.test", "other.test", nil, false},
		{open, "kafka.test", "kafka.test", []string{"other.test"}, false},
		{open, "127.0.0.1", "127.0.0.1", nil, false},
		{constrained, "kafka.test", "kafka.test", nil, false},
	} {
		leaf := c.issuer.sign(t, &x509.Certificate{Subject: pkix.Name{CommonName: c.commonName}, DNSNames: c.names})
		if err := c.issuer.check(t, settings.Keys{}, leaf, c.host); c.accepted {
			assert.NoError(t, err, c)
		} else {
			assert.Contains(t, fault.RemedyOf(err), "subjectAltName", c)
		}
		assert.ErrorContains(t, newAuthority(t).check(t, settings.Keys{}, leaf, c.host), "unknown authority")
	}
}

func TestRevocation(t *testing.T) {
	a := newAuthority(t)
	leaf := a.sign(t, &x509.Certificate{SerialNumber: big.NewInt(7), DNSNames: []string{"kafka.test"}})
	check := func(issuer *authority, revoked int64, life time.Duration) error {
		now, path := time.Now(), filepath.Join(t.TempDir(), "crl.pem")
		der, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
			Number: big.NewInt(1), NextUpdate: now.Add(life),
			RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: big.NewInt(revoked), RevocationTime: now}},
		}, issuer.Certificate, issuer.key)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der}), 0o600))
		return a.check(t, settings.Keys{"ssl.crl.location": path}, leaf, "kafka.test")
	}
	assert.NoError(t, check(a, 8, time.Hour))
	assert.ErrorContains(t, check(a, 7, time.Hour), "revoked")
	assert.ErrorContains(t, check(a, 8, -time.Hour), "no current revocation list")
	assert.ErrorContains(t, check(newAuthority(t), 8, time.Hour), "no current revocation list")
}

func TestRestrictionsHoldInBothSpellings(t *testing.T) {
	c, err := New(settings.Keys{
		"ssl.cipher.suites": "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,ECDHE-RSA-AES256-GCM-SHA384:ECDHE-RSA-CHACHA20-POLY1305:!ECDHE-RSA-AES128-SHA",
		"ssl.curves.list":   "P-384:X25519", "ssl.enabled.protocols": "TLSv1.2,TLSv1.1",
	})
	require.NoError(t, err)
	config := c.For("kafka.test")
	assert.ElementsMatch(t, []uint16{
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
	}, config.CipherSuites)
	assert.Equal(t, []tls.CurveID{tls.CurveP384, tls.X25519}, config.CurvePreferences)
	assert.Equal(t, []uint16{tls.VersionTLS12, tls.VersionTLS12}, []uint16{config.MinVersion, config.MaxVersion})
	assert.Empty(t, c.Warnings)
}
