package local

import (
	"path/filepath"

	"topicfs/internal/base/disk"
	"topicfs/internal/source"
)

// promotedName is an empty file beside a copy's checkpoint. The checkpoint itself stays, so that a later copy can go on.
const promotedName = "promoted"

func (t *topic) AwaitsPromotion() (bool, error) {
	if isCopy, err := t.hasFile(source.CopyCheckpointName); !isCopy {
		return false, err
	}
	promoted, err := t.hasFile(promotedName)
	return !promoted, err
}

func (t *topic) hasFile(name string) (bool, error) { return t.store.exists(filepath.Join(t.dir, name)) }

func (t *topic) Promote() error {
	s := t.store
	s.changeMu.Lock() // or the folder's name could pass to another topic
	defer s.changeMu.Unlock()
	if err := t.alive(); err != nil {
		return err
	}
	if awaits, err := t.AwaitsPromotion(); !awaits {
		return err
	}
	defer s.archive.changed()
	return s.withRoom(func() error { return disk.WriteAtomic(s.disk, filepath.Join(t.dir, promotedName), nil) })
}

func (t *topic) Demote() error {
	t.store.changeMu.Lock()
	defer t.store.changeMu.Unlock()
	t.isNoCopy, t.isDemoted = false, true
	defer t.store.archive.changed()
	if promoted, err := t.hasFile(promotedName); !promoted {
		return err
	}
	if err := t.store.disk.Remove(filepath.Join(t.dir, promotedName)); err != nil {
		return err
	}
	return t.store.disk.SyncDir(t.dir)
}

// mayClean is false for a topic that awaits its promotion, and if the disk cannot tell.
func (t *topic) mayClean() (bool, error) {
	awaits, err := t.AwaitsPromotion()
	return !awaits && err == nil, err
}
