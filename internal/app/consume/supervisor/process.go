package supervisor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"topicfs/internal/base/ipc"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	flag = "--supervise"
	// killDelay is the time between SIGTERM and SIGKILL.
	killDelay = 2 * time.Second
)

// Serve is the supervisor's main, if args are those that a Supervisor gives its process.
func Serve(args []string) bool {
	if len(args) < 3 || args[1] != flag {
		return false
	}
	if err := serve(args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, "topicfs: cannot supervise the command:", err)
	}
	return true
}

// process is the supervisor as it sees itself.
type process struct {
	command  []string
	worker   int
	requests chan received // closed once the worker has gone
	exits    chan os.Signal
	stops    chan os.Signal
	locks    []*os.File

	// running is the command's process id until it is reaped, and status is how it has ended.
	running int
	status  syscall.WaitStatus
}

type received struct {
	request
	files []*os.File
}

func serve(command []string) error {
	// It mostly waits, and waking a second thread would cost more than all its work.
	runtime.GOMAXPROCS(1)
	socket, err := ipc.OpenLink(os.Stdin)
	if err != nil {
		return err
	}
	worker := link{socket}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	p := &process{
		command: command, worker: os.Getppid(),
		requests: make(chan received), exits: make(chan os.Signal, 1), stops: make(chan os.Signal, 1),
	}
	signal.Notify(p.exits, syscall.SIGCHLD)
	signal.Notify(p.stops, ipc.StopSignals()...)
	go p.forwardStops()
	go p.listen(worker)
	defer p.endDescendants()
	for r := range p.requests {
		if !r.Start {
			p.locks = append(p.locks, r.files...)
			continue
		}
		outcome := p.run(r, worker)
		outcome.Leftovers = p.reap()
		if !outcome.Leftovers {
			closeAll(p.locks)
			p.locks = nil
		}
		_ = worker.send(outcome) // if the worker has gone, its requests end too
	}
	return nil
}

func (p *process) listen(worker link) {
	defer close(p.requests)
	for {
		var r received
		var err error
		if r.files, err = worker.receive(&r.request); err != nil {
			return
		}
		p.requests <- r
	}
}

// forwardStops lets a job stop its worker with kill $PPID.
func (p *process) forwardStops() {
	for stop := range p.stops {
		if number, ok := stop.(syscall.Signal); ok && os.Getppid() == p.worker {
			_ = syscall.Kill(p.worker, number) // it may just have gone
		}
	}
}

func (p *process) run(r received, worker link) report {
	if err := p.start(r); err != nil {
		return report{StartError: err.Error()}
	}
	_ = worker.send(report{PID: p.running}) // if the worker has gone, its requests end too
	var timeout <-chan time.Time
	if r.Timeout > 0 {
		timeout = time.After(r.Timeout)
	}
	for p.running != 0 {
		select {
		case <-p.exits:
			p.reap()
		case <-timeout:
			p.endDescendants()
			return report{Outcome: Outcome{Status: p.status, TimedOut: true}}
		case _, alive := <-p.requests:
			if alive {
				// Only the command is told, so that one which handles the signal can let its children finish.
				_ = syscall.Kill(p.running, syscall.SIGTERM)
			} else {
				p.endDescendants()
			}
		}
	}
	return report{Outcome: Outcome{Status: p.status}}
}

func (p *process) start(r received) error {
	defer closeAll(r.files)
	if len(r.files) == 0 {
		return errors.New("the job has no standard input")
	}
	// In the worker's process group, the command can use the terminal and gets its Ctrl-C.
	group, err := syscall.Getpgid(p.worker)
	if err != nil {
		return err
	}
	cmd := exec.Command(p.command[0], p.command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = r.files[0], os.Stdout, os.Stderr
	if len(r.files) > 1 {
		cmd.Stdout = r.files[1]
	}
	cmd.Env = os.Environ()
	for _, variable := range r.Env {
		cmd.Env = append(cmd.Env, string(variable))
	}
	// The parent-death signal goes by the thread. Go ends one only with a goroutine that is locked to it, and none here is.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true, Pgid: group}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.running = cmd.Process.Pid
	return cmd.Process.Release() // reap waits for it
}

// reap collects the children that have ended, and reports whether any are left.
func (p *process) reap() bool {
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil); {
		case errors.Is(err, syscall.EINTR):
		case err != nil || pid == 0:
			return err == nil
		case pid == p.running:
			p.running, p.status = 0, status
		}
	}
}

// endDescendants returns once there are none. It waits for any that it may not signal, as under sudo.
func (p *process) endDescendants() {
	if !p.reap() {
		return
	}
	signalDescendants(syscall.SIGTERM)
	for kill := time.After(killDelay); p.reap(); {
		select {
		case <-p.exits:
		case <-kill:
			signalDescendants(syscall.SIGKILL)
			kill = time.After(killDelay / 10) // for those that were forked meanwhile
		}
	}
}

// signalDescendants passes over the processes that end while it looks.
func signalDescendants(number syscall.Signal) {
	all, _ := procfs.AllProcs()
	children := map[int][]int{}
	for _, proc := range all {
		if stat, err := proc.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], stat.PID)
		}
	}
	// Parents come first, so that a shell does not start its next command when its child ends.
	for queue := children[os.Getpid()]; len(queue) > 0; queue = append(queue[1:], children[queue[0]]...) {
		_ = syscall.Kill(queue[0], number)
	}
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close() // we wrote nothing to it
	}
}
