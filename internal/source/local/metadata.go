package local

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// What follows a topic's name in the root. After the longest name, the first two still fit in NAME_MAX.
const (
	liveSuffix    = ".topic" // its metadata
	deletedSuffix = ".gone"  // the same file, while a deletion is being finished
	trashSuffix   = "-delete"
)

// metadata is the content of a topic's file, which is mirrored JSON.
type metadata struct {
	ID         string            `json:"id"` // 32 hex digits
	Partitions int               `json:"partitions"`
	UID        uint32            `json:"uid"`
	GID        uint32            `json:"gid"`
	Mode       fs.FileMode       `json:"mode"`
	CreatedMs  int64             `json:"created_ms"`
	Config     map[string]string `json:"config,omitempty"`
	// Permissions is by path in the topic.
	Permissions map[string]source.Permissions `json:"rights,omitempty"`
}

func newMetadata(partitions int, access source.Access, now time.Time) metadata {
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	m := metadata{ID: hex.EncodeToString(id[:]), Partitions: partitions, CreatedMs: now.UnixMilli()}
	m.setAccess(access)
	return m
}

// clone returns a copy whose maps may be changed, and are not nil.
func (m *metadata) clone() metadata {
	copied := *m
	copied.Config, copied.Permissions = map[string]string{}, map[string]source.Permissions{}
	maps.Copy(copied.Config, m.Config)
	maps.Copy(copied.Permissions, m.Permissions)
	return copied
}

func (m *metadata) setAccess(a source.Access) { m.UID, m.GID, m.Mode = a.UID, a.GID, a.Mode }

// info leaves the settings out.
func (m *metadata) info(name string) source.Info {
	info := source.Info{
		Name: name, Partitions: m.Partitions, Created: time.UnixMilli(m.CreatedMs),
		Access: source.Access{UID: m.UID, GID: m.GID, Mode: m.Mode},
	}
	id, _ := hex.DecodeString(m.ID) // checked when it was read
	copy(info.ID[:], id)
	return info
}

// readJSON reads a mirrored file. One that holds no JSON of this shape is fault.Damaged too.
func readJSON[T any](fsys disk.FS, path string, into *T) error {
	payload, err := disk.ReadMirrored(fsys, path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(payload, into); err != nil {
		return fault.Damaged.Errorf("%s: %w", path, err)
	}
	return nil
}

func readMetadata(fsys disk.FS, path string) (m metadata, err error) {
	payload, err := disk.ReadMirrored(fsys, path)
	if err != nil {
		return m, err
	}
	return decodeMetadata(payload, path)
}

func decodeMetadata(payload []byte, path string) (m metadata, err error) {
	if err := json.Unmarshal(payload, &m); err != nil {
		return m, fault.Damaged.Errorf("%s: %w", path, err)
	}
	if !isID(m.ID) || m.Partitions < 1 || m.Partitions > maxPartitions {
		return m, fault.Damaged.Errorf("%s has no valid id or number of partitions", path)
	}
	return m, nil
}

func writeJSON[T any](fsys disk.FS, path string, content T) error {
	payload, err := json.Marshal(content)
	if err != nil {
		return err
	}
	return disk.WriteMirrored(fsys, path, payload)
}

func isID(text string) bool {
	id, err := hex.DecodeString(text)
	return err == nil && len(id) == len(source.Info{}.ID)
}

func (s *Store) path(name string) string { return filepath.Join(s.dir, name) }

// eachFile visits the files in the root whose names are a stem and this suffix. It stops at the first error.
func (s *Store) eachFile(suffix string, visit func(stem, path string) error) error {
	entries, err := s.disk.ReadDir(s.dir)
	for _, entry := range entries {
		if stem, found := strings.CutSuffix(entry.Name(), suffix); err == nil && found && !entry.IsDir() {
			err = visit(stem, s.path(entry.Name()))
		}
	}
	return err
}

func (s *Store) exists(path string) (bool, error) {
	_, err := s.disk.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// trashName is Kafka's name for a deleted partition's folder. The id keeps it
// unique where the topic's name must be cut to fit.
func trashName(topic string, number int, id string) string {
	tail := fmt.Sprintf("-%d.%s%s", number, id, trashSuffix)
	return topic[:min(len(topic), syscall.NAME_MAX-len(tail))] + tail
}

func isTrashName(name string) bool {
	rest, found := strings.CutSuffix(name, trashSuffix)
	return found && isID(strings.TrimPrefix(filepath.Ext(rest), "."))
}
