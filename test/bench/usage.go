package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Fields of /proc/PID/status.
const (
	// residentMemory counts a page that several processes share, as the keeper and the server do their binary, once.
	residentMemory  = "Pss"
	anonymousMemory = "RssAnon"
)

// family returns a process and its descendants, since the daemon's server and helper are part of what it costs.
func family(pid int) []int {
	pids := []int{pid}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list) // The thread may have ended.
		for child := range strings.FieldsSeq(string(children)) {
			if id, err := strconv.Atoi(child); err == nil {
				pids = append(pids, family(id)...)
			}
		}
	}
	return pids
}

// memoryMiB adds one field up over some processes.
func memoryMiB(pids []int, field string) (float64, error) {
	total, file := 0, "status"
	if field == residentMemory {
		file = "smaps_rollup"
	}
	for _, pid := range pids {
		var size int
		if _, err := fmt.Sscanf(procField(fmt.Sprintf("/proc/%d/%s", pid, file), field), "%d kB", &size); err != nil {
			return 0, fmt.Errorf("process %d shows no %s", pid, field)
		}
		total += size
	}
	return float64(total) / kib, nil
}

// procField returns the value of the first `name: value` line in a file, or nothing.
func procField(file, name string) string {
	content, _ := os.ReadFile(file)
	for line := range strings.Lines(string(content)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// peakAnonymousMiB samples a process's memory while work runs.
func peakAnonymousMiB(pid int, work func() error) (float64, error) {
	pids := family(pid)
	done := make(chan error, 1)
	go func() { done <- work() }()
	peak := 0.0
	for {
		// A daemon that dies fails the work, which says more than this error would.
		if now, err := memoryMiB(pids, anonymousMemory); err == nil {
			peak = max(peak, now)
		}
		select {
		case err := <-done:
			return peak, err
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// cpuPercent watches a process for a while and returns its share of one core.
func cpuPercent(pid int, while time.Duration) (float64, error) {
	pids := family(pid)
	before, err := cpuTime(pids)
	if err != nil {
		return 0, err
	}
	time.Sleep(while)
	after, err := cpuTime(pids)
	return 100 * float64(after-before) / float64(while), err
}

func cpuTime(pids []int) (time.Duration, error) {
	var total time.Duration
	for _, pid := range pids {
		var used unix.Timespec
		clock := int32(^pid<<3 | 2) // as clock_getcpuclockid(3) makes it
		if err := unix.ClockGettime(clock, &used); err != nil {
			return 0, fmt.Errorf("CPU time of process %d: %w", pid, err)
		}
		total += time.Duration(used.Nano())
	}
	return total, nil
}
