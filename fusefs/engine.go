package fusefs

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/tree"
	"topicfs/internal/vfs/tree/selfdir"
)

// The helper is this same program, started again. It is caught before main, so that a
// program which knows nothing of it does not run a second time.
func init() { //nolint:gochecknoinits // nothing else runs before another module's main
	if len(os.Args) > 0 && os.Args[0] == subtype && RunHelper(os.Args) {
		os.Exit(0)
	}
}

// MountEngine mounts an open source on an empty folder, and returns once it is usable.
// The program may go on using e. Close the Server first, and then e.
//
// The files are for other processes. One that uses its own mount can deadlock, and
// then cannot be killed.
func MountEngine(e *engine.Engine, mountpoint string, opts Options) (*Server, error) {
	opened, folder := e.Options(), e.Source().Traits().Folder
	if _, err := ClearDead(mountpoint); err != nil {
		return nil, err
	}
	if err := checkMountpoint(mountpoint, folder); err != nil {
		return nil, err
	}
	refusals := selfdir.NewErrorLog(cmp.Or(opts.Log, opened.Log).Handler())
	opts.Log = slog.New(refusals)
	opts.Source, opts.ReadOnly = cmp.Or(opts.Source, folder), opts.ReadOnly || opened.ReadOnly
	return Mount(tree.New(e, tree.Options{
		Settings: opened.Settings, Log: opts.Log, Errors: refusals, Now: opened.Now, SharedEngine: true,
	}), nil, mountpoint, opts)
}

// checkMountpoint refuses a mount that would hide files, or lie in its own source's folder.
func checkMountpoint(mountpoint, folder string) error {
	entries, err := os.ReadDir(mountpoint)
	if err != nil {
		return err
	}
	if len(entries) > 0 {
		return fault.Invalid.Errorf("the mount point %s is not empty, and a mount would hide %s", mountpoint, entries[0].Name())
	}
	if folder == "" {
		return nil
	}
	if mountpoint, err = canonical(mountpoint); err != nil {
		return err
	}
	if folder, err = canonical(folder); err != nil {
		return err
	}
	if path, err := filepath.Rel(folder, mountpoint); err == nil && filepath.IsLocal(path) {
		return fault.Invalid.Errorf("the mount point %s lies in the source's folder %s", mountpoint, folder)
	}
	return nil
}
