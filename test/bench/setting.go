package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"
)

// describeRun says on what and how the figures were taken.
func describeRun(l *lab, took time.Duration) []string {
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	var memory float64
	_, _ = fmt.Sscan(procField("/proc/meminfo", "MemTotal"), &memory) // It stays 0 if unknown.
	filesystem, _ := exec.Command("findmnt", "-no", "FSTYPE", "-T", l.dir).Output()

	lines := []string{
		fmt.Sprintf("Machine: %d cores (%s), %.0f GiB, Linux %s, %s, %s.",
			runtime.NumCPU(), procField("/proc/cpuinfo", "model name"), memory/mib,
			strings.TrimSpace(string(kernel)), strings.TrimSpace(string(filesystem)), runtime.Version()),
		fmt.Sprintf("Run: %s, scale %g, %s in all.", time.Now().UTC().Format(time.DateOnly), l.scale, took.Round(time.Second)),
	}
	if len(l.peerVersions) > 0 {
		lines = append(lines, "Peers, all over loopback TCP: "+strings.Join(l.peerVersions, ", ")+".")
	}
	if l.scale < 1 {
		lines = append(lines, "**Sizes and times are scaled down from those in the titles, so the figures and verdicts are only a smoke test.**")
	}
	return lines
}
