package cli

import (
	"fmt"
	"strings"

	"github.com/cpuguy83/go-md2man/v2/md2man"
	"github.com/urfave/cli/v2"
)

func manCommand() command {
	return command{
		name:    "man",
		summary: "print the manual page",
		details: "Prints the manual page for all commands, as roff.",
		example: "topicfs man | man -l -",
		run: func(c *cli.Context) error {
			_, err := c.App.Writer.Write(md2man.Render([]byte(manual())))
			return err
		},
	}
}

// manual returns the manual page as Markdown.
func manual() string {
	var page strings.Builder
	prose := strings.NewReplacer(`\`, `\\`, "_", `\_`, "*", `\*`, "[", `\[`).Replace
	fmt.Fprintf(&page, "%% TOPICFS 1 \"\" topicfs \"User Commands\"\n\n# NAME\n\ntopicfs - %s\n\n# SYNOPSIS\n\n```\n", summary)
	for _, c := range commands() {
		fmt.Fprintln(&page, c.synopsis())
	}
	fmt.Fprintf(&page, "```\n\n# DESCRIPTION\n\n%s\n\n```\n%s\n```\n\n# COMMANDS\n\n", prose(description), example)
	for _, c := range commands() {
		fmt.Fprintf(&page, "### %s\n\n%s\n\n", prose(c.synopsis()), prose(c.details))
		for _, f := range c.documentedFlags()[:len(c.flags)] {
			fmt.Fprintf(&page, "**%s** %s\n: %s\n\n", strings.Join(spellings(f), ", "), placeholder(f), prose(meaning(f)))
		}
		fmt.Fprintf(&page, "Example:\n\n```\n%s\n```\n\n", c.example)
	}
	page.WriteString("# EXIT STATUS\n\n0 done, 1 failed, 2 wrong usage.\n\n" +
		"# FILES\n\n**MNT/.topicfs/help**\n: every path in a mount\n\n**MNT/.topicfs/errors**\n: why each request was refused\n\n" +
		"# SEE ALSO\n\n**fstab**(5), **fusermount3**(1), **mount.fuse3**(8)\n")
	return page.String()
}
