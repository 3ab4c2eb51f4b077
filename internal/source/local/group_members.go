package local

import (
	"context"
	"errors"
	"strings"

	"topicfs/internal/base/disk"
	"topicfs/internal/source"
)

// membersPrefix starts the name of the mirrored file that lists a group's members. A hash of the group's name follows.
const membersPrefix = "topicfs.members."

func (s *Store) SetMemberLister(lister source.MemberLister) { s.members.Store(&lister) }

func (s *Store) Members(_ context.Context, name string) (source.Membership, error) {
	if lister := s.members.Load(); lister != nil {
		return (*lister).Members(name), nil
	}
	return source.Membership{State: source.GroupEmpty}, nil
}

func (s *Store) IfNoMembers(name string, change func() error) error {
	if lister := s.members.Load(); lister != nil {
		return (*lister).IfNoMembers(name, change)
	}
	return change()
}

// SaveMembers needs no lock, since the coordinator serialises the calls for one group.
func (s *Store) SaveMembers(name string, record []byte) error {
	if err := s.checkOpen(); err != nil {
		return err
	}
	path := s.path(membersPrefix + hashOf(name))
	if len(record) == 0 {
		// If the removal is lost in a power cut, the members come back and time out.
		return disk.RemoveIfPresent(s.disk, path)
	}
	return s.explainFull(disk.WriteMirrored(s.disk, path, record))
}

func (s *Store) SavedMembers() (records [][]byte, err error) {
	entries, err := s.disk.ReadDir(s.dir)
	for _, entry := range entries {
		// A topic may have such a name too, but its file and folders add a suffix.
		hash, found := strings.CutPrefix(entry.Name(), membersPrefix)
		if !found || len(hash) != len(hashOf("")) || strings.ContainsAny(hash, ".-") {
			continue
		}
		record, readErr := disk.ReadMirrored(s.disk, s.path(entry.Name()))
		if err = errors.Join(err, readErr); readErr == nil {
			records = append(records, record)
		}
	}
	return records, err
}
