package consume

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"syscall"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/format"
)

// destination is an append file whose records are stored in one step with a commit.
type destination struct {
	path  string
	topic string // its topic's folder
	// sameTopic says that this is the group's own.
	sameTopic bool
	// apart says that it is on another mount than the group. The records are then synced first, and the commit follows.
	apart bool
}

func openOutput(g group, name string) (*destination, error) {
	d, err := openDestination(g, name)
	if err != nil || !d.sameTopic {
		return d, err
	}
	// One partition may feed another.
	if scope := path.Dir(d.path); scope != d.topic && g.scope != g.topic && path.Base(scope) != path.Base(g.scope) {
		return d, nil
	}
	return nil, fault.Invalid.Errorf("what is stored in %s would come back as input for ever", name).
		Remedy("give the output a topic of its own")
}

func openDestination(g group, name string) (*destination, error) {
	resolved, err := g.files.resolve(name)
	if err != nil {
		return nil, err
	}
	if stem, _ := format.CutSuffix(path.Base(resolved)); stem != "append" {
		return nil, fault.Invalid.Errorf("%s is not an append file", name).
			Remedy("name a topic's append, append.kv, append.jsonl or append.raw")
	}
	d := &destination{path: resolved}
	trial := d.stage(g.files)
	if trial.close(); isAbsent(trial.err) {
		return nil, fault.Invalid.Errorf("%s cannot take part in a transaction", name).Remedy("name a file on a mount of topicfs")
	} else if trial.err != nil {
		return nil, trial.err
	}
	if d.topic, err = topicOf(g.files, path.Dir(resolved)); err != nil {
		return nil, err
	}
	from, fromErr := g.files.identify(g.topic)
	to, toErr := g.files.identify(d.topic)
	d.apart, d.sameTopic = from.device != to.device, from == to
	return d, errors.Join(fromErr, toErr)
}

// stage is an open append.staged. After its first error it does nothing more.
type stage struct {
	file  file
	token string
	err   error
}

func (d *destination) stage(from files) *stage {
	opened, err := from.open(d.path+".staged", os.O_RDWR)
	if err != nil {
		return &stage{err: err}
	}
	token, err := bufio.NewReader(opened).ReadString('\n')
	return &stage{opened, strings.TrimSpace(token), err}
}

func (s *stage) write(text io.Reader, buffer []byte) {
	if s.err == nil {
		// Hiding ReadFrom makes each write as large as the buffer.
		_, s.err = io.CopyBuffer(struct{ io.Writer }{s.file}, text, buffer)
	}
}

// close drops whatever has not been stored.
func (s *stage) close() {
	if s.file != nil {
		_ = s.file.Close() // it stores nothing
	}
}

// storeAndCommit stores the records that fill stages, and makes some commits, or does neither.
func (w *worker) storeAndCommit(to *destination, commits func(separator string) []byte, fill func() []*stage) error {
	tries := 0
	err := againIfStale(func() error {
		tries++
		return w.tryStoreAndCommit(to, commits, fill())
	})
	if tries > 1 && errors.Is(err, syscall.EEXIST) {
		return nil // the server had done it all, and crashed before it could say so
	}
	return err
}

func (w *worker) tryStoreAndCommit(to *destination, commits func(separator string) []byte, stages []*stage) (err error) {
	var tokens []string
	for _, staged := range stages {
		defer staged.close()
		tokens, err = append(tokens, staged.token), cmp.Or(err, staged.err)
	}
	if err == nil && !to.apart {
		return w.commitTo("commit.staged", fmt.Appendln(nil, strings.Join(tokens, " "), string(commits(" "))))
	}
	for i := 0; i < len(stages) && err == nil; i++ {
		err = stages[i].file.Sync()
	}
	if err != nil {
		return err
	}
	return w.commitTo("commit", commits("\n"))
}

// noteTopic comes before a claim. Jobs that are left keep the topic that they were claimed in.
func (w *worker) noteTopic() (err error) {
	if len(w.jobs) == 0 {
		w.topic, err = w.group.files.identify(w.group.topic)
	}
	return err
}

// commitTo writes to one of the group's files.
func (w *worker) commitTo(name string, lines []byte) error {
	commit, err := w.group.files.open(w.group.file(name), os.O_WRONLY)
	if err != nil {
		return err
	}
	topic, err := w.group.files.identify(w.group.topic)
	if err == nil && topic != w.topic {
		err = fmt.Errorf("%s was deleted and made again", w.group.topic)
	}
	if err != nil {
		return errors.Join(err, commit.Close())
	}
	return writeAndClose(commit, lines)
}

func writeAndClose(to file, lines []byte) error {
	_, err := to.Write(lines)
	// The close would only repeat the write's error.
	return cmp.Or(err, to.Close())
}

// isRefusedText tells a line that no topic with these settings would take from trouble with the source.
func isRefusedText(err error) bool {
	return errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EMSGSIZE) ||
		errors.Is(err, fault.Invalid) || errors.Is(err, fault.TooLarge)
}

// explainOutput makes bad output the batch's failure.
func (w *worker) explainOutput(err error) error {
	switch {
	case err == nil:
		return nil
	case isRefusedText(err):
		return &failure{cause: fmt.Errorf("its output was refused: %w", err)}
	case errors.Is(err, syscall.EDQUOT) || errors.Is(err, fault.OverLimit):
		return fault.OverLimit.Errorf("its output is too large to store in one step: %w", err).
			Remedy("make batches smaller with --max-records")
	}
	return errMaybeCommitted{err}
}

// errMaybeCommitted is trouble after the command has succeeded.
type errMaybeCommitted struct{ error }

func (e errMaybeCommitted) Unwrap() error { return e.error }
