// Package selfdir has .topicfs/, which describes the mount, and the error log that it shows.
package selfdir

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"topicfs/internal/base/settings"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/groupdir"
	"topicfs/internal/vfs/tree/node"
)

// Name is the folder's name in the root.
const Name = ".topicfs"

const privateMask fs.FileMode = 0o400

//go:embed help.txt
var helpText string

// Folder is .topicfs. What may tell of other users' topics is private.
type Folder struct {
	node.Base
	Errors    *ErrorLog
	Settings  *settings.Mount       // may be nil
	Metrics   func(io.Writer) error // may be nil
	DaemonPID int                   // or 0 if it is this process
}

func (f *Folder) List(context.Context) ([]vfs.Entry, error) {
	names := []string{"config", errorsName, "help", "metrics", "notices"}
	if _, hasArchive := source.ArchiveStatus(f.Env.Engine.Source()); hasArchive {
		names = slices.Insert(names, 0, archiveName)
	}
	if _, isStore := f.Env.Engine.Source().(source.Store); isStore {
		names = slices.Concat([]string{aclsName}, names, []string{usersName})
	}
	return append(node.Files(names...), node.Folders("groups")...), nil
}

func (f *Folder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	public, private := f.Child(name, node.ReadMask, vfs.Flags{}), f.Child(name, privateMask, vfs.Flags{})
	store, isStore := f.Env.Engine.Source().(source.Store)
	switch name {
	case usersName:
		if isStore {
			return f.usersFile(store), nil
		}
	case aclsName:
		if isStore {
			return f.aclsFile(store), nil
		}
	case "help":
		return &node.Generated{Base: public, Render: node.Constant(helpText)}, nil
	case "pid":
		return &node.Generated{Base: public, Render: node.Constant(fmt.Sprintln(cmp.Or(f.DaemonPID, os.Getpid())))}, nil
	case "server.pid":
		return &node.Generated{Base: public, Render: node.Constant(fmt.Sprintln(os.Getpid()))}, nil
	case "config":
		return &node.Generated{Base: private, Render: f.renderConfig}, nil
	case archiveName:
		if _, hasArchive := source.ArchiveStatus(f.Env.Engine.Source()); hasArchive {
			return &node.Generated{Base: private, Render: f.renderArchive}, nil
		}
	case "groups":
		return groupdir.All(&f.Base), nil
	case "metrics":
		return &node.Generated{Base: private, Render: f.renderMetrics}, nil
	case errorsName:
		return &errorsFile{Base: private, lines: func() *recentLines { return f.Errors.lines }}, nil
	case "notices":
		return &errorsFile{Base: private, lines: func() *recentLines { return f.Errors.notices }}, nil
	}
	if user, ok := parseErrorsUser(name); ok {
		return &errorsFile{Base: private, user: user, lines: func() *recentLines { return f.Errors.users.of(user, false) }}, nil
	}
	return nil, node.ErrAbsent()
}

func (f *Folder) renderConfig(context.Context) ([]byte, error) {
	if f.Settings == nil {
		return nil, nil
	}
	return settings.Render(f.Settings.Entries()), nil
}

func (f *Folder) renderMetrics(context.Context) ([]byte, error) {
	if f.Metrics == nil {
		return nil, nil
	}
	var text bytes.Buffer
	err := f.Metrics(&text)
	return text.Bytes(), err
}
