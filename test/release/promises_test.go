package release

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

const (
	promisesFile = "promises.txt"
	renewCommand = "go test ./test/release -run TestPromises -update"
	promisesHead = "# Every command, flag and exported Go name. Lines may be added, and never changed or removed.\n" +
		"# Made by: " + renewCommand + "\n"
)

var update = flag.Bool("update", false, "add the names that are new to "+promisesFile)

func TestPromises(t *testing.T) {
	box := buildersBox(t)
	offered := slices.Concat(commandLine(t, box), exportedNames(t, box))
	slices.Sort(offered)
	if *update {
		addPromises(t, promisesFile, offered)
	}

	promised := readPromises(t, promisesFile)
	if broken := without(promised, offered); broken != "" {
		t.Errorf("users rely on these, which have gone or changed:\n%s", broken)
	}
	if added := without(offered, promised); added != "" {
		t.Errorf("these would be promised for good; hide them, or run %s:\n%s", renewCommand, added)
	}
}

func readPromises(t *testing.T, path string) (promised []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			promised = append(promised, line)
		}
	}
	return promised
}

// addPromises keeps every line, so that a name that has gone still fails the test.
func addPromises(t *testing.T, path string, offered []string) {
	t.Helper()
	all := slices.Concat(readPromises(t, path), offered)
	slices.Sort(all)
	require.NoError(t, os.WriteFile(path, []byte(promisesHead+strings.Join(slices.Compact(all), "\n")+"\n"), 0o644))
}

func TestUpdatingThePromisesOnlyAdds(t *testing.T) {
	path := filepath.Join(t.TempDir(), promisesFile)
	require.NoError(t, os.WriteFile(path, []byte(promisesHead+"go kept\r\ngo removed\n"), 0o644))
	addPromises(t, path, []string{"go kept", "go new"})
	require.Equal(t, []string{"go kept", "go new", "go removed"}, readPromises(t, path))
}

func without(lines, others []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) }), "\n")
}

// commandLine lists the commands and their flags, from the help that is made from their definitions.
func commandLine(t *testing.T, box *harness.Box) []string {
	t.Helper()
	var lines []string
	help := box.Sh(`topicfs --help`)
	for _, usage := range helpSection(t, help, "Usage:") {
		lines = append(lines, "usage "+usage)
	}
	for _, row := range helpSection(t, help, "Commands:") {
		command := strings.Fields(row)[0]
		help := box.Sh(`topicfs "$1" --help`, command)
		for _, usage := range helpSection(t, help, "Usage:") {
			lines = append(lines, "usage "+strings.Replace(usage, " [FLAGS]", "", 1))
		}
		for _, row := range helpSection(t, help, "Flags:") {
			parts := flagRow.FindStringSubmatch(row)
			require.NotNil(t, parts, "topicfs %s --help: %q", command, row)
			for spelling := range strings.SplitSeq(parts[1], ", ") {
				lines = append(lines, "flag "+command+" "+spelling+parts[2])
			}
		}
	}
	return lines
}

// flagRow matches a flag's spellings and its value's name, up to the gap before its meaning.
var flagRow = regexp.MustCompile(`^(-[\w-]+(?:, -[\w-]+)*)( \S+)?\s\s`)

func helpSection(t *testing.T, help, title string) []string {
	t.Helper()
	_, rest, found := strings.Cut(help, "\n"+title+"\n")
	assert.True(t, found, "no %q in:\n%s", title, help)
	section, _, _ := strings.Cut(rest, "\n\n")
	var rows []string
	for row := range strings.Lines(section) {
		rows = append(rows, strings.TrimSpace(row))
	}
	return rows
}
