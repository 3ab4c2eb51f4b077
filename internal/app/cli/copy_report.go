package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// copyProgress draws a bar on a terminal, and keeps it out of the way of the lines that are written through it.
type copyProgress struct {
	out io.Writer
	mu  sync.Mutex
	bar *progressbar.ProgressBar // nil unless on a terminal
}

func newCopyProgress(out io.Writer) *copyProgress {
	p := &copyProgress{out: out}
	if file, isFile := out.(*os.File); isFile && term.IsTerminal(int(file.Fd())) {
		p.bar = progressbar.NewOptions64(1, progressbar.OptionSetWriter(out), progressbar.OptionShowCount(),
			progressbar.OptionSetDescription("offsets"))
	}
	return p
}

func (p *copyProgress) Write(line []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar != nil {
		_ = p.bar.Clear() // a terminal that cannot be drawn on must not stop the copy
	}
	return p.out.Write(line)
}

// show draws what look returns until finish is called.
func (p *copyProgress) show(look func() (done, due int64)) (finish func()) {
	if p.bar == nil {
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

type copyOutcome struct {
	records, bytes, lost, damaged    int64
	topics, groups, failed, doubtful int
	withGroups, interrupted          bool
	took                             time.Duration
}

// report prints the summary, and returns the exit status.
func (o copyOutcome) report(w io.Writer) (status error) {
	line := fmt.Sprintf("copied %s (%s) of %s in %.1f s", counted(int(o.records), "record"), decimalBytes(float64(o.bytes)), counted(o.topics, "topic"), o.took.Seconds())
	for _, note := range []struct {
		applies bool
		text    string
		status  error
	}{
		{o.withGroups, counted(o.groups, "group") + " carried over", nil},
		{o.lost > 0, counted(int(o.lost), "offset") + " lost to retention", exitStatus(exitLost)},
		{o.damaged > 0, counted(int(o.damaged), "offset") + " left out as unreadable", exitStatus(exitLost)},
		{o.doubtful > 0, counted(o.doubtful, "topic") + " may hold deleted keys", exitStatus(exitLost)},
		{o.failed > 0, counted(o.failed, "topic") + " failed", exitStatus(exitFailed)},
		{o.interrupted, "interrupted, so run it again for the rest", exitStatus(exitFailed)},
	} {
		if note.applies {
			line, status = line+"; "+note.text, note.status
		}
	}
	_, err := fmt.Fprintln(w, line)
	return cmp.Or(err, status)
}
