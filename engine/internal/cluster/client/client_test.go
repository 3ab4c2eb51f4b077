package client

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
)

func TestAddresses(t *testing.T) {
	c, err := New("a,b:1,[::1]:2,[::1]/", nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"a:9092", "b:1", "[::1]:2", "[::1]:9092"}, c.Seeds)

	c, err = New("", map[string]string{"bootstrap.servers": "SSL://a:1, b:2"})
	require.NoError(t, err)
	assert.Equal(t, []string{"a:1", "b:2"}, c.Seeds)

	for _, bad := range []string{"", "a:1,", ":1", "a:x", "a:0", "a:70000", "a:1/topic", "a/topic", "u:secret@a:1", "u:secret,x@a:1"} {
		_, err := New(bad, nil)
		require.ErrorIs(t, err, fault.Invalid, bad)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestTimeoutsInBothSpellings(t *testing.T) {
	c, err := New("a", nil)
	require.NoError(t, err)
	assert.Equal(t, []time.Duration{30 * time.Second, 30 * time.Second}, []time.Duration{c.CallTimeout, c.WriteTimeout})

	c, err = New("a", map[string]string{"default.api.timeout.ms": "2s", "message.timeout.ms": "5000", "socket.timeout.ms": "7"})
	require.NoError(t, err)
	assert.Equal(t, []time.Duration{2 * time.Second, 5 * time.Second, 7 * time.Millisecond}, []time.Duration{c.CallTimeout, c.WriteTimeout, c.RequestTimeout})

	_, err = New("a", map[string]string{"request.timeout.ms": "soon"})
	assert.ErrorContains(t, err, "request.timeout.ms")
}

func TestWhatHasNoEffectIsNamed(t *testing.T) {
	c, err := New("a", map[string]string{"acks": "1", "client.rack": "r", "ssl.ca.location": "ca.pem", "sasl.password": "secret"})
	require.NoError(t, err)
	require.Len(t, c.Warnings, 4)
	for i, want := range []string{"nothing is encrypted", "sasl.*", "acks=1", "client.rack"} {
		assert.Contains(t, c.Warnings[i], want)
	}
}

func TestJAAS(t *testing.T) {
	const module = "org.apache.kafka.common.security.plain.PlainLoginModule required "
	for options, password := range map[string]string{
		`username="u" password="a=b$c#d;";`:     "a=b$c#d;",
		`password = 'p "q"'  username = u ;`:    `p "q"`,
		`username=u password="back\\slash\"\t"`: "back\\slash\"\t",
	} {
		s := saslSettings{jaas: module + options}
		require.NoError(t, s.readJAAS(), options)
		assert.Equal(t, []string{"PLAIN", "u", password}, []string{s.mechanism, s.username, s.password})
	}
}

func TestRefusalsNameTheSettingAndNoSecret(t *testing.T) {
	jceks := filepath.Join(t.TempDir(), "store")
	require.NoError(t, os.WriteFile(jceks, []byte(jceksMagic), 0o600))
	for _, c := range []struct{ key, value, says string }{
		{"security.protocol", "TLS", "security.protocol"},
		{"sasl.mechanism", "OAUTHBEARER", "OAUTHBEARER is not supported"},
		{"sasl.mechanism", "", "GSSAPI"},
		{"sasl.password", "", "needs a user and a password"},
		{"sasl.oauthbearer.client.secret", "secret", "sasl.oauthbearer.client.secret is not supported"},
		{"sasl.jaas.config", `a.PlainLoginModule required password="secret`, "malformed"},
		{"sasl.jaas.config", `secret`, "malformed"},
		{"sasl.jaas.config", `a.Krb5LoginModule required keyTab="secret";`, "Krb5LoginModule"},
		{"ssl.key.pem", "secret", "ssl.key.pem"},
		{"ssl.key.location", "-----BEGIN PRIVATE KEY-----\nsecret\n-----END PRIVATE KEY-----", "ssl.key.location"},
		{"ssl.ca.location", "/no/such/file", "/no/such/file"},
		{"ssl.truststore.location", jceks, "keytool -importkeystore -srckeystore " + jceks},
		{"ssl.enabled.protocols", "TLSv1.1", "TLSv1.2"},
		{"ssl.cipher.suites", "RC4", "ssl.cipher.suites"},
		{"ssl.endpoint.identification.algorithm", "htps", "https or none"},
		{"enable.ssl.certificate.verification", "maybe", "true or false"},
	} {
		given := map[string]string{"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.username": "u", "sasl.password": "secret"}
		given[c.key] = c.value
		_, err := New("a", given)
		require.ErrorIs(t, err, fault.Invalid, c.key)
		message := err.Error() + " " + fault.RemedyOf(err)
		assert.Contains(t, message, c.says)
		assert.NotRegexp(t, `[^.]secret`, message)
	}
}
