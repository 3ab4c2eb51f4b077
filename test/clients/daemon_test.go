package clients

import (
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/test/internal/harness"
)

func TestUnsafeOrSenselessListenersDoNotStart(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	// In a namespace without a network, so that a guard which fails opens no port to others.
	harness.Need(t, "unshare")
	if result := box.Try("unshare --map-root-user --net true"); result.Code != 0 {
		harness.Missing(t, "network namespaces: %s", strings.TrimSpace(result.Stderr))
	}
	box.Sh(`echo junk > junk.pem; touch empty.pem`)
	for line, want := range map[string]string{
		"serve data":                                   "--listen is missing",
		"serve data --listen 0.0.0.0:9092":             "--no-auth to let anyone do anything",
		"mount data mnt --listen [::]:9092":            "--no-auth to let anyone do anything",
		"serve data --listen kafka":                    "write PORT or HOST:PORT",
		"serve data --listen 0 --advertise 0.0.0.0:1":  "no client can connect",
		"mount data mnt --no-auth":                     "--no-auth needs --listen",
		"mount data mnt --listen 0 --read-only":        "writable data folder",
		"serve kafka://127.0.0.1:1 --listen 0":         "writable data folder",
		"serve data --listen 0 --tls-client-ca ca.pem": "both --tls-cert and --tls-key",

		"serve data --listen SASL_SSL://0":                                            "both --tls-cert and --tls-key",
		"serve data --listen INTERNAL://0":                                            "listeners have no names",
		"serve data --listen PLAINTEXT://1,SSL://2":                                   "give each address by itself",
		"serve data --listen SASL_PLAINTEXT://0 --listen 0.0.0.0:9092":                "other machines can reach 0.0.0.0:9092",
		"serve data --listen SASL_PLAINTEXT://0 --no-auth":                            "--no-auth is ruled out",
		"serve data --listen 0 --advertise a:1 --advertise b:1":                       "2 of --advertise and 1 of --listen",
		"serve data --listen 1 --listen 2 --advertise SASL_SSL://b:1":                 "give them in the same order",
		"serve data --listen PLAINTEXT://0 --tls-cert a --tls-key a":                  "needs a listener with SSL or SASL_SSL",
		"serve data --listen SASL_SSL://0 --tls-cert a --tls-key a --tls-client-ca a": "needs a listener with SSL,",

		"serve data --listen 0.0.0.0:9092 --tls-cert junk.pem --tls-key junk.pem":                             "--no-auth to let anyone",
		"serve data --listen 0 --tls-cert junk.pem --tls-key junk.pem":                                        "give PEM files",
		"serve data --listen 0.0.0.0:9092 --tls-cert empty.pem --tls-key empty.pem --tls-client-ca empty.pem": "give PEM files",
	} {
		result := box.Try(`exec unshare --map-root-user --net topicfs "$@"`, strings.Fields(line)...)
		assert.NotZero(t, result.Code, line)
		assert.Contains(t, result.Stderr, want, line)
		assert.NoDirExists(t, box.Path("data"), line)
	}
}

func TestOtherUsersNeedAllowOtherAndThenTheModes(t *testing.T) {
	t.Parallel()
	harness.Need(t, "root", "kcat", "setpriv")
	const nobody = `setpriv --reuid 65534 --regid 65534 --clear-groups kcat -b $BROKER -X message.timeout.ms=60000`
	closed := mount(t)
	assert.NotZero(t, closed.Try(nobody+` -L -m 1`).Code)
	harness.Eventually(t, "the refusal", func() bool {
		closed.Try(nobody + ` -L -m 1`)
		return strings.Contains(closed.ReadFile("mnt/.topicfs/errors"), "user 65534 is not let in")
	})

	open := mount(t, "--allow-other")
	open.Sh(`mkdir mnt/t; echo one >> mnt/t/append`)
	assert.Equal(t, "one\n", open.Sh(nobody+` -C -t t -e -q`))
	assert.Contains(t, open.Try(`echo two | `+nobody+` -P -t t`).Stderr, "authorization failed")
	assert.Contains(t, open.Try(`echo two | `+nobody+` -P -t new`).Stderr, "authorization failed")
	assert.Equal(t, "one\ntwo\n", open.Sh(`chmod 777 mnt/t; echo two | `+nobody+` -P -t t; cat mnt/t/log`))
	assert.Contains(t, open.Try(`chmod 700 mnt/t; `+nobody+` -C -t t -e`).Stderr, "authorization failed")

	anyone := mount(t, "--no-auth")
	assert.Equal(t, "0\n", anyone.Sh(`echo one | `+nobody+` -P -t t; stat -c %u mnt/t`))
}

func TestACertificateNamesTheUser(t *testing.T) {
	t.Parallel()
	harness.Need(t, "root", "kcat", "openssl")
	keys := harness.New(t)
	keys.MakeCertificates(map[string]string{"root": "/CN=root", "nobody": "/CN=nobody", "app": "/O=Team/CN=no-such-user"})
	keys.Sh(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=root -keyout forged.key -out forged.crt`)
	b := mount(t, "--allow-other", "--tls-cert", keys.Path("server.crt"), "--tls-key", keys.Path("server.key"), "--tls-client-ca", keys.Path("ca.crt"))
	as := func(user string) string {
		return "kcat -b $BROKER -X security.protocol=ssl -X ssl.ca.location=" + keys.Path("ca.crt") +
			" -X ssl.certificate.location=" + keys.Path(user+".crt") + " -X ssl.key.location=" + keys.Path(user+".key")
	}
	b.Sh(`seq 50000 | ` + as("root") + ` -P -t t; ` + as("nobody") + ` -C -t t -e -q | cmp - <(seq 50000)`)
	assert.Contains(t, b.Try(`echo x | `+as("nobody")+` -P -t t`).Stderr, "authorization failed")
	assert.Contains(t, b.Try(as("app")+` -C -t t -e`).Stderr, "authorization failed")
	assert.Equal(t, "1\n", b.Sh(`echo 'allow "CN=no-such-user,O=Team" read topic t' >> mnt/.topicfs/acls; `+as("app")+` -C -t t -c 1 -q`))
	for client, cause := range map[string]string{
		as("forged"): "certificate", "kcat -b $BROKER": "does not look like a TLS handshake",
	} {
		before := strings.Count(b.mount.Log(), cause)
		harness.Eventually(t, cause, func() bool {
			require.NotZero(t, b.Try(client+` -L -m 1`).Code, client)
			return strings.Count(b.mount.Log(), cause) > before
		})
	}

	// A reload reads the files again, and a server that follows a crash has no need to.
	keys.Sh(`rm server.key`)
	assert.Contains(t, b.Try(`topicfs reload mnt`).Stderr, "server.key: no such file")
	b.mount.Crash()
	b.Sh(`echo more | ` + as("root") + ` -P -t t`)
}

func TestServeReloadsWithoutRefusingCleansAndStops(t *testing.T) {
	t.Parallel()
	b := serve(t, "-X", "log.retention.check.interval.ms=10", "-X", "retention.ms=1", "-X", "segment.ms=1")
	for range 3 {
		before, reload := b.servers(), b.Start(`topicfs reload pid`)
		for tries := 0; reload.Running() && tries < 1000; tries++ {
			connection, err := net.Dial("tcp", b.address)
			require.NoError(t, err)
			connection.Close()
		}
		require.Zero(t, reload.Wait().Code, reload.Stderr())
		assert.NotEqual(t, before, b.servers())
	}
	require.NoError(t, b.client(kgo.AllowAutoTopicCreation()).ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte("old")}).FirstErr())
	harness.Eventually(t, "retention", func() bool { return b.Try(`topicfs cat data t/log`) == harness.Result{} })

	require.NoError(t, syscall.Kill(b.served.PID(), syscall.SIGTERM))
	assert.Zero(t, b.served.Wait().Code)
	b.Sh(`test ! -e pid; topicfs check data`)
}
