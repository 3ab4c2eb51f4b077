// Package cli holds topicfs's commands.
package cli

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/urfave/cli/v2"

	"topicfs/internal/app/daemon"
	"topicfs/internal/base/fault"
)

// version is set by the linker in a packaged build.
var version string

const (
	summary     = "Kafka's topics as files"
	description = `A topic is a folder, and a record is a line. SOURCE is a data folder of topicfs's
own, its archive or a Kafka broker's data folder (both read-only), or
kafka://HOST:PORT[,HOST:PORT...]. An archive is s3://BUCKET/PREFIX or a folder.
Flags may stand before or after a command's arguments.`
	example = `topicfs mount --daemon data mnt
mkdir mnt/orders
echo 'first order' >> mnt/orders/0/append
cat mnt/orders/0/log
topicfs umount mnt`
)

// commands lists every command. Help, the manual page and completion all come from it.
func commands() []command {
	return []command{
		mountCommand(),
		serveCommand(),
		umountCommand(),
		reloadCommand(),
		pingCommand(),
		catCommand(),
		lsCommand(),
		appendCommand(),
		consumeCommand(),
		copyCommand(),
		restoreCommand(),
		checkCommand(),
		dumpCommand(),
		planCommand(),
		manCommand(),
		completionCommand(),
	}
}

// The exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// exitStatus is an error that has been printed already.
type exitStatus = daemon.ExitStatus

// usageError says that the command line is wrong, so that nothing was tried.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usageErrorf(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Run runs a command line, program name first, and returns its exit status.
func Run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	args, err := fromMountHelper(args)
	if err == nil {
		err = dispatch(args, stdin, stdout, stderr)
	}
	status := report(stderr, err)
	if errors.As(err, new(usageError)) {
		fmt.Fprintf(stderr, "See '%s --help'.\n", helpTopic(args))
	}
	return status
}

func dispatch(args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	app := &cli.App{
		Name:                      "topicfs",
		Usage:                     summary,
		Description:               description,
		Version:                   versionText(),
		CustomAppHelpTemplate:     appHelp,
		Metadata:                  map[string]any{"example": example},
		Reader:                    stdin,
		Writer:                    stdout,
		ErrWriter:                 stderr,
		HideHelpCommand:           true,
		DisableSliceFlagSeparator: true, // or a comma would split -X cleanup.policy=delete,compact
		OnUsageError:              onUsageError,
		ExitErrHandler:            func(*cli.Context, error) {}, // the library would exit by itself
		Action:                    noSuchCommand,
	}
	for _, c := range commands() {
		app.Commands = append(app.Commands, c.definition())
	}
	args, err := flagsFirst(args)
	if err != nil {
		return err
	}
	return app.Run(args)
}

func noSuchCommand(c *cli.Context) error {
	if !c.Args().Present() {
		cli.HelpPrinter(c.App.ErrWriter, appHelp, c.App)
		return exitStatus(exitUsage)
	}
	return unknownCommand(c.Args().First())
}

// report prints an error with its remedy, and returns the exit status for it.
func report(w io.Writer, err error) int {
	if err == nil {
		return exitDone
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	fmt.Fprintf(w, "topicfs: %s\n", fault.Explain(err))
	if errors.As(err, new(usageError)) {
		return exitUsage
	}
	return exitFailed
}

func helpTopic(args []string) string {
	if len(args) > 1 {
		if c, ok := findCommand(args[1]); ok {
			return "topicfs " + c.name
		}
	}
	return "topicfs"
}

func versionText() string {
	number := version
	if info, ok := debug.ReadBuildInfo(); ok && number == "" {
		number = info.Main.Version
	}
	return fmt.Sprintf("%s (%s, %s/%s)", number, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
