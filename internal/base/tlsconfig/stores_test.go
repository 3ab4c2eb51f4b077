package tlsconfig

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/youmark/pkcs8"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

// Java takes only ASCII for PKCS#12, and anything for JKS.
const p12Password, jksPassword, jksKeyPassword = "p12-secret", "pässwört", "пароль-密码-😀"

// makeStores has OpenSSL and keytool store two keys: "a" from the authority ca-a, and "b" from ca-b.
func makeStores(t *testing.T) {
	if testing.Short() {
		t.Skip("keytool needs a JVM")
	}
	for _, tool := range []string{"openssl", "keytool"} {
		if _, err := exec.LookPath(tool); err != nil && os.Getenv("CI") != "true" {
			t.Skip(err)
		}
	}
	t.Chdir(t.TempDir())
	script := exec.CommandContext(t.Context(), "bash", "-ec", `
		new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=$1 -keyout $1.key -out $1.crt "${@:2}"; }
		keytool() { LC_ALL=C.UTF-8 command keytool -J-XX:TieredStopAtLevel=1 -noprompt "$@"; }
		merge() { keytool -importkeystore -srcstorepass $0 "$@"; }
		new ca-other
		for n in a b; do
			new ca-$n; new $n -CA ca-$n.crt -CAkey ca-$n.key
			openssl pkcs12 -export -name $n -inkey $n.key -in $n.crt -certfile ca-$n.crt -out $n.p12 -passout pass:$0
			merge -srckeystore $n.p12 -destkeystore two.jks -deststoretype JKS -deststorepass $1 -srcalias $n -destkeypass $2
		done
		cp a.p12 two.p12; merge -srckeystore b.p12 -destkeystore two.p12 -deststorepass $0
		cat a.key a.crt b.key b.crt > two.pem

		# These are the steps of Kafka's own manual.
		java=(-keystore java.p12 -storepass $0)
		keytool "${java[@]}" -genkeypair -keyalg EC -groupname secp256r1 -alias a -dname CN=a
		keytool "${java[@]}" -certreq -alias a | openssl x509 -req -CA ca-a.crt -CAkey ca-a.key -out java.crt
		keytool "${java[@]}" -importcert -alias root -file ca-a.crt
		keytool "${java[@]}" -importcert -alias a -file java.crt
		keytool -keystore trust.p12 -storepass $0 -importcert -file ca-a.crt

		openssl pkcs12 -export -legacy -inkey a.key -in a.crt -out rc2.p12 -passout pass:$0
		openssl pkcs12 -export -nomac -inkey a.key -in a.crt -out nomac.p12 -passout pass:$0
		openssl pkcs12 -export -nokeys -in ca-a.crt -out nokeys.p12 -passout pass:$0
		openssl pkcs8 -topk8 -in a.key -passout pass:$0 | cat - a.crt > pkcs8.pem
		openssl pkcs8 -topk8 -v2 des3 -in a.key -passout pass:$0 | cat - a.crt > req.pem # as openssl req encrypts
		openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES -in a.key -passout pass:$0 | cat - a.crt > 3des.pem
		# This is the conversion that an error suggests.
		for store in two nomac nokeys; do
			openssl pkcs12 -legacy -in $store.p12 -out $store.p12.pem -passin pass:$0 -passout pass:$0
		done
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
	for _, s := range [][3]string{{"two.jks", jksPassword, jksKeyPassword}, {"two.p12.pem", p12Password}, {"two.pem"}} {
		assert.Equal(t, "a", offered(t, store(s[0], s[1], s[2]), "ca-a"), s[0])
		assert.Equal(t, "b", offered(t, store(s[0], s[1], s[2]), "ca-b"), s[0])
		assert.NotEmpty(t, offered(t, store(s[0], s[1], s[2]), "ca-other"), "so that the server's refusal says why")
	}

	for _, name := range []string{"a.p12", "java.p12", "rc2.p12", "pkcs8.pem", "req.pem", "nomac.p12.pem"} {
		assert.Equal(t, "a", offered(t, store(name, p12Password, ""), "ca-a"), name)
		_, err := New(store(name, "wrong", ""))
		assert.Regexp(t, `^check ssl.key(store)?.password`, fault.RemedyOf(err), name)
	}
	for name, remedy := range map[string]string{"two.p12": "openssl pkcs12", "nomac.p12": "openssl pkcs12", "3des.pem": "openssl pkcs8"} {
		_, err := New(store(name, p12Password, ""))
		assert.Contains(t, fault.RemedyOf(err), remedy, name)
	}
	for name, remedy := range map[string]string{"trust.p12": "^$", "java.p12": "^$", "nokeys.p12.pem": "^$", "nokeys.p12": "openssl pkcs12"} {
		_, err := New(settings.Keys{"ssl.truststore.location": name, "ssl.truststore.password": p12Password})
		assert.Equal(t, remedy == "^$", err == nil, name)
		assert.Regexp(t, remedy, fault.RemedyOf(err), name)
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

func TestAnEncryptedKeyThatIsCutShortIsAnError(t *testing.T) {
	der, err := pkcs8.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), []byte("p"), nil)
	require.NoError(t, err)
	var info struct {
		Algorithm pkix.AlgorithmIdentifier
		Content   []byte
	}
	_, err = asn1.Unmarshal(der, &info)
	require.NoError(t, err)
	info.Content = info.Content[1:]
	der, err = asn1.Marshal(info)
	require.NoError(t, err)
	_, err = decryptKey(der, "p")
	assert.ErrorContains(t, err, "malformed")
}
