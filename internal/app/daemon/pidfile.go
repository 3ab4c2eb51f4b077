package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
)

func writePIDFile(name string, pid int) error {
	if name == "" {
		return nil
	}
	if err := os.WriteFile(name, fmt.Appendln(nil, pid), 0o644); err != nil {
		return fmt.Errorf("--pid-file: %w", err)
	}
	return nil
}

// removePIDFile leaves a file that the next daemon has taken over.
func removePIDFile(name string) error {
	if pid, err := readPID(name); err != nil || pid != os.Getpid() {
		return nil
	}
	if err := os.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func readPID(name string) (int, error) {
	text, err := os.ReadFile(name)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}
