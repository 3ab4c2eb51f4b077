package selfdir

import (
	"context"
	"fmt"
	"io/fs"

	"topicfs/internal/auth"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/ingest"
	"topicfs/internal/vfs/tree/node"
)

// Only a data folder has these two files.
const usersName, aclsName = "users", "acls"

const ownerMask fs.FileMode = 0o600

func (f *Folder) usersFile(store source.Store) vfs.File {
	file := &node.Generated{Base: f.Child(usersName, ownerMask, vfs.Flags{})}
	file.Render = func(context.Context) ([]byte, error) {
		users, err := store.Auth().Users()
		if err != nil {
			return nil, err
		}
		return users.Text(), nil
	}
	file.Sink = sinkOf(auth.ParseUserLine, store.Auth().ChangeUsers)
	return file
}

func (f *Folder) aclsFile(store source.Store) vfs.File {
	file := &node.Generated{Base: f.Child(aclsName, ownerMask, vfs.Flags{})}
	file.Render = func(context.Context) ([]byte, error) {
		acls, err := store.Auth().ACLs()
		if err != nil {
			return nil, err
		}
		return acls.Text(), nil
	}
	file.Sink = sinkOf(auth.ParseACLLine, store.Auth().ChangeACLs)
	return file
}

// sinkOf refuses a descriptor that does not append. Whoever saves the file without some line means that right to end,
// while whoever writes one line with > means the others to stay, and the two cannot be told apart.
func sinkOf[Set any](parse func(string) (func(Set) error, error), store func(who string, change func(Set)) error) node.NewSink {
	return func(_ context.Context, mode vfs.OpenMode) (ingest.LineSink, error) {
		if !mode.Append {
			return nil, fault.NotPermitted.Errorf("this file cannot be replaced or edited").
				Remedy("append to it with >>, and start a line with remove to take something away")
		}
		return &changeSink[Set]{who: fmt.Sprint("user ", mode.User), parse: parse, store: store}, nil
	}
}

// changeSink stores the lines of one write together.
type changeSink[Set any] struct {
	who     string
	parse   func(string) (func(Set) error, error)
	store   func(who string, change func(Set)) error
	changes []func(Set) error
}

func (s *changeSink[Set]) Line(_ context.Context, line []byte) error {
	change, err := s.parse(string(line))
	if err == nil {
		s.changes = append(s.changes, change)
	}
	return err
}

func (s *changeSink[Set]) Check(_ context.Context, line []byte) error {
	_, err := s.parse(string(line))
	return err
}

// Flush stores the changes before the first that fails.
func (s *changeSink[Set]) Flush(context.Context) (refusal error) {
	changes := s.changes
	if s.changes = nil; len(changes) == 0 {
		return nil
	}
	err := s.store(s.who, func(set Set) {
		for i := 0; i < len(changes) && refusal == nil; i++ {
			refusal = changes[i](set)
		}
	})
	if err != nil {
		return err
	}
	return refusal
}
