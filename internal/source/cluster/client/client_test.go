package client

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

func TestAddresses(t *testing.T) {
	c, err := New("a, b:1;[::1]:2 [::1]/,", nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"a:9092", "b:1", "[::1]:2", "[::1]:9092"}, c.Seeds)

	c, err = New("", map[string]string{"bootstrap.servers": "INTERNAL://a:1, SSL://b:2/", "security.protocol": "SASL_SSL",
		"sasl.mechanism": "PLAIN", "sasl.username": "u", "sasl.password": "p"})
	require.NoError(t, err)
	assert.Equal(t, []string{"a:1", "b:2"}, c.Seeds)

	for _, bad := range []string{"", "a:1,2", "a 1", "SSL://a:1", "sasl_plaintext://a:1", "a:1?password=secret", ":1", "a:x", "a:0", "a:70000", "a:1/topic", "a/topic", "u:secret@a:1", "u:secret,x@a:1"} {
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

func TestWhatCannotWeakenSecurityLoads(t *testing.T) {
	for key, value := range map[string]string{
		"connections.max.idle.ms": "-1", "socket.connection.setup.timeout.ms": "-1", "bootstrap.servers": "a:1,,b:2 c:3,",
		"ssl.keymanager.algorithm": "SunX509", "ssl.enabled.protocols": "TLSv1.1", "ssl.cipher.suites": "HIGH:!aNULL",
		"ssl.endpoint.identification.algorithm": "LDAPS", "enable.ssl.certificate.verification": "t", "ssl.client.auth": "required",
		"security.inter.broker.protocol": "SSL", "sasl.kerberos.service.name": "kafka", "sasl.login.refresh.window.factor": "0.8",
	} {
		_, err := New("", map[string]string{"bootstrap.servers": "a", "security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN",
			"sasl.username": "u", "sasl.password": "p", key: value})
		assert.NoError(t, err, key)
	}
}

func TestJAAS(t *testing.T) {
	const module = "org.apache.kafka.common.security.plain.PlainLoginModule required "
	for options, password := range map[string]string{
		`username="u" password="a=b$c#d;";`:                   "a=b$c#d;",
		`username=u /* old=x */ password="/* // */"; // note`: "/* // */",
		`password = 'p "q"'  username = u ;`:                  `p "q"`,
		`username=u password="back\\slash\"\t"`:               "back\\slash\"\t",
	} {
		login, err := settings.ParseJAAS(module + options)
		require.NoError(t, err, options)
		assert.Equal(t, settings.JAAS{Module: "PlainLoginModule", Options: settings.Keys{"username": "u", "password": password}}, login)
	}
}

func TestRefusalsNameTheSettingAndNoSecret(t *testing.T) {
	jceks := filepath.Join(t.TempDir(), "store")
	require.NoError(t, os.WriteFile(jceks, []byte("\xce\xce\xce\xce"), 0o600))
	for _, c := range []struct{ key, value, says string }{
		{"security.protocol", "TLS", "security.protocol"},
		{"sasl.mechanism", "OAUTHBEARER", "needs a source of tokens"},
		{"sasl.mechanism", "AWS_MSK_IAM", "sasl.oauthbearer.token.command"},
		{"sasl.mechanism", "", "GSSAPI"},
		{"sasl.password", "", "needs a user and a password"},
		{"security.protocl", "SSL", "did you mean security.protocol"},
		{"ssl.truststore.pasword", "secret", "ssl.truststore.pasword"},
		{"ssl.engine.factory.class", "a.Factory", "Java code"},
		{"sasl.jaas.config", `a.PlainLoginModule required password="secret`, "malformed"},
		{"sasl.jaas.config", `secret`, "malformed"},
		{"ssl.key.pem", "secret", "ssl.key.pem"},
		{"ssl.key.location", "-----BEGIN PRIVATE KEY-----\nsecret\n-----END PRIVATE KEY-----", "ssl.key.location"},
		{"ssl.ca.location", "/no/such/file", "/no/such/file"},
		{"ssl.truststore.location", jceks, "keytool -importkeystore -srckeystore " + jceks},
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

func TestTheTokenEndpointsURL(t *testing.T) {
	for address, says := range map[string]string{
		"/run/token": "", "FILE:///run/token": "", "file://run/token": "three slashes",
		"login.example.com/token": "does not start with http", "https://app:1/secret@login": "%2F",
	} {
		_, err := New("a", map[string]string{"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER", tokenURL: address})
		if assert.Equal(t, says != "", err != nil, address) && err != nil {
			assert.Contains(t, fault.Explain(err), says)
		}
	}
}
