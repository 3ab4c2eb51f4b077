package transcript

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTranslateKeepsLineNumbers(t *testing.T) {
	script, steps, err := translate("# why\n% mount\n$ cat \\\n> config\n# a=b\n> c\n\n# next\n$ true\n")
	require.NoError(t, err)
	assert.Equal(t, "# why\nmount\nstep 0\n\n\n\n\n# next\nstep 1\n", script)
	assert.Equal(t, []step{{"cat \\\nconfig", []string{"# a=b", "> c"}}, {"true", nil}}, steps)

	_, _, err = translate("$ true\n\nstray\n")
	assert.ErrorContains(t, err, "line 3")
}

func TestMatches(t *testing.T) {
	for _, c := range []struct {
		want    []string
		output  string
		status  int
		matches bool
	}{
		{nil, "", 0, true},
		{nil, "", 1, false},
		{nil, "\n", 0, false},
		{[]string{"a"}, "a\n", 0, true},
		{[]string{"a"}, "a", 0, false},
		{[]string{"a"}, "a\nb\n", 0, false},
		{[]string{"a.c"}, "abc\n", 0, false},
		{[]string{"(empty line)", "a (no newline)"}, "\na", 0, true},
		{[]string{"a...d"}, "abcd\n", 0, true},
		{[]string{"a...d"}, "ab\ncd\n", 0, false},
		{[]string{"...", "c"}, "a\nb\nc\n", 0, true},
		{[]string{"..."}, "a\n", 1, false},
		{[]string{"...", "[1]"}, "a\n", 2, false},
		{[]string{"bash: no", "[1]"}, "bash: line 7: no\n", 1, true},
	} {
		assert.Equal(t, c.matches, step{want: c.want}.matches(c.output, c.status), "%+v", c)
	}
}
