package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"topicfs/internal/base/settings"
)

// command defines one command.
type command struct {
	name string
	// args names the arguments. Brackets make one optional, and "..." repeats the last.
	args    string
	summary string
	details string
	example string
	flags   []cli.Flag
	// run is called with as many arguments as args allows.
	run cli.ActionFunc
}

const appHelp = `topicfs: {{.Usage}}

Usage:
  topicfs COMMAND [FLAGS] [ARGUMENTS]
  topicfs COMMAND --help
  topicfs --version

{{.Description}}

Commands:{{range .VisibleCommands}}
  {{.Name}}{{"\t"}}{{.Usage}}{{end}}

Example:
{{indent 2 .Metadata.example}}

Exit status: 0 done, 1 failed, 2 wrong usage.
`

// help returns a template for the library that holds only text. The library lines up its tabs.
func (c command) help() string {
	var text strings.Builder
	fmt.Fprintf(&text, "topicfs %s: %s\n\nUsage:\n  %s\n\n%s\n\nFlags:\n", c.name, c.summary, c.synopsis(), c.details)
	for _, f := range c.documentedFlags() {
		fmt.Fprintf(&text, "  %s %s\t%s\n", strings.Join(spellings(f), ", "), placeholder(f), meaning(f))
	}
	fmt.Fprintf(&text, "\nExample:\n  %s\n", strings.ReplaceAll(c.example, "\n", "\n  "))
	return text.String()
}

// placeholder returns the word in backquotes that stands for a flag's value, or "".
func placeholder(f cli.DocGenerationFlag) string {
	if parts := strings.Split(f.GetUsage(), "`"); len(parts) >= 3 {
		return parts[1]
	}
	return ""
}

func meaning(f cli.DocGenerationFlag) string {
	text := strings.ReplaceAll(f.GetUsage(), "`", "")
	if _, repeats := f.(*cli.StringSliceFlag); repeats {
		return text + "; may be repeated"
	}
	if fallback := strings.Trim(f.GetDefaultText(), `"`); f.TakesValue() && fallback != "" {
		return text + " (default: " + fallback + ")"
	}
	return text
}

func (c command) synopsis() string {
	words := []string{"topicfs", c.name}
	if len(c.flags) > 0 {
		words = append(words, "[FLAGS]")
	}
	return strings.Join(append(words, strings.Fields(c.args)...), " ")
}

func (c command) definition() *cli.Command {
	return &cli.Command{
		Name:               c.name,
		Usage:              c.summary,
		Flags:              c.flags,
		CustomHelpTemplate: c.help(),
		HideHelpCommand:    true,
		OnUsageError:       onUsageError,
		Action: func(ctx *cli.Context) error {
			if err := c.checkArgs(ctx.Args().Slice()); err != nil {
				return err
			}
			return c.run(ctx)
		},
	}
}

func onUsageError(_ *cli.Context, err error, _ bool) error { return usageError{err} }

func (c command) checkArgs(given []string) error {
	names := slices.DeleteFunc(strings.Fields(c.args), func(name string) bool { return name == "--" })
	for i, name := range names {
		if !strings.HasPrefix(name, "[") && (i >= len(given) || given[i] == "") {
			return usageErrorf("%s is missing: %s", strings.TrimSuffix(name, "..."), c.synopsis())
		}
	}
	if len(given) > len(names) && !strings.Contains(c.args, "...") {
		return usageErrorf("too many arguments: %s", c.synopsis())
	}
	return nil
}

func findCommand(name string) (command, bool) {
	for _, c := range commands() {
		if c.name == name {
			return c, true
		}
	}
	return command{}, false
}

func unknownCommand(name string) error {
	var known []string
	for _, c := range commands() {
		known = append(known, c.name)
	}
	return usageErrorf("unknown command %q%s", name, suggest(name, known))
}

// suggest names the nearest known word, if a slip of the fingers could explain the difference.
func suggest(word string, known []string) string {
	best, edits := settings.Nearest(word, known)
	if edits > (len(word)+len(best))/3 {
		return ""
	}
	return "; did you mean " + best + "?"
}

// flag finds a flag under any of its names.
func (c command) flag(name string) (cli.DocGenerationFlag, bool) {
	for _, f := range c.documentedFlags() {
		if slices.Contains(f.Names(), name) {
			return f, true
		}
	}
	return nil, false
}

func (c command) documentedFlags() []cli.DocGenerationFlag {
	var flags []cli.DocGenerationFlag
	for _, f := range append(slices.Clone(c.flags), cli.HelpFlag) {
		if documented, ok := f.(cli.DocGenerationFlag); ok {
			flags = append(flags, documented)
		}
	}
	return flags
}

// spellings returns a flag's names as they are typed.
func spellings(f cli.Flag) []string {
	var typed []string
	for _, name := range f.Names() {
		typed = append(typed, "--"[:min(len(name), 2)]+name)
	}
	return typed
}
