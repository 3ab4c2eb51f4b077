package archive

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

const accessKey, secretKey = "topicfs-test", "a-secret-for-tests"

// place is a prefix in the one bucket that each server has.
const place = "s3://bucket/some/prefix"

// server is an S3 server on loopback, in a box of its own.
type server struct {
	box     *harness.Box
	address string
	command func() *exec.Cmd
	process *harness.Process
}

func startServer(t *testing.T, command func(address string) *exec.Cmd) *server {
	t.Helper()
	harness.Long(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s := &server{box: harness.New(t), address: listener.Addr().String()}
	require.NoError(t, listener.Close())
	require.NoError(t, os.MkdirAll(s.box.Path("objects", "bucket"), 0o755))
	s.box.Env = append(s.box.Env, "HOME="+s.box.Dir,
		"MINIO_ROOT_USER="+accessKey, "MINIO_ROOT_PASSWORD="+secretKey, "MINIO_UPDATE=off", "MINIO_BROWSER=off")
	s.command = func() *exec.Cmd { return command(s.address) }
	s.start(t)
	return s
}

func (s *server) start(t *testing.T) {
	t.Helper()
	s.process = s.box.StartCmd(s.command())
	harness.Eventually(t, "the S3 server to start", func() bool {
		require.True(t, s.process.Running(), s.process.Stderr())
		response, err := (&http.Client{Timeout: time.Second}).Get("http://" + s.address + "/bucket")
		return err == nil && response.Body.Close() == nil && response.StatusCode != http.StatusServiceUnavailable
	})
}

func startMinIO(t *testing.T) *server {
	program := harness.Tool(t, "minio")
	return startServer(t, func(address string) *exec.Cmd {
		return exec.Command(program, "server", "--quiet", "--address", address, "objects")
	})
}

// startRclone starts a server that ignores conditions.
func startRclone(t *testing.T) *server {
	program := harness.Tool(t, "rclone")
	return startServer(t, func(address string) *exec.Cmd {
		return exec.Command(program, "serve", "s3", "--auth-key", accessKey+","+secretKey, "--addr", address, "objects")
	})
}

func variablesFor(address string) []string {
	return []string{"AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey, "AWS_ENDPOINT_URL=http://" + address}
}

// boxFor returns a box whose commands reach a server at an address, and have the archive's in $archive.
func boxFor(t *testing.T, address string) *harness.Box {
	harness.Need(t, "fuse")
	box := harness.New(t)
	box.Env = append(append(box.Env, variablesFor(address)...), "archive="+place)
	return box
}

// awaitState waits for a line of a mount's .topicfs/archive.
func awaitState(t *testing.T, box *harness.Box, mount, state string) {
	t.Helper()
	harness.Eventually(t, "the archive to be "+state, func() bool {
		return box.Try(fmt.Sprintf("grep -qx state=%s %s/.topicfs/archive", state, mount)).Code == 0
	})
}
