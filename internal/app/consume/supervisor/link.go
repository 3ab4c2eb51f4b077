package supervisor

import (
	"encoding/json"
	"os"
	"slices"
	"time"

	"topicfs/internal/base/bufpool"
	"topicfs/internal/base/ipc"
)

// request is a message from the worker. One that sets nothing only carries locks for the next run.
type request struct {
	// Start carries the job's standard input, and its standard output if it has one.
	Start   bool
	Env     [][]byte // which JSON, unlike strings, passes on unchanged
	Timeout time.Duration
	// Terminate asks for SIGTERM to the command.
	Terminate bool
}

// report answers a Start: first with the PID alone, unless the command cannot be started, and then with its end.
type report struct {
	PID int
	Outcome
	StartError string
	// Leftovers says that descendants still run, for whom the locks stay held.
	Leftovers bool
}

type message interface{ isMessage() }

func (request) isMessage() {}
func (report) isMessage()  {}

// maxMessageBytes has room for the longest Job.Env.
const maxMessageBytes = 128 << 10

// link is one end of the socket between a worker and its supervisor.
type link struct{ ipc.Link }

func (l link) sendJob(job Job) error {
	for locks := range slices.Chunk(job.Locks, ipc.MaxDescriptors) {
		if err := l.send(request{}, locks...); err != nil {
			return err
		}
	}
	files := []*os.File{job.Stdin}
	if job.Stdout != nil {
		files = append(files, job.Stdout)
	}
	start := request{Start: true, Timeout: job.Timeout}
	for _, variable := range job.Env {
		start.Env = append(start.Env, []byte(variable))
	}
	return l.send(start, files...)
}

func (l link) send(m message, files ...*os.File) error {
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	descriptors := make([]int, len(files))
	for i, file := range files {
		descriptors[i] = int(file.Fd())
	}
	return l.Send(data, descriptors...)
}

func (l link) receive(into message) (files []*os.File, err error) {
	buffer := bufpool.Get(maxMessageBytes)
	defer bufpool.Put(buffer)
	data, descriptors, err := l.Receive(*buffer)
	if err != nil {
		return nil, err
	}
	for _, descriptor := range descriptors {
		files = append(files, os.NewFile(uintptr(descriptor), "passed"))
	}
	return files, json.Unmarshal(data, into)
}
