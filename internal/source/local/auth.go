package local

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"topicfs/internal/auth"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// authFiles are mirrored. Neither exists until it is first written.
var authFiles = []string{auth.UsersFile, auth.ACLsFile}

func (s *Store) Auth() *auth.Store {
	if s.readOnly { // the folder's writer may have changed them
		return auth.NewStore(authFolder{s}, s.log)
	}
	return s.auth
}

// authFolder implements auth.Folder.
type authFolder struct{ *Store }

func (s authFolder) ReadFile(name string) ([]byte, error) {
	return disk.ReadMirrored(s.disk, s.path(name))
}

// WriteFile may use the reserve, so that a user can be removed while the disk is full.
func (s authFolder) WriteFile(name string, content []byte) error {
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	if err := cmp.Or(s.checkOpen(), s.archive.fenced()); err != nil {
		return err
	}
	defer s.archive.changed()
	return s.withRoom(func() error { return disk.WriteMirrored(s.disk, s.path(name), content) })
}

// AwaitWrite comes after the change has taken effect, since a right must end even while the archive is away.
func (s authFolder) AwaitWrite() error {
	if !s.settings.ArchiveSync || s.archive.writer == nil {
		return nil
	}
	return s.archive.writer.Await(s.life, time.Now())
}

// authFile sets a file that is lost aside. Without it nobody can log in, or has any right.
func (i *inspection) authFile(name string) error {
	path := filepath.Join(i.dir, name)
	payload, err := disk.ReadMirrored(i.disk, path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, fault.Damaged):
		return i.foundLost(err, "set the file aside; add its lines again", func() error { return i.setAside(path) })
	case err != nil:
		return err
	}
	if _, err = disk.CheckMirrored(i.disk, path, false); errors.Is(err, fault.Damaged) {
		return i.found(err, "restored a bad copy from the good one", func() error { return disk.WriteMirrored(i.disk, path, payload) })
	}
	return err
}
