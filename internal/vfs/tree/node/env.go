package node

import (
	"log/slog"
	"os"
	"time"

	"topicfs/engine"
	"topicfs/internal/base/budget"
	"topicfs/internal/groups"
	"topicfs/internal/source"
)

// What one mount may take of the pools of the process.
const (
	// writersBytes bounds unfinished lines, staged records, unread receipts and keys that are open to write.
	writersBytes = 256 << 20
	// readersBytes bounds all else that open files hold, but for the buffers of views.
	readersBytes = 256 << 20
)

// Env is what the nodes of one tree share.
type Env struct {
	Engine *engine.Engine
	Traits source.Traits
	Groups groups.Directory
	Owner  engine.Access // of all that lies outside the topics
	Log    *slog.Logger
	Now    func() time.Time
	// TellUser keeps a refusal for a user who may not read the whole error log.
	TellUser func(user uint32, at time.Time, path string, err error)

	started          time.Time
	writers, readers *budget.Budget
}

// NewEnv returns the Env of an open source. The caller sets TellUser.
func NewEnv(e *engine.Engine, log *slog.Logger, now func() time.Time) *Env {
	return &Env{
		Engine: e, Traits: e.Source().Traits(), Groups: groups.Of(e.Source()), Log: log, Now: now, started: now(),
		Owner: engine.Access{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Mode: 0o755},
		writers: budget.New(budget.Writers, writersBytes, "unfinished lines, staged records, unread receipts and keys that are open to write",
			"end the lines, stage less at a time, read the receipts or close the files that writers hold open"),
		readers: budget.New(budget.Readers, readersBytes, "open keys, listings and views, and records that are read in part",
			"close some files, or end the readers that have stalled; fuser -m lists who has them"),
	}
}

// IsPrivileged reports whether a user is root or the daemon's own.
func (e *Env) IsPrivileged(user uint32) bool { return user == 0 || user == e.Owner.UID }

func (e *Env) CheckWritable() error { return source.CheckWritable(e.Engine.Source()) }

func (e *Env) WritersAccount(user uint32) budget.Account {
	return e.writers.For(user, e.IsPrivileged(user))
}

// ReadersAccount is what a user's open files are charged to.
func (e *Env) ReadersAccount(user uint32) budget.Account {
	return e.readers.For(user, e.IsPrivileged(user))
}
