package cli

import (
	"cmp"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"

	"topicfs/internal/app/transfer"
)

// copyProgress draws a bar on a terminal, and keeps it out of the way of the lines that are written through it.
type copyProgress struct {
	out io.Writer
	mu  sync.Mutex
	bar *progressbar.ProgressBar // invisible unless on a terminal
}

func newCopyProgress(out io.Writer) *copyProgress {
	bar := progressbar.NewOptions64(1, progressbar.OptionSetWriter(out), progressbar.OptionShowCount(),
		progressbar.OptionSetDescription("offsets"), progressbar.OptionSetVisibility(isTerminal(out)))
	return &copyProgress{out: out, bar: bar}
}

func (p *copyProgress) Write(line []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.bar.Clear() // a terminal that cannot be drawn on must not stop the copy
	return p.out.Write(line)
}

// show draws what look returns until finish is called.
func (p *copyProgress) show(look func() (done, due int64)) (finish func()) {
	if !isTerminal(p.out) {
		return func() {}
	}
	stop := make(chan struct{})
	var drawer sync.WaitGroup
	drawer.Go(func() {
		for {
			done, due := look()
			p.mu.Lock()
			if p.bar.IsFinished() && due > p.bar.GetMax64() {
				p.bar.Reset() // or a bar that was full would never be drawn again
			}
			p.bar.ChangeMax64(max(due, 1))
			_ = p.bar.Set64(min(done, due))
			p.mu.Unlock()
			select {
			case <-time.After(100 * time.Millisecond):
			case <-stop:
				_, _ = p.Write(nil)
				return
			}
		}
	})
	return func() {
		close(stop)
		drawer.Wait()
	}
}

// reportCopy prints the summary, and returns the exit status.
func reportCopy(c *cli.Context, s transfer.Summary, took time.Duration, interrupted bool) (status error) {
	line := fmt.Sprintf("copied %s (%s) of %s in %.1f s",
		counted(int(s.Records), "record"), humanize.Bytes(uint64(s.Bytes)), counted(s.Topics, "topic"), took.Seconds())
	for _, note := range []struct {
		applies bool
		text    string
		status  error
	}{
		{c.Bool("groups") || s.Groups > 0, counted(s.Groups, "group") + " carried over", nil},
		{s.Lost > 0, counted(int(s.Lost), "offset") + " lost to retention", exitStatus(exitLost)},
		{s.Damaged > 0, counted(int(s.Damaged), "offset") + " left out as unreadable", exitStatus(exitLost)},
		{s.Doubtful > 0, counted(s.Doubtful, "topic") + " may hold deleted keys", exitStatus(exitLost)},
		{s.Failed > 0, counted(s.Failed, "topic") + " failed", exitStatus(exitFailed)},
		{interrupted, "interrupted, so run it again for the rest", exitStatus(exitFailed)},
	} {
		if note.applies {
			line, status = line+"; "+note.text, note.status
		}
	}
	_, err := fmt.Fprintln(c.App.Writer, line)
	return cmp.Or(err, status)
}
