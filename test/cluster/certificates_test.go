package cluster

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// certificates is a folder of what OpenSSL and Java's keytool make for an authority, a broker and a client.
type certificates struct{ dir string }

const storePassword = "store-secret"

func newCertificates(t *testing.T) *certificates {
	harness.Need(t, "openssl", "keytool")
	c := &certificates{dir: t.TempDir()}
	script := exec.CommandContext(t.Context(), "bash", "-ec", `
		new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=$1 -keyout $1.key -out $1.crt "${@:2}"; }
		keytool() { command keytool -J-XX:TieredStopAtLevel=1 -noprompt "$@"; }
		new ca; new stranger; cp ca.crt ca.pem
		leaf=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)
		new broker "${leaf[@]}" -addext subjectAltName=IP:127.0.0.1
		new client "${leaf[@]}"
		cat broker.key broker.crt > broker.pem
		new localhost "${leaf[@]}" -addext subjectAltName=IP:127.0.0.1; cat localhost.key localhost.crt > localhost.pem
		new odd -pkeyopt ec_paramgen_curve:brainpoolP256r1; new negative -set_serial -5; cat odd.crt negative.crt ca.crt > odd.pem
		openssl pkcs12 -export -nomac -certpbe aes-256-cbc -inkey client.key -in client.crt -out nomac.p12 -passout pass:$0
		openssl pkcs8 -topk8 -in client.key -out client.pkcs8 -passout pass:$0
		openssl ec -aes256 -in client.key -out client.legacy -passout pass:$0
		openssl pkcs12 -export -inkey client.key -in client.crt -certfile ca.crt -out client.p12 -passout pass:$0
		keytool -importcert -file ca.crt -keystore trust.p12 -storetype PKCS12 -storepass $0
		keytool -importcert -file ca.crt -keystore trust.jks -storetype JKS -storepass $0
		cp trust.jks odd.jks; keytool -importcert -alias odd -file odd.crt -keystore odd.jks -storepass $0
		keytool -importkeystore -srckeystore client.p12 -srcstorepass $0 -destkeystore client.jks -deststoretype JKS -deststorepass $0
	`, storePassword)
	script.Dir = c.dir
	output, err := script.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return c
}

func (c *certificates) path(name string) string { return filepath.Join(c.dir, name) }
