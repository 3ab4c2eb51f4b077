package tree

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"os"

	"topicfs/internal/base/settings"
	"topicfs/internal/vfs"
)

const selfName = ".topicfs"

//go:embed help.txt
var helpText string

// selfFolder describes the mount. What may tell of other users' topics is private.
type selfFolder struct{ fixedFolder }

func (f *selfFolder) List(context.Context) ([]vfs.Entry, error) {
	return append(files("config", errorsName, "help", "metrics", noticesName), folders("groups")...), nil
}

func (f *selfFolder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	public, private := f.child(name, readMask, vfs.Flags{}), f.child(name, privateMask, vfs.Flags{})
	log := f.tree.opts.Errors
	switch name {
	case "help":
		return &generated{baseNode: public, render: constant(helpText)}, nil
	case "pid":
		return &generated{baseNode: public, render: constant(fmt.Sprintln(cmp.Or(f.tree.opts.DaemonPID, os.Getpid())))}, nil
	case "server.pid":
		return &generated{baseNode: public, render: constant(fmt.Sprintln(os.Getpid()))}, nil
	case "config":
		return &generated{baseNode: private, render: f.renderConfig}, nil
	case "groups":
		return f.allGroupsFolder(name), nil
	case "metrics":
		return &generated{baseNode: private, render: f.renderMetrics}, nil
	case errorsName:
		return &errorsFile{baseNode: private, lines: func() *recentLines { return log.lines }}, nil
	case noticesName:
		return &errorsFile{baseNode: private, lines: func() *recentLines { return log.notices }}, nil
	}
	if user, ok := parseErrorsUser(name); ok {
		return &errorsFile{baseNode: private, user: user, lines: func() *recentLines { return log.users.of(user, false) }}, nil
	}
	return nil, errAbsent()
}

func constant(text string) func(context.Context) ([]byte, error) {
	return func(context.Context) ([]byte, error) { return []byte(text), nil }
}

func (f *selfFolder) renderConfig(context.Context) ([]byte, error) {
	if f.tree.opts.Settings == nil {
		return nil, nil
	}
	return settings.Render(f.tree.opts.Settings.Entries()), nil
}

func (f *selfFolder) renderMetrics(context.Context) ([]byte, error) {
	if f.tree.opts.Metrics == nil {
		return nil, nil
	}
	var text bytes.Buffer
	err := f.tree.opts.Metrics(&text)
	return text.Bytes(), err
}
