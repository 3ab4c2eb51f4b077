package cli

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"topicfs/internal/app/dump"
	"topicfs/internal/source/folders"
)

func checkCommand() command {
	return command{
		name:    "check",
		args:    "DATA",
		summary: "verify every checksum and index in a folder or an archive",
		details: `Reads all of a data folder, an archive or a broker's folder, prints a line for each
problem, and exits 1 if there is any. Without --repair it changes nothing, and is safe beside
a live mount. With it, damaged bytes move to TOPIC-N/topicfs/*.torn and their
offsets stay as a gap; nothing is destroyed.`,
		example: "topicfs check data\ntopicfs check s3://bucket/prefix\ntopicfs umount mnt && topicfs check --repair data",
		flags:   []cli.Flag{switchFlag("repair", "rebuild indexes and set damaged bytes aside, in topicfs's own folders only")},
		run:     runCheck,
	}
}

func runCheck(c *cli.Context) error {
	dir := c.Args().First()
	bar := newProgressBar(c.App.ErrWriter, dir)
	var read int64
	var problems, repairs int
	said := map[string]bool{} // opening a log and checking it may meet the same damage
	say := func(count *int, line string) {
		if !said[line] {
			said[line] = true
			*count++
			_ = bar.Clear() // a terminal that cannot be drawn on must not stop the check
			fmt.Fprintln(c.App.Writer, line)
		}
	}
	err := folders.Check(c.Context, dir, folders.CheckOptions{
		Repair: c.Bool("repair"),
		Progress: func(bytes int64) {
			read += bytes
			_ = bar.Set64(min(read, bar.GetMax64()))
		},
		Problem:  func(err error) { say(&problems, err.Error()) },
		Repaired: func(err error) { say(&repairs, "mended: "+err.Error()) },
	})
	_ = bar.Finish()
	if err != nil {
		return err
	}
	verdict := counted(problems, "problem")
	if c.Bool("repair") {
		verdict = fmt.Sprintf("%s, %s left", counted(repairs, "repair"), verdict)
	}
	_, err = fmt.Fprintf(c.App.Writer, "checked %s of log: %s\n", humanize.Bytes(uint64(read)), verdict)
	if err != nil || problems == 0 {
		return err
	}
	return exitStatus(exitFailed)
}

func counted(n int, noun string) string {
	switch n {
	case 0:
		return "no " + noun + "s"
	case 1:
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func isTerminal(w io.Writer) bool {
	file, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// newProgressBar draws only on a terminal.
func newProgressBar(out io.Writer, dir string) *progressbar.ProgressBar {
	if !isTerminal(out) {
		return progressbar.DefaultBytesSilent(1)
	}
	total := int64(1)
	for _, folder := range folders.Split(dir) {
		logs, _ := fs.Glob(os.DirFS(folder), "*/*.log") // the check itself says what cannot be read
		for _, log := range logs {
			if info, err := fs.Stat(os.DirFS(folder), log); err == nil {
				total += info.Size()
			}
		}
	}
	return progressbar.NewOptions64(total, progressbar.OptionSetWriter(out), progressbar.OptionShowBytes(true),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
}

func dumpCommand() command {
	return command{
		name:    "dump",
		args:    "FILE",
		summary: "print a .log, .index, .timeindex or .txnindex file",
		details: `Prints a line for each batch of a .log file or each entry of an index, whether
topicfs or Kafka wrote it. A transaction's marker says commit or abort. It goes on past
damage and past messages in the old formats v0 and v1, and then exits 1.`,
		example: "topicfs dump --records data/orders-0/00000000000000000000.log",
		flags:   []cli.Flag{switchFlag("records", "also print each record of a .log file")},
		run: func(c *cli.Context) error {
			return dump.File(c.App.Writer, c.Args().First(), c.Bool("records"))
		},
	}
}
