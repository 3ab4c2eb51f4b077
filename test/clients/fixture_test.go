// Package clients runs Kafka's own clients, tools and test suites against the listener.
package clients

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

// broker is a daemon that listens on a free port of loopback.
type broker struct {
	*harness.Box
	t       testing.TB
	address string
	// One of these is nil.
	mount  *harness.Mount
	served *harness.Process
}

// mount serves the folder data, and mounts it on mnt.
func mount(t testing.TB, flags ...string) *broker {
	b := &broker{Box: harness.New(t), t: t}
	b.mount = b.Mount("data", "mnt", append(flags, "--listen", "0")...)
	b.setAddress(b.mount.ListenAddress())
	return b
}

// serve serves the folder data, with no mount.
func serve(t testing.TB, flags ...string) *broker {
	b := &broker{Box: harness.New(t), t: t}
	b.served = b.StartCmd(exec.Command(b.Binary(), append([]string{"serve", "data", "--listen", "0", "--pid-file", "pid"}, flags...)...))
	b.setAddress(b.served.ListenAddress())
	return b
}

// setAddress also gives the address to commands, as $BROKER.
func (b *broker) setAddress(address string) {
	b.address = address
	b.Env = append(b.Env, "BROKER="+b.address)
}

func (b *broker) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(b.address))...)
	require.NoError(b.t, err)
	b.t.Cleanup(client.Close)
	return client
}

// tool runs one of Kafka's, and returns the words that it has printed.
func (b *broker) tool(class, args string) string {
	b.t.Helper()
	result := kafka.Tool(b.t, "", class, append([]string{"--bootstrap-server", b.address}, strings.Fields(args)...)...)
	require.Zero(b.t, result.Code, "%s%s", result.Stdout, result.Stderr)
	return strings.Join(strings.Fields(result.Stdout), " ")
}

// installed returns the folder of something that scripts/clients.sh installs.
func installed(t testing.TB, name string) string {
	output, err := exec.Command(filepath.Join(harness.Root(), "scripts", "clients.sh"), "path", name).CombinedOutput()
	if err != nil {
		harness.Missing(t, "%s: %s", name, strings.TrimSpace(string(output)))
	}
	return strings.TrimSpace(string(output))
}

func testdata(name string) string {
	return filepath.Join(harness.Root(), "test", "clients", "testdata", name)
}

// inOwnNetwork runs a script beside a daemon on 127.0.0.1:9092, in a network namespace of their own.
// Others' suites dial fixed ports, which may be anyone's on this machine.
func inOwnNetwork(t *testing.T, box *harness.Box, script string, args ...string) harness.Result {
	harness.Need(t, "unshare", "busybox")
	if result := box.Try("unshare --map-root-user --net true"); result.Code != 0 {
		harness.Missing(t, "network namespaces: %s", strings.TrimSpace(result.Stderr))
	}
	return box.StartCmd(exec.Command("unshare", append([]string{"--map-root-user", "--net", "bash", "-ec", `
		busybox ip link set lo up
		topicfs serve --daemon --listen 9092 --log-file log --pid-file pid -X num.partitions=${PARTITIONS:-1} data
	` + script, "bash"}, args...)...)).Wait()
}
