package harness

import (
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A Result is how a command ended. Code is 128 plus the signal if one killed it, as in a shell.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// A Process is a command that runs in the background, in a process group of its own.
type Process struct {
	box            *Box
	name           string
	cmd            *exec.Cmd
	stdout, stderr string // files rather than pipes, which a daemonized child would hold open
	done           chan struct{}
	code           int
}

// Sh runs a bash script under `set -e -o pipefail` and returns its standard output. The arguments
// become $1, $2 and so on. The test fails unless the script exits 0.
func (b *Box) Sh(script string, args ...string) string {
	b.t.Helper()
	result := b.Try("set -e -o pipefail; "+script, args...)
	if result.Code != 0 {
		b.t.Fatalf("%s\nexit status %d\nstdout: %s\nstderr: %s", script, result.Code, lastPart(result.Stdout), lastPart(result.Stderr))
	}
	return result.Stdout
}

// Try runs a bash script that may fail.
func (b *Box) Try(script string, args ...string) Result {
	b.t.Helper()
	return b.Start(script, args...).Wait()
}

// Start starts a bash script in the background.
func (b *Box) Start(script string, args ...string) *Process {
	b.t.Helper()
	return b.start(script, exec.Command("bash", append([]string{"-c", script, "bash"}, args...)...))
}

// StartCmd starts cmd in the background. The box sets its folder, environment and output.
func (b *Box) StartCmd(cmd *exec.Cmd) *Process {
	b.t.Helper()
	return b.start(cmd.String(), cmd)
}

func (b *Box) start(name string, cmd *exec.Cmd) *Process {
	b.t.Helper()
	stdout, err := os.CreateTemp(b.private, "stdout")
	require.NoError(b.t, err)
	defer stdout.Close()
	stderr, err := os.CreateTemp(b.private, "stderr")
	require.NoError(b.t, err)
	defer stderr.Close()

	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = b.Dir, b.Env, stdout, stderr
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Pdeathsig = syscall.SIGTERM // for when go test is killed or times out
	require.NoError(b.t, cmd.Start())

	p := &Process{box: b, name: name, cmd: cmd, stdout: stdout.Name(), stderr: stderr.Name(), done: make(chan struct{})}
	go p.reap()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.processes = append(b.processes, p)
	return p
}

func (p *Process) reap() {
	defer close(p.done)
	_ = p.cmd.Wait() // ProcessState says it all.
	p.code = p.cmd.ProcessState.ExitCode()
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		p.code = 128 + int(status.Signal())
	}
}

// PID returns the id of the process and of its group.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.box.ReadFile(p.stdout) }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.box.ReadFile(p.stderr) }

var servedOn = regexp.MustCompile(`clients are served on (\S+)\n`)

// ListenAddress waits until topicfs has logged where it serves Kafka's clients, and returns that address.
func (p *Process) ListenAddress() string {
	p.box.t.Helper()
	return p.ListenAddresses(1)[0]
}

// ListenAddresses is ListenAddress for the first few listeners.
func (p *Process) ListenAddresses(count int) (addresses []string) {
	p.box.t.Helper()
	Eventually(p.box.t, "the listeners", func() bool {
		require.True(p.box.t, p.Running(), p.Stderr())
		return len(servedOn.FindAllString(p.Stderr(), count)) == count
	})
	for _, match := range servedOn.FindAllStringSubmatch(p.Stderr(), count) {
		addresses = append(addresses, match[1])
	}
	return addresses
}

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Signal signals the whole process group, as a terminal does, so that it reaches all of a pipeline.
func (p *Process) Signal(signal syscall.Signal) {
	_ = syscall.Kill(-p.PID(), signal) // The group may have ended.
}

// Wait waits for the process to end, and fails the test if that takes longer than the box's Timeout.
func (p *Process) Wait() Result {
	p.box.t.Helper()
	if !p.endsWithin(p.box.Timeout) {
		p.box.t.Fatalf("%s\nstill runs after %s\nstdout: %s\nstderr: %s", p.name, p.box.Timeout, lastPart(p.Stdout()), lastPart(p.Stderr()))
	}
	return Result{Stdout: p.Stdout(), Stderr: p.Stderr(), Code: p.code}
}

// Kill ends the process group with SIGKILL and waits for the process.
func (p *Process) Kill() Result {
	p.box.t.Helper()
	p.killGroup()
	return p.Wait()
}

// killGroup also reaches the children of a process that has ended. The kernel hands out no id that
// a group still bears, so a live process with this one's id shows that the group is long gone.
func (p *Process) killGroup() {
	if p.Running() || unix.Kill(p.PID(), 0) == unix.ESRCH {
		p.Signal(syscall.SIGKILL)
	}
}

func (p *Process) endsWithin(limit time.Duration) bool {
	select {
	case <-p.done:
		return true
	case <-time.After(limit):
		return false
	}
}

var goCrash = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE|goroutine \d+ \[running\])`)

func (p *Process) checkForCrash() {
	p.box.t.Helper()
	stderr := p.Stderr()
	if at := goCrash.FindStringIndex(stderr); at != nil {
		p.box.t.Errorf("%s crashed:\n%s", p.name, stderr[at[0]:])
	}
}

// lastPart keeps a failure message readable when the output is a whole log.
func lastPart(output string) string {
	const limit = 4096
	if len(output) <= limit {
		return output
	}
	return "…" + output[len(output)-limit:]
}
