package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Root returns the top folder of the repository. go test starts each package in its own folder, below it.
var Root = sync.OnceValue(func() string {
	dir, _ := os.Getwd() // without it, every path that is built on the result fails to open
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
})

// Race reports whether the tests, and so the binary, are built with the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Soak reports whether the tests take their long form.
func Soak() bool { return os.Getenv("TOPICFS_SOAK") == "1" }

// binary builds topicfs under dist/, where the next test package or run finds it up to date.
var binary = sync.OnceValues(func() (string, error) {
	if err := dependOnSources(); err != nil {
		return "", err
	}
	path := filepath.Join(Root(), "dist", "test", "topicfs")
	if Race() {
		path += "-race"
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	lock, err := os.Create(path + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}

	build := exec.Command("go", "build", fmt.Sprintf("-race=%t", Race()), "-o", path, ".")
	build.Dir = Root()
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building topicfs: %w\n%s", err, output)
	}
	return path, nil
})

// dependOnSources stats the product's files. go test notes that, and so does not answer from its
// cache after one of them has changed.
func dependOnSources() error {
	return filepath.WalkDir(Root(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(path, Root()+"/")
		if entry.IsDir() && slices.Contains([]string{".git", "dist", "docs", "test", "data", "mnt"}, name) {
			return fs.SkipDir
		}
		_, err = os.Lstat(path)
		return err
	})
}
