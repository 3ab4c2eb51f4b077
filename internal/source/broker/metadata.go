package broker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source/broker/kraft"
)

const metadataFolder = "__cluster_metadata-0"

// metadata follows the KRaft metadata log, where the folders hold one. Records can
// be read without it, so trouble with it is only reported.
type metadata struct {
	mu      sync.Mutex
	replay  replay
	image   *kraft.Image // nil while unknown
	failure string       // the last that was reported
	closed  bool
}

// metadataVersion changes whenever a description may.
type metadataVersion struct {
	image   *kraft.Image
	changes int
}

// description is what the metadata said of a topic. Its maps are nil if it said nothing.
type description struct {
	replicas  map[int][]int32
	overrides map[string]string
	// brokerConfigs is what was set at run time for all brokers, and then for this one.
	brokerConfigs [2]map[string]string
}

func (m *metadata) catchUp(ctx context.Context, root *root) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed || root.holders[metadataFolder] == nil {
		m.image = nil
		m.replay.close() // so that the replay starts again if the folder comes back
		return
	}
	err := m.read(ctx, root)
	if errors.Is(err, fault.Stale) {
		err = m.read(ctx, root)
	}
	if err != nil && ctx.Err() == nil && err.Error() != m.failure {
		m.failure = err.Error()
		m.replay.report(err)
	}
}

func (m *metadata) read(ctx context.Context, root *root) error {
	restarted, err := m.replay.refresh(root, metadataFolder)
	if restarted {
		m.image = nil
	}
	if err != nil {
		return err
	}
	if restarted {
		if m.image, err = m.loadSnapshot(); err != nil {
			m.replay.segment = m.replay.log.SegmentAt(0) // no new try until the log's start changes
			return err
		}
	}
	if m.image == nil {
		return nil
	}
	return m.replay.run(ctx, func(b batch.Batch) error {
		if b.Control() {
			return nil
		}
		return eachRecord(b, func(rec *batch.Record) error { return m.image.Apply(rec.Value) })
	})
}

// loadSnapshot starts the replay from the newest snapshot that can be read and that the log continues.
func (m *metadata) loadSnapshot() (*kraft.Image, error) {
	snapshots, err := kraft.Snapshots(m.replay.dir)
	if err != nil {
		return nil, err
	}
	start, _ := m.replay.log.Bounds()
	for _, snapshot := range snapshots {
		if snapshot.End < start || snapshot.End == 0 {
			break
		}
		image, err := snapshot.Load()
		if err == nil {
			m.replay.next = snapshot.End
			return image, nil
		}
		if !errors.Is(err, fs.ErrNotExist) {
			m.replay.report(fmt.Errorf("passed over a snapshot: %w", err))
		}
	}
	if start > 0 {
		return nil, fault.Damaged.Errorf("the log starts at offset %d and no snapshot reaches it, "+
			"so topics' settings and partition counts are unknown", start).
			Remedy("copy %s whole, from this or any other node of the cluster", metadataFolder)
	}
	return kraft.NewImage(), nil
}

func (m *metadata) version() metadataVersion {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.image == nil {
		return metadataVersion{}
	}
	return metadataVersion{m.image, m.image.Changes}
}

// describe says nothing of a topic whose folders have the id of another that had its name.
func (m *metadata) describe(name string, id [16]byte, node string) description {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.image == nil {
		return description{}
	}
	topic := m.image.Topics[name]
	if topic == nil || id != [16]byte{} && id != topic.ID {
		return description{}
	}
	return description{
		replicas: maps.Clone(topic.Replicas), overrides: maps.Clone(m.image.TopicConfig(name)),
		brokerConfigs: [2]map[string]string{maps.Clone(m.image.BrokerConfig("")), maps.Clone(m.image.BrokerConfig(node))},
	}
}

// topicNames returns the name of each of the cluster's topics, by id.
func (m *metadata) topicNames() map[[16]byte]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	names := map[[16]byte]string{}
	if m.image != nil {
		for id, topic := range m.image.ByID {
			names[id] = topic.Name
		}
	}
	return names
}

func (m *metadata) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	m.replay.close()
}
