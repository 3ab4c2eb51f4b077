package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

func completionCommand() command {
	return command{
		name:    "completion",
		args:    "SHELL",
		summary: "print a completion script for bash, zsh or fish",
		details: "Prints a script that completes topicfs's commands and flags in SHELL: bash, zsh or fish.",
		example: "source <(topicfs completion bash)\ntopicfs completion fish > ~/.config/fish/completions/topicfs.fish",
		run: func(c *cli.Context) error {
			script := map[string]func() string{"bash": bashScript, "zsh": zshScript, "fish": fishScript}[c.Args().First()]
			if script == nil {
				return usageErrorf("there is no completion for %q: choose bash, zsh or fish", c.Args().First())
			}
			_, err := io.WriteString(c.App.Writer, script())
			return err
		},
	}
}

func bashScript() string {
	var names []string
	var cases strings.Builder
	for _, c := range commands() {
		names = append(names, c.name)
		var flags []string
		for _, f := range c.documentedFlags() {
			flags = append(flags, spellings(f)...)
		}
		fmt.Fprintf(&cases, "\t\t%s) words='%s' ;;\n", c.name, strings.Join(flags, " "))
	}
	return fmt.Sprintf(`_topicfs() {
	local word=${COMP_WORDS[COMP_CWORD]} words=
	if ((COMP_CWORD == 1)); then
		words='%s --help --version'
	elif [[ $word == -* ]]; then
		case ${COMP_WORDS[1]} in
%s		esac
	fi
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}
complete -o default -F _topicfs topicfs
`, strings.Join(names, " "), cases.String())
}

func zshScript() string {
	escape := strings.NewReplacer("'", `'\''`, "[", `\[`, "]", `\]`, ":", `\:`, "`", "").Replace
	var names, cases strings.Builder
	for _, c := range commands() {
		fmt.Fprintf(&names, "\t\t\t'%s:%s'\n", c.name, escape(c.summary))
		fmt.Fprintf(&cases, "\t%s) _arguments -S", c.name)
		for _, f := range c.documentedFlags() {
			value := ""
			if f.TakesValue() {
				value = ":" + escape(placeholder(f)) + ":_files"
			}
			for _, spelling := range spellings(f) {
				fmt.Fprintf(&cases, " \\\n\t\t'*%s[%s]%s'", spelling, escape(f.GetUsage()), value)
			}
		}
		cases.WriteString(" \\\n\t\t'*:file:_files' ;;\n")
	}
	return fmt.Sprintf(`#compdef topicfs
_topicfs() {
	if ((CURRENT == 2)); then
		local -a names=(
%s		)
		_describe command names
		return
	fi
	shift words
	((CURRENT--))
	case $words[1] in
%s	esac
}
if [[ $funcstack[1] == _topicfs ]]; then _topicfs "$@"; else compdef _topicfs topicfs; fi
`, names.String(), cases.String())
}

func fishScript() string {
	escape := strings.NewReplacer(`\`, `\\`, "'", `\'`, "`", "").Replace
	var script strings.Builder
	for _, c := range commands() {
		fmt.Fprintf(&script, "complete -c topicfs -n __fish_use_subcommand -f -a %s -d '%s'\n", c.name, escape(c.summary))
		for _, f := range c.documentedFlags() {
			fmt.Fprintf(&script, "complete -c topicfs -n '__fish_seen_subcommand_from %s'", c.name)
			for _, name := range f.Names() {
				if len(name) == 1 {
					script.WriteString(" -s " + name)
				} else {
					script.WriteString(" -l " + name)
				}
			}
			if f.TakesValue() {
				script.WriteString(" -r")
			}
			fmt.Fprintf(&script, " -d '%s'\n", escape(f.GetUsage()))
		}
	}
	return script.String()
}
