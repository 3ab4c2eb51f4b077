package transcript

import (
	"fmt"
	"regexp"
	"strings"
)

// A step is one shell command and what it should print.
type step struct {
	command string
	want    []string
}

// translate turns a transcript into a script for testscript, line for line, so that a failure names
// the right line. Each `$` line becomes "step N".
func translate(transcript string) (script string, steps []step, err error) {
	lines := strings.Split(transcript, "\n")
	inStep := false
	for i, line := range lines {
		last := len(steps) - 1
		lines[i] = ""
		switch {
		case line == "":
			inStep = false
		case strings.HasPrefix(line, "$ "):
			lines[i], inStep = fmt.Sprint("step ", len(steps)), true
			steps = append(steps, step{command: line[2:]})
		case strings.HasPrefix(line, "% "):
			lines[i], inStep = line[2:], false
		case inStep && steps[last].want == nil && (line == ">" || strings.HasPrefix(line, "> ")):
			steps[last].command += "\n" + strings.TrimPrefix(line[1:], " ")
		case inStep:
			steps[last].want = append(steps[last].want, line)
		case strings.HasPrefix(line, "#"):
			lines[i] = line
		default:
			return "", nil, fmt.Errorf("line %d: %q follows no command", i+1, line)
		}
	}
	return strings.Join(lines, "\n"), steps, nil
}

var bashPrefix = regexp.MustCompile(`^bash: (eval: )?line \d+: `)

// render gives a command's output and exit status as a transcript would show them.
func render(output string, status int) []string {
	var lines []string
	for line := range strings.Lines(output) {
		line, ended := strings.CutSuffix(bashPrefix.ReplaceAllString(line, "bash: "), "\n")
		if !ended {
			line += " (no newline)"
		} else if line == "" {
			line = "(empty line)"
		}
		lines = append(lines, line)
	}
	if status != 0 {
		lines = append(lines, fmt.Sprintf("[%d]", status))
	}
	return lines
}

var statusLine = regexp.MustCompile(`^\[\d+\]$`)

// matches reports whether a command did as the transcript says. No wildcard stands for a failure.
func (s step) matches(output string, status int) bool {
	if status != 0 && (len(s.want) == 0 || !statusLine.MatchString(s.want[len(s.want)-1])) {
		return false
	}
	var pattern, got strings.Builder
	for _, line := range s.want {
		if line == "..." {
			pattern.WriteString(`(.*\n)*`)
		} else {
			pattern.WriteString(strings.ReplaceAll(regexp.QuoteMeta(line), `\.\.\.`, ".*") + `\n`)
		}
	}
	for _, line := range render(output, status) {
		got.WriteString(line + "\n")
	}
	matched, err := regexp.MatchString(`^`+pattern.String()+`$`, got.String())
	return err == nil && matched
}
