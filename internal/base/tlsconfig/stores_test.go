package tlsconfig

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

// Java takes only ASCII for PKCS#12, and anything for JKS.
const p12Password, jksPassword, jksKeyPassword = "p12-secret", "pässwört", "пароль-密码-😀"

// makeStores has OpenSSL and keytool put two keys in each store: "a" from the authority ca-a, and "b" from ca-b.
func makeStores(t *testing.T) {
	for _, tool := range []string{"openssl", "keytool"} {
		if _, err := exec.LookPath(tool); err != nil && os.Getenv("CI") != "true" {
			t.Skip(err)
		}
	}
	t.Chdir(t.TempDir())
	script := exec.CommandContext(t.Context(), "bash", "-ec", `
		new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=$1 -keyout $1.key -out $1.crt "${@:2}"; }
		keytool() { LC_ALL=C.UTF-8 command keytool -J-XX:TieredStopAtLevel=1 -noprompt -importkeystore -srcstorepass $0 "$@"; }
		new ca-other
		for n in a b; do
			new ca-$n; new $n -CA ca-$n.crt -CAkey ca-$n.key
			openssl pkcs12 -export -name $n -inkey $n.key -in $n.crt -certfile ca-$n.crt -out $n.p12 -passout pass:$0
			keytool -srckeystore $n.p12 -destkeystore two.jks -deststoretype JKS -deststorepass $1 -srcalias $n -destkeypass $2
		done
		cp a.p12 two.p12; keytool -srckeystore b.p12 -destkeystore two.p12 -deststorepass $0
		cat a.key a.crt b.key b.crt > two.pem
	`, p12Password, jksPassword, jksKeyPassword)
	output, err := script.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// offered returns the name on the certificate that a client offers to a server that names one authority.
func offered(t *testing.T, k settings.Keys, authority string) string {
	c, err := New(k)
	require.NoError(t, err)
	issuer, err := tls.LoadX509KeyPair(authority+".crt", authority+".key")
	require.NoError(t, err)
	certificate, err := c.For("kafka.test").GetClientCertificate(&tls.CertificateRequestInfo{
		Version: tls.VersionTLS13, AcceptableCAs: [][]byte{issuer.Leaf.RawSubject}, SignatureSchemes: []tls.SignatureScheme{tls.ECDSAWithP256AndSHA256},
	})
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(certificate.Certificate[0])
	require.NoError(t, err)
	return leaf.Subject.CommonName
}

func TestKeyStores(t *testing.T) {
	makeStores(t)
	store := func(name, password, keyPassword string) settings.Keys {
		return settings.Keys{"ssl.keystore.location": name, "ssl.keystore.password": password, "ssl.key.password": keyPassword}
	}
	for _, s := range [][3]string{{"two.jks", jksPassword, jksKeyPassword}, {"two.p12", p12Password}, {"two.pem"}} {
		assert.Equal(t, "a", offered(t, store(s[0], s[1], s[2]), "ca-a"), s[0])
		assert.Equal(t, "b", offered(t, store(s[0], s[1], s[2]), "ca-b"), s[0])
		assert.NotEmpty(t, offered(t, store(s[0], s[1], s[2]), "ca-other"), "so that the server's refusal says why")
	}

	_, err := New(store("two.jks", "passwort", jksKeyPassword))
	assert.Equal(t, "check ssl.keystore.password", fault.RemedyOf(err))
	_, err = New(store("two.jks", jksPassword, ""))
	assert.Equal(t, "check ssl.key.password", fault.RemedyOf(err))
	_, err = New(settings.Keys{"ssl.truststore.location": "two.jks", "ssl.truststore.password": jksPassword})
	assert.NoError(t, err)

	whole, err := os.ReadFile("two.jks")
	require.NoError(t, err)
	for size := range whole {
		_, err := material{keyPassword: jksKeyPassword}.decodeJKS(whole[:size])
		require.ErrorIs(t, err, errNotJKS, size)
	}
}
