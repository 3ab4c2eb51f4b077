package transcript

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// A shell is one bash that runs all of a transcript's commands, so that variables, open descriptors
// and background jobs last from one to the next.
type shell struct {
	process *harness.Process
	input   io.Writer
	outputs string // a folder with a file for each command run
	count   int
}

func startShell(t testing.TB, box *harness.Box) *shell {
	t.Helper()
	cmd := exec.Command("bash")
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	return &shell{input: input, outputs: t.TempDir(), process: box.StartCmd(cmd)}
}

// run returns what a command wrote to either stream, and its exit status.
func (s *shell) run(command string) (output string, status int, err error) {
	file := filepath.Join(s.outputs, strconv.Itoa(s.count))
	s.count++
	if _, err := fmt.Fprintf(s.input, "eval %s </dev/null >>%s 2>&1; echo $?\n", quote(command), quote(file)); err != nil {
		return "", 0, err
	}
	status, err = s.awaitStatus()
	content, _ := os.ReadFile(file) // There is none if the shell has ended.
	return string(content), status, err
}

func (s *shell) awaitStatus() (int, error) {
	deadline := time.Now().Add(harness.Patience)
	for pause := time.Millisecond; time.Now().Before(deadline); pause = min(pause+time.Millisecond, 50*time.Millisecond) {
		time.Sleep(pause)
		if statuses := strings.Fields(s.process.Stdout()); len(statuses) == s.count {
			return strconv.Atoi(statuses[s.count-1])
		}
		if !s.process.Running() {
			return 0, fmt.Errorf("the shell ended: %s", s.process.Stderr())
		}
	}
	return 0, fmt.Errorf("still running after %s", harness.Patience)
}

func quote(word string) string {
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
