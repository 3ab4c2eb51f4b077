// Package auth has the SASL users and the ACLs of a data folder: their lines of text, the check of a
// password, and Kafka's rules for which ACLs allow a request. Unix users are not its concern.
package auth

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"topicfs/internal/base/fault"
)

// The files that a Store keeps.
const (
	UsersFile = "topicfs.users"
	ACLsFile  = "topicfs.acls"
)

// maxFileBytes bounds each, since a change rewrites it. That is room for about 10,000 users, or 80,000 ACLs.
const maxFileBytes = 4 << 20

// Folder keeps the files.
type Folder interface {
	// ReadFile fails with fs.ErrNotExist for one that was never written.
	ReadFile(name string) ([]byte, error)
	// WriteFile replaces a file durably, and in one step.
	WriteFile(name string, content []byte) error
	// AwaitWrite returns once what was written is as safe as a sync makes records.
	AwaitWrite() error
}

// Store reads each file at its first use, so it must be their only writer. It is safe for concurrent use.
type Store struct {
	folder Folder
	log    *slog.Logger

	mu           sync.Mutex // held while a file is read or changed
	users        atomic.Pointer[Users]
	acls         atomic.Pointer[ACLs]
	usersChanged func(*Users)
}

// NewStore logs each change, with who has made it.
func NewStore(folder Folder, log *slog.Logger) *Store {
	return &Store{folder: folder, log: log, usersChanged: func(*Users) {}}
}

// Users returns them as they are now.
func (s *Store) Users() (*Users, error) { return current(s, &s.users, s.readUsers) }

// ACLs returns them as they are now.
func (s *Store) ACLs() (*ACLs, error) { return current(s, &s.acls, s.readACLs) }

func current[T any](s *Store, known *atomic.Pointer[T], read func() (*T, error)) (*T, error) {
	if value := known.Load(); value != nil {
		return value, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return load(known, read)
}

// load needs mu. It does not remember an error, which may pass.
func load[T any](known *atomic.Pointer[T], read func() (*T, error)) (value *T, err error) {
	if value = known.Load(); value == nil {
		if value, err = read(); err == nil {
			known.Store(value)
		}
	}
	return value, err
}

// readLines applies a file to a set, and returns its first line. A file is the lines that would make it.
func readLines[Set any](folder Folder, name string, parse func(string) (func(Set) error, error), set Set) (first string, err error) {
	content, err := folder.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	for line := range strings.Lines(string(content)) {
		line = strings.TrimSuffix(line, "\n")
		change, err := parse(line)
		if first = cmp.Or(first, line); err == nil {
			err = change(set)
		}
		if err != nil {
			return "", fault.Damaged.Errorf("%s has a line that this topicfs cannot read: %v", name, err).Remedy("use a newer topicfs")
		}
	}
	return first, err
}

// keyPrefix starts the first line of the users' file, which has the key for decoys.
const keyPrefix = "# "

func (s *Store) readUsers() (*Users, error) {
	set := UserSet{}
	first, err := readLines(s.folder, UsersFile, ParseUserLine, set)
	return newUsers(set, cmp.Or(strings.TrimPrefix(first, keyPrefix), rand.Text())), err
}

func (s *Store) readACLs() (*ACLs, error) {
	set := new(ACLs).edit()
	_, err := readLines(s.folder, ACLsFile, ParseACLLine, set)
	return set.result(), err
}

// OnUsersChange has changed called before each ChangeUsers returns. It must not use the store.
func (s *Store) OnUsersChange(changed func(*Users)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.usersChanged = changed
}

// ChangeUsers durably stores all that change does to the set, or nothing. Its names must have passed CheckName.
func (s *Store) ChangeUsers(who string, change func(UserSet)) error {
	if err := s.changeUsers(who, change); err != nil {
		return err
	}
	return s.folder.AwaitWrite()
}

func (s *Store) changeUsers(who string, change func(UserSet)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, err := load(&s.users, s.readUsers)
	if err != nil {
		return err
	}
	set := maps.Clone(old.credentials)
	if change(set); maps.Equal(set, old.credentials) {
		return nil
	}
	users := newUsers(set, old.decoyKey)
	if err := s.write(UsersFile, append([]byte(keyPrefix+old.decoyKey+"\n"), users.Text()...)); err != nil {
		return err
	}
	s.users.Store(users)
	s.usersChanged(users)
	changes := changeLog{log: s.log, path: ".topicfs/users", who: who}
	for _, login := range old.sorted {
		if !users.Has(login) {
			changes.add("removed the %s credential of %q", login.Mechanism, login.User)
		}
	}
	for _, login := range users.sorted {
		if set[login] != old.credentials[login] {
			changes.add("set the %s credential of %q", login.Mechanism, login.User)
		}
	}
	changes.end()
	return nil
}

// ChangeACLs durably stores all that change does to the set, or nothing.
func (s *Store) ChangeACLs(who string, change func(ACLSet)) error {
	if err := s.changeACLs(who, change); err != nil {
		return err
	}
	return s.folder.AwaitWrite()
}

func (s *Store) changeACLs(who string, change func(ACLSet)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, err := load(&s.acls, s.readACLs)
	if err != nil {
		return err
	}
	set := old.edit()
	if change(set); len(set.edits) == 0 {
		return nil
	}
	acls := set.result()
	if err := s.write(ACLsFile, acls.Text()); err != nil {
		return err
	}
	s.acls.Store(acls)
	changes := changeLog{log: s.log, path: ".topicfs/acls", who: who}
	for _, a := range set.edited() {
		if set.edits[a] {
			changes.add("added the ACL %.500s", a)
		} else {
			changes.add("removed the ACL %.500s", a)
		}
	}
	changes.end()
	return nil
}

func (s *Store) write(name string, content []byte) error {
	if len(content) > maxFileBytes {
		return fault.OverLimit.Errorf("%s would have %d lines, and over %d MiB", name, bytes.Count(content, []byte("\n")), maxFileBytes>>20).
			Remedy("remove some; one ACL with a prefix can stand for many")
	}
	return s.folder.WriteFile(name, content)
}

// changeLog only counts the rest of a large change, which would push all else out of the log.
type changeLog struct {
	log       *slog.Logger
	path, who string
	count     int
}

const maxLoggedChanges = 50

func (l *changeLog) add(format string, args ...any) {
	if l.count++; l.count <= maxLoggedChanges {
		l.log.Info(l.who+" "+fmt.Sprintf(format, args...), fault.PathKey, l.path)
	}
}

func (l *changeLog) end() {
	if more := l.count - maxLoggedChanges; more > 0 {
		l.log.Info(fmt.Sprintf("%s made %d more changes", l.who, more), fault.PathKey, l.path)
	}
}
