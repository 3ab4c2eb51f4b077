package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Need skips the test, saying what is missing, unless every outside part is there. Under CI=true it
// fails instead. A part is a program on PATH, or one of "fuse", "resend", "root", "kafka", "uutils" and "confluent-kafka".
func Need(t testing.TB, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if part == "kafka" || part == "java" {
			Long(t)
		}
		if err := find(part); err != nil {
			Missing(t, "%s: %v", part, err)
		}
	}
}

// Long skips the test under -short, which is to end within two minutes and start no JVM.
func Long(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("too long for -short")
	}
}

// Missing skips the test for lack of something that Need cannot look for, or fails it under CI=true.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	message := "missing " + fmt.Sprintf(format, args...)
	if os.Getenv("CI") == "true" {
		t.Fatal(message)
	}
	// scripts/test.sh names a file in which to gather these for its summary.
	if summary, err := os.OpenFile(os.Getenv("TOPICFS_TEST_MISSING"), os.O_WRONLY|os.O_APPEND, 0); err == nil {
		fmt.Fprintln(summary, message)
		summary.Close()
	}
	t.Skip(message)
}

// Uutils returns the uutils coreutils program, which takes the tool's name as its first argument.
func Uutils(t testing.TB) string {
	t.Helper()
	Need(t, "uutils")
	path, _ := uutils() // Need has dealt with the error.
	return path
}

// Python returns an interpreter that has PyPI's confluent-kafka, with its serializers.
func Python(t testing.TB) string {
	t.Helper()
	Need(t, "confluent-kafka")
	path, _ := script("tools.sh", "path", "python") // Need has dealt with the error.
	return path
}

// Tool returns a program that scripts/tools.sh has installed.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := script("tools.sh", "path", name)
	if err != nil {
		Missing(t, "%s: %v", name, err)
	}
	return path
}

func find(part string) error {
	var err error
	switch part {
	case "fuse":
		err = findFUSE()
	case "resend":
		if !LinuxIsAtLeast(6, 9) {
			err = errors.New("only Linux 6.9 and later send FUSE requests again")
		}
	case "root":
		if os.Geteuid() != 0 {
			err = errors.New("this test must run as root")
		}
	case "kafka":
		_, err = script("kafka.sh", "fetch")
	case "uutils":
		_, err = uutils()
	case "confluent-kafka":
		_, err = script("tools.sh", "path", "python")
	default:
		_, err = exec.LookPath(part)
	}
	return err
}

func findFUSE() error {
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		_, err = exec.LookPath("fusermount3")
	}
	return errors.Join(err, device.Close())
}

func uutils() (string, error) {
	return script("tools.sh", "path", "uutils")
}

// script runs one of the repository's scripts and returns what it printed.
func script(name string, args ...string) (string, error) {
	output, err := exec.Command(filepath.Join(Root(), "scripts", name), args...).CombinedOutput()
	text := strings.TrimSpace(string(output))
	if err != nil {
		return "", fmt.Errorf("%s (%w)", text, err)
	}
	return text, nil
}

// LinuxIsAtLeast compares the running kernel's version.
func LinuxIsAtLeast(wantMajor, wantMinor int) bool {
	var kernel unix.Utsname
	var major, minor int
	if unix.Uname(&kernel) == nil {
		_, _ = fmt.Sscanf(unix.ByteSliceToString(kernel.Release[:]), "%d.%d", &major, &minor) // an odd one counts as old
	}
	return major > wantMajor || major == wantMajor && minor >= wantMinor
}
