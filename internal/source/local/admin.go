package local

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"io/fs"
	"maps"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// clusterIDName is a mirrored file, made when the folder is first served to Kafka's clients.
const clusterIDName = "topicfs.cluster"

// ClusterID implements source.Admin. Nothing stored depends on the id, so a damaged one is replaced.
func (s *Store) ClusterID() (string, error) {
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	path := s.path(clusterIDName)
	stored, err := disk.ReadMirrored(s.disk, path)
	if errors.Is(err, fault.Damaged) {
		s.report(path, fault.Damaged.Errorf("the cluster gets a new id: %w", err).Remedy("restart the clients that knew the old one"))
	} else if !errors.Is(err, fs.ErrNotExist) {
		return string(stored), err
	}
	var random [16]byte
	_, _ = rand.Read(random[:]) // it never fails
	random[0] &= 0x7f           // or the id could start with a dash, and pass for a flag
	id := base64.RawURLEncoding.EncodeToString(random[:])
	return id, s.withRoom(func() error { return disk.WriteMirrored(s.disk, path, []byte(id)) })
}

// Reconfigure implements source.Admin.
func (s *Store) Reconfigure(_ context.Context, name string, validateOnly bool, alter func(config map[string]string) error) error {
	t, err := s.find(name)
	if err != nil {
		return err
	}
	alterCopy := func(meta *metadata) error {
		config := map[string]string{}
		maps.Copy(config, meta.Config)
		meta.Config = config
		return alter(config)
	}
	if validateOnly {
		meta := t.state.Load().meta
		if err = alterCopy(&meta); err == nil {
			_, err = s.settings.Topic(meta.Config)
		}
		return err
	}
	if err = t.change(alterCopy); err == nil && s.nearlyFull() {
		s.maintain(t.parts(), (*part).expireNow) // a lower retention is then meant to free room now
	}
	return err
}
