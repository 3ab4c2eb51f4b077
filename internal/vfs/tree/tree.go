// Package tree says what each path means. It knows nothing of FUSE, so that the
// mount and the commands that need no mount give the same answers.
package tree

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/ingest"
	"topicfs/internal/vfs/view"
)

// Options is what a Tree needs beside its engine. Any field may be nil.
type Options struct {
	Settings *settings.Mount
	// Log gets every refusal. It should pass through Errors.
	Log     *slog.Logger
	Errors  *ErrorLog
	Metrics func(io.Writer) error
	Now     func() time.Time
	// ExactSizes makes stat read a broker's folder, or fetch from a cluster, rather than estimate.
	ExactSizes bool
	// SharedEngine says that topics are also deleted by others who use the engine, so the kernel may not cache their names.
	SharedEngine bool
	// DaemonPID is what .topicfs/pid shows, if that is not this process.
	DaemonPID int
}

// Tree is a source seen as folders and files. It is safe for concurrent use.
type Tree struct {
	spareCores   view.Cores
	conditionals ingest.Conditionals
	staged       sync.Map // each open *stagedHandle, by its token

	engine  *engine.Engine
	decoded func(topic string) format.Format
	traits  source.Traits
	opts    Options
	budgets budgets
	drafts  drafts
	owner   engine.Access // of all that lies outside the topics
	started time.Time
}

// New returns the tree of an open source.
func New(e *engine.Engine, opts Options) *Tree {
	if opts.Errors == nil {
		opts.Errors = NewErrorLog(slog.DiscardHandler)
	}
	if opts.Log == nil {
		opts.Log = slog.New(opts.Errors)
	}
	if opts.Now == nil {
		opts.Now = time.Now
	}
	return &Tree{
		engine:  e,
		decoded: newDecoded(opts),
		traits:  e.Source().Traits(),
		opts:    opts,
		budgets: newBudgets(),
		owner:   engine.Access{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Mode: 0o755},
		started: opts.Now(),
	}
}

// Traits says what the source can do.
func (t *Tree) Traits() source.Traits { return t.traits }

// Root returns the folder that holds the topics.
func (t *Tree) Root() vfs.Folder {
	return &root{baseNode{tree: t, partition: engine.AllPartitions, inode: rootInode, mask: folderMask}}
}

// Report says why something at path was refused, and what can be done about it.
func (t *Tree) Report(path string, err error) { t.ReportTo(t.owner.UID, path, err) }

// ReportTo is Report for a user's call, which that user can then read of too.
func (t *Tree) ReportTo(user uint32, path string, err error) {
	var kind fault.Kind
	if fault.RemedyOf(err) == "" && errors.As(err, &kind) {
		err = kind.Errorf("%w", err).Remedy("%s", generalRemedy(kind))
	}
	fault.Report(t.opts.Log, printable(path), err)
	if !t.isPrivileged(user) {
		now := t.opts.Now()
		t.opts.Errors.users.of(user, true).add(errorLine(now, printable(path), err.Error(), fault.RemedyOf(err)), now)
	}
}

// generalRemedy is for errors that bring none of their own.
func generalRemedy(kind fault.Kind) string {
	switch kind {
	case fault.Stale, fault.NotFound:
		return "open the path again"
	case fault.ReadOnly:
		return "write to a source that is mounted writable"
	case fault.Damaged:
		return "run topicfs check on the data folder"
	case fault.NoSpace:
		return "lower a topic's retention and write clean to its ctl, or delete a topic"
	case fault.Timeout, fault.Busy:
		return "try again later"
	case fault.Closed:
		return "mount it again"
	}
	return "see .topicfs/help"
}

// isPrivileged reports whether a user is root or the daemon's own.
func (t *Tree) isPrivileged(user uint32) bool { return user == 0 || user == t.owner.UID }

func (t *Tree) checkWritable() error {
	if t.traits.ReadOnly {
		return fault.ReadOnly.Errorf("the source is read-only")
	}
	return nil
}
