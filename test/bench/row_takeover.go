package main

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/test/bench/report"
)

func takeoverRow(l *lab) error {
	f, err := l.bigLog()
	if err != nil {
		return err
	}
	m := f.mount
	if err := m.start(); err != nil {
		return err
	}
	defer func() { warn(m.stop()) }()
	// A topic of its own, since the other rows count on the large one's records.
	topic, err := m.createTopic(spec{})
	if err != nil {
		return err
	}
	defer func() { warn(topic.remove()) }()
	const maxPauseMs, maxKeeperMiB = 100, 5
	for _, way := range []struct {
		title   string
		replace func() error
	}{
		{"a reload", func() error { return l.command(nil, l.topicfs, "reload", m.dir) }},
		{"a crash of the server", m.crash},
	} {
		pauses := l.bounded("A writer's longest pause in "+way.title+", with 10 GiB", report.Milliseconds, maxPauseMs)
		pauses.Note = "It writes a line each millisecond, while the large log is open."
		for range 3 * l.rounds {
			pause, err := longestPause(topic.appendTo, f.topic.readFrom, way.replace)
			if err != nil {
				return err
			}
			pauses.Add(topicfs, micros(pause)/1000)
		}
	}
	held, err := memoryMiB([]int{m.pid()}, anonymousMemory)
	l.bounded("The keeper's own memory after those", report.MiB, maxKeeperMiB).Add(topicfs, held)
	return err
}

func longestPause(appendTo, keepOpen string, during func() error) (longest time.Duration, err error) {
	reader, err := os.Open(keepOpen)
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	writer, err := os.OpenFile(appendTo, os.O_WRONLY, 0)
	if err != nil {
		return 0, err
	}
	defer writer.Close()
	done := make(chan error, 1)
	time.AfterFunc(100*time.Millisecond, func() { done <- during() })
	for ; len(done) == 0 && err == nil; time.Sleep(time.Millisecond) {
		var took time.Duration
		took, err = timed(func() error {
			_, err := writer.WriteString("a line\n")
			return err
		})
		longest = max(longest, took)
	}
	return longest, errors.Join(err, <-done)
}

// crash kills the server, and returns when the next one serves.
func (m *mount) crash() error {
	old, err := m.serverPID()
	if err == nil {
		err = unix.Kill(old, unix.SIGKILL)
	}
	for now := old; err == nil && now == old; {
		now, err = m.serverPID()
	}
	return err
}

func (m *mount) serverPID() (int, error) {
	text, err := os.ReadFile(filepath.Join(m.dir, ".topicfs", "server.pid"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}
