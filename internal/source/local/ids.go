package local

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"io/fs"
	"strconv"
	"sync"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

const (
	// clusterIDName is a mirrored file, made when the folder is first served to Kafka's clients.
	clusterIDName = "topicfs.cluster"
	// producerIDsName holds the first id that is not reserved.
	producerIDsName = "topicfs.producers"
	// producerIDBlock ids are reserved at a time, so that few producers wait for a sync.
	producerIDBlock = 1000
)

// ClusterID replaces an id that is damaged, since nothing stored depends on it.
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
	defer s.archive.changed()
	return id, s.withRoom(func() error { return disk.WriteMirrored(s.disk, path, []byte(id)) })
}

// producerIDs is what is left of the reserved block.
type producerIDs struct {
	mu        sync.Mutex
	next, end int64
}

func (s *Store) NewProducerID() (int64, error) {
	ids := &s.producerIDs
	ids.mu.Lock()
	defer ids.mu.Unlock()
	if ids.next == ids.end {
		first, err := s.reserveProducerIDs(ids.end)
		if err != nil {
			return 0, err
		}
		ids.next, ids.end = first, first+producerIDBlock
	}
	ids.next++
	return ids.next - 1, nil
}

// reserveProducerIDs starts a block no lower than the time in microseconds. That keeps its ids apart
// from those in batches that were copied from Kafka, and from our own if the file is lost or put back.
func (s *Store) reserveProducerIDs(minID int64) (first int64, err error) {
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	if err := s.checkOpen(); err != nil {
		return 0, err
	}
	path := s.path(producerIDsName)
	text, err := disk.ReadMirrored(s.disk, path)
	if errors.Is(err, fault.Damaged) {
		s.report(path, fault.Damaged.Errorf("producer ids go on from the time of day: %w", err).Remedy("check the disk"))
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	stored, _ := strconv.ParseInt(string(text), 10, 64) // 0 without a file
	first = max(minID, stored, s.now().UnixMicro())
	defer s.archive.changed()
	return first, s.withRoom(func() error {
		return disk.WriteMirrored(s.disk, path, strconv.AppendInt(nil, first+producerIDBlock, 10))
	})
}
