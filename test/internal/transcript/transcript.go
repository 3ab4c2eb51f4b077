// Package transcript runs shell transcripts against the real binary, on top of testscript.
//
// A transcript is a txtar archive. Its files are laid in a new folder, and its text reads like a
// terminal:
//
//	# A comment, at the start or after a blank line.
//	% mount -X num.partitions=2
//	$ mkdir mnt/orders
//	$ echo first >> mnt/orders/0/append
//	$ cat mnt/orders/0/log mnt/orders/0/offset/9
//	first
//	cat: mnt/orders/0/offset/9: No such file or directory
//	[1]
//
// One bash runs all `$` lines, and `>` lines continue a command. What follows, up to a blank line or
// the next `$` or `%`, is its whole output, both streams, and then its exit status unless that is 0.
// In output, `...` stands for any text within a line, or alone for any lines; an empty line is
// written `(empty line)`, and a last line without an end has ` (no newline)` after it. A command that
// starts with `eventually` is repeated until its output is right. $SOURCE is what `% mount` mounts.
//
// A `%` line speaks to the harness:
//
//	% mount [FLAG…]    mount $SOURCE on mnt
//	% umount           stop the daemon, which must exit 0
//	% crash            kill the daemon with SIGKILL
//	% remount          umount unless crashed, then mount with the same flags
//	% need PART…       skip without these outside parts; `need uutils` sets $UUTILS, and
//	                   `need python` makes python3 the one with the pinned packages
//
// It may also be any command of testscript. [local] and [cluster] are conditions there, as in
// `% [cluster] stop`.
package transcript

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// A Source is what transcripts run against.
type Source struct {
	// Kind is the condition that holds: "local" or "cluster".
	Kind string
	// Open returns an empty source for one transcript, and the flags that every mount of it needs.
	Open func(t testing.TB) (source string, flags []string)
}

// Local is a new data folder for each transcript.
func Local() Source {
	return Source{Kind: "local", Open: func(testing.TB) (string, []string) { return "data", nil }}
}

// Run runs each file that matches one of the patterns as a parallel subtest.
func Run(t *testing.T, source Source, patterns ...string) {
	t.Helper()
	harness.Need(t, "fuse", "bash")
	scripts := t.TempDir()
	steps := map[string][]step{}
	for _, pattern := range patterns {
		files, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, file := range files {
			name := strings.TrimSuffix(filepath.Base(file), ".txtar")
			require.NotContains(t, steps, name, "two transcripts have one name")
			steps[name] = translateFile(t, file, filepath.Join(scripts, name+".txtar"))
		}
	}

	testscript.Run(t, testscript.Params{
		Dir:                scripts,
		RequireUniqueNames: true,
		Setup: func(env *testscript.Env) error {
			env.Values[sessionKey{}] = newSession(env, source)
			return nil
		},
		Condition: func(condition string) (bool, error) {
			if condition != "local" && condition != "cluster" {
				return false, fmt.Errorf("unknown condition %q", condition)
			}
			return condition == source.Kind, nil
		},
		Cmds: map[string]command{
			"step": inSession(func(s *session, ts *testscript.TestScript, args []string) {
				index, err := strconv.Atoi(args[0])
				ts.Check(err)
				s.check(ts, steps[ts.Name()][index])
			}),
			"mount":   inSession((*session).mount),
			"umount":  inSession((*session).umount),
			"crash":   inSession((*session).crash),
			"remount": inSession((*session).remount),
			"need":    inSession((*session).need),
		},
	})
}

func translateFile(t *testing.T, from, to string) []step {
	t.Helper()
	archive, err := txtar.ParseFile(from)
	require.NoError(t, err)
	script, steps, err := translate(string(archive.Comment))
	require.NoError(t, err, from)
	archive.Comment = []byte(script)
	require.NoError(t, os.WriteFile(to, txtar.Format(archive), 0o644))
	return steps
}

type (
	command    = func(ts *testscript.TestScript, negated bool, args []string)
	sessionKey struct{}
)

func inSession(run func(*session, *testscript.TestScript, []string)) command {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated {
			ts.Fatalf("this command cannot be negated")
		}
		run(ts.Value(sessionKey{}).(*session), ts, args)
	}
}

// A session is the state of one running transcript.
type session struct {
	t           testing.TB
	box         *harness.Box
	shell       *shell
	source      string
	sourceFlags []string
	mounted     *harness.Mount
	running     bool
}

func newSession(env *testscript.Env, source Source) *session {
	s := &session{t: env.T().(testing.TB)}
	s.source, s.sourceFlags = source.Open(s.t)
	s.box = harness.NewIn(s.t, env.WorkDir)
	env.Defer(s.box.Close) // before testscript removes the folder
	s.box.Env = append(s.box.Env, "SOURCE="+s.source, "WORK="+env.WorkDir, "REPO="+harness.Root())
	s.shell = startShell(s.t, s.box)
	return s
}

func (s *session) check(ts *testscript.TestScript, step step) {
	ts.Logf("$ %s", step.command)
	command, repeat := strings.CutPrefix(step.command, "eventually ")
	deadline := time.Now().Add(harness.Patience / 2)
	for {
		output, status, err := s.shell.run(command)
		if err != nil {
			ts.Fatalf("%v\n%s", err, output)
		}
		if step.matches(output, status) {
			return
		}
		if !repeat || time.Now().After(deadline) {
			ts.Fatalf("$ %s\n--- want\n%s\n--- got\n%s", step.command, strings.Join(step.want, "\n"), strings.Join(render(output, status), "\n"))
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (s *session) mount(ts *testscript.TestScript, flags []string) {
	if s.running {
		ts.Fatalf("already mounted")
	}
	s.mounted, s.running = s.box.Mount(s.source, "mnt", slices.Concat(s.sourceFlags, flags)...), true
}

func (s *session) umount(ts *testscript.TestScript, _ []string) {
	s.lastMount(ts).Stop()
	s.running = false
}

func (s *session) crash(ts *testscript.TestScript, _ []string) {
	s.lastMount(ts).Kill()
	s.running = false
}

func (s *session) remount(ts *testscript.TestScript, _ []string) {
	if s.running {
		s.umount(ts, nil)
	}
	s.lastMount(ts).Start()
	s.running = true
}

func (s *session) lastMount(ts *testscript.TestScript) *harness.Mount {
	if s.mounted == nil {
		ts.Fatalf("nothing has been mounted")
	}
	return s.mounted
}

func (s *session) need(ts *testscript.TestScript, parts []string) {
	harness.Need(s.t, parts...)
	if slices.Contains(parts, "uutils") {
		s.check(ts, step{command: "export UUTILS=" + quote(harness.Uutils(s.t))})
	}
	if slices.Contains(parts, "python") {
		s.check(ts, step{command: "PATH=" + quote(filepath.Dir(harness.Python(s.t))) + ":$PATH"})
	}
}
