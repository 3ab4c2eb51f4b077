package cli

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// flagsFirst moves a command's flags before its arguments, since the library stops
// reading flags at the first argument. It also turns "help COMMAND" into "COMMAND --help".
func flagsFirst(args []string) ([]string, error) {
	if len(args) > 1 && slices.Contains([]string{"help", "--help", "-h"}, args[1]) {
		args = slices.Concat(args[:1], args[2:min(len(args), 3)], []string{"--help"})
	}
	if len(args) < 2 || strings.HasPrefix(args[1], "-") {
		return args, nil
	}
	c, ok := findCommand(args[1])
	if !ok {
		return nil, unknownCommand(args[1])
	}
	ordered, operands := slices.Clone(args[:2]), []string{"--"}
	for rest := args[2:]; len(rest) > 0; rest = rest[1:] {
		word := rest[0]
		if word == "--" {
			operands = append(operands, rest[1:]...)
			break
		}
		if len(word) < 2 || word[0] != '-' {
			operands = append(operands, word)
			continue
		}
		f, value, attached, err := c.parseFlag(word)
		switch {
		case err != nil:
			return nil, err
		case f.Names()[0] == "help":
			return append(ordered[:2], "--help"), nil
		case !attached && !f.TakesValue():
			value = "true"
		case !attached && len(rest) == 1:
			return nil, usageErrorf("%s needs a value", word)
		case !attached:
			rest = rest[1:]
			value = rest[0]
		}
		// Always the first name, since the library refuses two spellings of one flag.
		ordered = append(ordered, spellings(f)[0]+"="+value)
	}
	return append(ordered, operands...), nil
}

// parseFlag reads --name, --name=value or -Nvalue.
func (c command) parseFlag(word string) (f cli.DocGenerationFlag, value string, attached bool, err error) {
	typed, value, attached := strings.Cut(word, "=")
	if f, ok := c.flag(strings.TrimLeft(typed, "-")); ok {
		return f, value, attached, nil
	}
	if f, ok := c.flag(word[1:2]); ok && f.TakesValue() {
		return f, word[2:], true, nil
	}
	var known []string
	for _, f := range c.documentedFlags() {
		known = append(known, spellings(f)...)
	}
	return nil, "", false, usageErrorf("%s has no flag %s%s", c.name, typed, suggest(typed, known))
}
