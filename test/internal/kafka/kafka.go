// Package kafka gives tests real Apache Kafka brokers and tools, through scripts/kafka.sh.
package kafka

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// Options say what cluster to start. The zero value is one broker with a plain listener.
type Options struct {
	Version    string // such as "2.8"; empty for the newest
	Tiered     bool   // tiered storage, which needs Version "3.7"
	Brokers    int
	Listeners  []string // further listeners, as NAME:PROTOCOL
	SCRAMUsers []string // as USER:PASSWORD
	Properties []string // broker properties, as KEY=VALUE
}

// A Cluster is a set of brokers on loopback, numbered from 1. Its methods take the test that
// they may fail, since subtests share a cluster.
type Cluster struct {
	// Address is HOST:PORT[,HOST:PORT…] of the plain listeners.
	Address string

	dir string
}

// Start starts a cluster that lasts until the end of the test. That takes seconds, so share it.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	harness.Need(t, "kafka")
	c := &Cluster{dir: t.TempDir()}
	args := []string{"start", c.dir, "--brokers", strconv.Itoa(max(options.Brokers, 1))}
	if options.Version != "" {
		if fetched := run(t, "", []string{"--version", options.Version, "fetch"}); fetched.Code != 0 {
			harness.Missing(t, "Kafka %s: %s", options.Version, strings.TrimSpace(fetched.Stderr))
		}
		args = append([]string{"--version", options.Version}, args...)
	}
	if options.Tiered {
		args = append(args, "--tiered")
	}
	for _, listener := range options.Listeners {
		args = append(args, "--listener", listener)
	}
	for _, user := range options.SCRAMUsers {
		args = append(args, "--scram", user)
	}
	t.Cleanup(func() { c.Kill(t) })
	c.Address = strings.TrimSpace(mustRun(t, append(args, options.Properties...)...))
	return c
}

// Source returns the cluster as a source for topicfs.
func (c *Cluster) Source() string { return "kafka://" + c.Address }

// Listener returns the address of one of Options.Listeners.
func (c *Cluster) Listener(t testing.TB, name string) string {
	t.Helper()
	return strings.TrimSpace(mustRun(t, "address", c.dir, name))
}

// DataDir returns a broker's data folder.
func (c *Cluster) DataDir(broker int) string { return c.file(broker, "data") }

// LogFile returns the file that holds what a broker has logged since its last start.
func (c *Cluster) LogFile(broker int) string { return c.file(broker, "log") }

func (c *Cluster) file(broker int, name string) string {
	return filepath.Join(c.dir, strconv.Itoa(broker), name)
}

// Stop shuts the given brokers, or all, down cleanly.
func (c *Cluster) Stop(t testing.TB, brokers ...int) {
	t.Helper()
	c.control(t, "stop", brokers)
}

// Kill kills the given brokers, or all, with SIGKILL.
func (c *Cluster) Kill(t testing.TB, brokers ...int) {
	t.Helper()
	c.control(t, "kill", brokers)
}

// Restart starts the given brokers, or all, again on their data and ports.
func (c *Cluster) Restart(t testing.TB, brokers ...int) {
	t.Helper()
	c.control(t, "restart", brokers)
}

func (c *Cluster) control(t testing.TB, command string, brokers []int) {
	t.Helper()
	args := []string{command, c.dir}
	for _, broker := range brokers {
		args = append(args, strconv.Itoa(broker))
	}
	mustRun(t, args...)
}

// Tool runs one of Kafka's tools, such as "DumpLogSegments", with stdin as its input. Tools complain
// on either stream and often exit 0 all the same, so the whole result is the caller's to check.
func Tool(t testing.TB, stdin, class string, args ...string) harness.Result {
	t.Helper()
	harness.Need(t, "kafka")
	return run(t, stdin, append([]string{"tool", class}, args...))
}

// Classpath returns the class path for a Java program that uses Kafka's clients.
func Classpath(t testing.TB) string {
	t.Helper()
	harness.Need(t, "kafka")
	return strings.TrimSpace(mustRun(t, "classpath"))
}

func mustRun(t testing.TB, args ...string) string {
	t.Helper()
	result := run(t, "", args)
	require.Zero(t, result.Code, "kafka.sh %s:\n%s", strings.Join(args, " "), result.Stderr)
	return result.Stdout
}

func run(t testing.TB, stdin string, args []string) harness.Result {
	t.Helper()
	// Not t.Context, which has ended by the time of the cleanups.
	ctx, cancel := context.WithTimeout(context.Background(), 2*harness.Patience)
	defer cancel()

	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, filepath.Join(harness.Root(), "scripts", "kafka.sh"), args...)
	cmd.Env = append(os.Environ(), "KAFKA_OWNER_PID="+strconv.Itoa(os.Getpid()))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		t.Fatalf("kafka.sh %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return harness.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}
