package cluster

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"topicfs/test/internal/harness"
)

const (
	scramOverTLS = "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\nssl.ca.location=@ca.pem\n"
	mutualTLS    = "security.protocol=ssl\nssl.ca.location=@ca.pem\n"
	clientPair   = "ssl.certificate.location=@client.crt\nssl.key.location=@client.key\n"
)

// properties writes a client's file, in which @ stands for the folder of certificates.
func (s *session) properties(text string) string {
	text = strings.ReplaceAll(text, "@", s.certificates.dir+"/")
	s.WriteFile("client.properties", text)
	return text
}

func (s *session) assertNoSecrets(text string) {
	s.t.Helper()
	key := strings.Split(s.ReadFile(s.certificates.path("client.key")), "\n")[2]
	for _, secret := range []string{"-secret", password, key} {
		assert.NotContains(s.t, text, secret)
	}
}

func testLogins(t *testing.T, s *session) {
	secure, mutual := "kafka://"+s.Listener(t, "SECURE"), "kafka://"+s.Listener(t, "MUTUAL")
	named := "kafka://" + s.Listener(t, "NAMED")
	inline := func(name, lineEnd string) string {
		return strings.ReplaceAll(strings.TrimSpace(s.ReadFile(s.certificates.path(name))), "\n", lineEnd) + "\n"
	}
	s.mountTopic()
	s.Sh(`echo hello >> $T/append`)
	for name, c := range map[string]struct{ source, file string }{
		"Java, SCRAM and a truststore": {secure, "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-256\n" +
			"sasl.jaas.config=" + scramLogin + " \\\n  username=\"app\" \\\n  password=\"app-secret\";\n" +
			"ssl.truststore.location=@trust.p12\nssl.truststore.password=" + storePassword + "\nssl.truststore.type=PKCS12\n"},
		"librdkafka and SCRAM": {secure, scramOverTLS + "sasl.username=app\nsasl.password=app-secret\n"},
		"PLAIN, with a literal password": {secure,
			"security.protocol=sasl_ssl\nsasl.mechanisms=PLAIN\nssl.ca.location=@ca.pem\nsasl.username=app\nsasl.password=" + password + "\n"},
		"PEM files":        {mutual, mutualTLS + clientPair},
		"an encrypted key": {mutual, mutualTLS + "ssl.certificate.location=@client.crt\nssl.key.location=@client.pkcs8\nssl.key.password=" + storePassword + "\n"},
		"an old encrypted key": {mutual,
			mutualTLS + "ssl.certificate.location=@client.crt\nssl.key.location=@client.legacy\nssl.key.password=" + storePassword + "\n"},
		"PKCS#12": {mutual, mutualTLS + "ssl.keystore.location=@client.p12\nssl.keystore.password=" + storePassword + "\n"},
		"JKS": {mutual, "security.protocol=SSL\nssl.truststore.location=@trust.jks\n" +
			"ssl.keystore.location=@client.jks\nssl.keystore.password=" + storePassword + "\n"},
		"Java's inline PEM": {mutual, "security.protocol=SSL\nssl.keystore.type=PEM\nssl.truststore.certificates=" + inline("ca.pem", " \\\n") +
			"ssl.keystore.key=" + inline("client.key", " \\\n") + "ssl.keystore.certificate.chain=" + inline("client.crt", " \\\n")},
		"librdkafka's inline PEM": {mutual, "security.protocol=SSL\nssl.ca.pem=" + inline("ca.pem", `\n`) +
			"ssl.key.pem=" + inline("client.key", `\n`) + "ssl.certificate.pem=" + inline("client.crt", `\n`)},
		"a common name":        {strings.Replace(named, "127.0.0.1", "localhost", 1), mutualTLS},
		"no check of the name": {strings.Replace(mutual, "127.0.0.1", "localhost", 1), mutualTLS + clientPair + "ssl.endpoint.identification.algorithm=\n"},
	} {
		text := s.properties(c.file)
		result := s.Try(`topicfs cat -F client.properties "$1" $N/log`, c.source)
		assert.Equal(t, harness.Result{Stdout: "hello\n"}, result, name)
		if !strings.Contains(text, "\\\n") {
			overrides := strings.Split("-X\n"+strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n-X\n"), "\n")
			assert.Equal(t, result, s.Try(`topicfs cat "$@" $N/log`, append(overrides, c.source)...), "%s, with -X", name)
		}
	}

	for _, store := range []string{"odd.pem", "odd.jks"} {
		s.properties("security.protocol=SSL\nssl.keymanager.algorithm=SunX509\nconnections.max.idle.ms=-1\nssl.cipher.suites=HIGH:!aNULL\n" +
			"ssl.truststore.location=@" + store + "\nssl.truststore.password=" + storePassword)
		result := s.Try(`topicfs cat -F client.properties "$1" $N/log`, named)
		assert.Equal(t, "hello\n", result.Stdout, result.Stderr)
		assert.Contains(t, result.Stderr, "1 of its certificates cannot be read")
	}
	assert.Equal(t, "hello\n", s.Sh(`topicfs cat -F "$1" kafka://$B $N/log`, s.DataDir(1)+"/../server.properties"), "the broker's own file")

	s.properties(scramOverTLS + "sasl.jaas.config=" + scramLogin + " username='app' password='app-secret';\nlinger.ms=5\n" +
		"ssl.key.pem=" + inline("client.key", `\n`) + "ssl.certificate.location=@client.crt\n")
	m := s.Mount(secure, "secure", "-F", "client.properties", "--cache-dir", "cache")
	s.expect("hello\nagain\n", `echo again >> secure/$N/append; head -n2 secure/$N/log.follow`)
	assert.Contains(t, m.Log(), "linger.ms")
	s.assertNoSecrets(m.Log() + s.Sh(`find secure/.topicfs -type f -exec cat {} +; cat secure/$N/config /proc/mounts`))
}

func testRefusedLogins(t *testing.T, s *session) {
	secure, mutual := "kafka://"+s.Listener(t, "SECURE"), "kafka://"+s.Listener(t, "MUTUAL")
	stranger := "security.protocol=SSL\nssl.ca.location=@stranger.crt\n" + clientPair
	for _, c := range []struct{ source, file, says string }{
		{secure, scramOverTLS + "sasl.username=app\nsasl.password=wrong-secret\n", "SASL_AUTHENTICATION_FAILED"},
		{secure, "", "security.protocol"},
		{s.Source(), mutualTLS, "security.protocol"},
		{mutual, mutualTLS, "certificate"},
		{mutual, stranger, "unknown authority"},
		{mutual, stranger + "ssl.endpoint.identification.algorithm=none\n", "unknown authority"},
		{strings.Replace(mutual, "127.0.0.1", "localhost", 1), mutualTLS + clientPair, "localhost"},
		{mutual, mutualTLS + "ssl.keystore.location=@client.p12\nssl.keystore.password=wrong-secret\n", "ssl.keystore.password"},
		{mutual, mutualTLS + "ssl.keystore.location=@client.jks\nssl.keystore.password=wrong-secret\n", "ssl.keystore.password"},
		{mutual, mutualTLS + "ssl.key.location=@client.pkcs8\nssl.key.password=wrong-secret\n", "ssl.key.password"},
		{mutual, mutualTLS + "ssl.key.location=@client.key\nssl.certificate.location=@stranger.crt\n", "belongs to the private key"},
		{mutual, mutualTLS + clientPair + "ssl.crl.location=@ca.pem\n", "no revocation list"},
		{mutual, mutualTLS + "ssl.keystore.location=@nomac.p12\nssl.keystore.password=" + storePassword + "\n", "convert it: openssl pkcs12"},
		{"kafka://app:app-secret@" + s.Address, "", "takes no user or password"},
	} {
		s.properties(c.file)
		result := s.Try(`topicfs ls -F client.properties "$1"`, c.source)
		assert.Equal(t, 1, result.Code, c.file)
		assert.Contains(t, result.Stderr, c.says, c.file)
		s.assertNoSecrets(result.Stderr)
	}
}

// The guest may read and write one topic, and may not see its settings or its size.
func testACLs(t *testing.T, s *session) {
	s.mount("admin", "-X", "num.partitions=1", "-X", "max.message.bytes=4096")
	s.Sh(`mkdir admin/$N admin/$N-readable admin/$N-hidden`)
	for topic, operations := range map[string][]kadm.ACLOperation{s.topic: {kadm.OpRead, kadm.OpWrite}, s.topic + "-readable": {kadm.OpRead}} {
		created, err := s.admin.CreateACLs(s.ctx,
			kadm.NewACLs().Allow("User:guest").AllowHosts("*").Topics(topic).Operations(operations...).ResourcePatternType(kadm.ACLPatternLiteral))
		require.NoError(t, err)
		require.NoError(t, created[0].Err)
	}
	s.properties(scramOverTLS + "sasl.username=guest\nsasl.password=guest-secret\n")
	s.Mount("kafka://"+s.Listener(t, "SECURE"), "mnt", "-F", "client.properties", "--cache-dir", "cache", "--cache-bytes", "1MiB")
	s.eventually(s.topic+"\n"+s.topic+"-readable\n", `ls mnt`)

	s.expect("20000\n", `seq 20000 >> $T/append; cmp <(seq 20000) $T/log; tail -n1 $T/log`)
	s.Sh(records + `records 1 10000 >> $T/append; cmp <(seq 20000; records 1 10000) <(cat $T/log); cat $T/status`)
	s.refused(`printf '%5000s\n' x >> $T/append`, "Message too long", "MESSAGE_TOO_LARGE")
	// Only the broker knows the limit here, and a logger that keeps its buffer gets past the line all the same.
	s.expect("11\n12\n", `python3 - $T/append 2> /dev/null <<'END'
import logging, sys
logging.basicConfig(filename=sys.argv[1], format="%(message)s")
for text in ["x" * 5000 + "\n0", *range(1, 13)]:
    logging.error(text)
END
tail -n 2 $T/0/offset/-2`)
	for _, script := range []string{
		`echo x >> $T-readable/append`, `cat $T-hidden/log`, `mkdir $T-new`, `mkdir $T/1`, `mkdir $T/groups/g`,
		`cat $T/config`, `echo retention.ms=1 > $T/config`,
	} {
		s.refused(script, "Permission denied", "AUTHORIZATION_FAILED")
	}
}
