// Package tree says what each path means. It knows nothing of FUSE, so that the
// mount and the commands that need no mount give the same answers.
//
// This package has the root, and the folders of topics, of partitions and of merged topics. What lies in those is in its subpackages:
//
//	viewfile    log, follow, pending, offset/, time/, history/ and parts/
//	appendfile  append, with its suffixes
//	topicfile   config, ctl and status
//	groupdir    groups/ and .topicfs/groups/
//	keydir      keys/
//	segmentdir  segments/
//	selfdir     .topicfs/
package tree

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"topicfs/engine"
	"topicfs/internal/base/settings"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format/schema"
	"topicfs/internal/vfs/tree/appendfile"
	"topicfs/internal/vfs/tree/groupdir"
	"topicfs/internal/vfs/tree/keydir"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/tree/selfdir"
	"topicfs/internal/vfs/tree/viewfile"
)

// Options is what a Tree needs beside its engine. Any field may be nil.
type Options struct {
	Settings *settings.Mount
	// Log gets every refusal. It should pass through Errors.
	Log     *slog.Logger
	Errors  *selfdir.ErrorLog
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
	*node.Env
	opts    Options
	views   *viewfile.Files
	appends appendfile.Files
	drafts  keydir.Drafts
	workers groupdir.Workers
}

// New returns the tree of an open source.
func New(e *engine.Engine, opts Options) *Tree {
	if opts.Errors == nil {
		opts.Errors = selfdir.NewErrorLog(slog.DiscardHandler)
	}
	if opts.Log == nil {
		opts.Log = slog.New(opts.Errors)
	}
	if opts.Now == nil {
		opts.Now = time.Now
	}
	registry, warnings := new(schema.Registry), []string(nil)
	if opts.Settings != nil {
		registry, warnings = schema.NewRegistry(opts.Settings.Client)
	}
	for _, warning := range warnings {
		opts.Log.Warn(warning)
	}
	env := node.NewEnv(e, opts.Log, opts.Now)
	env.TellUser = opts.Errors.TellUser
	return &Tree{Env: env, opts: opts, views: viewfile.New(registry, opts.ExactSizes)}
}

// Root returns the folder that holds the topics.
func (t *Tree) Root() vfs.Folder { return &root{node.Root(t.Env), t} }

// IsAboutMount reports whether a path is the root or lies in .topicfs/, and is found without asking the source.
func IsAboutMount(path string) bool {
	return path == "" || path == selfdir.Name || strings.HasPrefix(path, selfdir.Name+"/") && strings.Count(path, "/") == 1
}

// root holds the topics.
type root struct {
	node.Base
	tree *Tree
}

func (r *root) Lookup(ctx context.Context, name string) (vfs.Node, error) {
	at := r.Child(name, node.FolderMask, vfs.Flags{Cacheable: !r.tree.opts.SharedEngine})
	if name == selfdir.Name {
		opts := r.tree.opts
		return &selfdir.Folder{Base: at, Errors: opts.Errors, Settings: opts.Settings, Metrics: opts.Metrics, DaemonPID: opts.DaemonPID}, nil
	}
	if isMerged(name) {
		return r.merged(ctx, name)
	}
	topic, err := r.Env.Engine.Topic(ctx, name)
	if err != nil {
		return nil, err
	}
	at.SetTopics(topic)
	return &topicFolder{at, r.tree}, nil
}

func (r *root) List(ctx context.Context) ([]vfs.Entry, error) {
	names, err := r.Env.Engine.Topics(ctx)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == selfdir.Name })
	return append(node.Folders(selfdir.Name), node.Folders(others...)...), nil
}

func (r *root) Mkdir(ctx context.Context, name string, access engine.Access) error {
	return r.Env.Engine.CreateTopic(ctx, name, access)
}

// Rmdir keeps a topic that holds records, since many programs remove any folder that lets them.
func (r *root) Rmdir(ctx context.Context, name string, user uint32) error {
	if name == selfdir.Name || isMerged(name) {
		return node.ErrFixed("removed")
	}
	topic, err := r.Env.Engine.Topic(ctx, name)
	if err != nil {
		return err
	}
	return topic.DeleterFor(user).DeleteIfEmpty(ctx)
}

// Sync covers every topic, as one who syncs the mount point expects.
func (r *root) Sync(ctx context.Context) error {
	names, err := r.Env.Engine.Topics(ctx)
	for _, name := range names {
		if topic, lookupErr := r.Lookup(ctx, name); lookupErr == nil {
			err = cmp.Or(err, topic.Sync(ctx))
		}
	}
	return err
}
