// Package kraft builds what a cluster knows of its topics from the records of its
// metadata log, as Kafka's metadata/src/main/resources/common/metadata/*.json define them.
package kraft

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"

	"topicfs/internal/base/settings"
)

// The types of record that bear on topics. Later versions of each only add fields at the end.
const (
	topicRecord            = 2
	partitionRecord        = 3
	configRecord           = 4
	partitionChangeRecord  = 5
	removeTopicRecord      = 9
	beginTransactionRecord = 23
	endTransactionRecord   = 24
	abortTransactionRecord = 25
)

const (
	topicResource  = 2
	brokerResource = 4
)

// Topic is a topic's id and, by partition, the brokers that hold it.
type Topic struct {
	Name     string
	ID       [16]byte
	Replicas map[int][]int32
}

// Image is the state that some records leave. It is not safe for concurrent use.
type Image struct {
	Topics map[string]*Topic
	ByID   map[[16]byte]*Topic
	// Changes counts the records that bore on any of this.
	Changes int

	configs map[resource]map[string]string

	inTransaction bool
	pending       [][]byte
}

type resource struct {
	kind int8
	name string
}

// NewImage returns the image of an empty log.
func NewImage() *Image {
	return &Image{Topics: map[string]*Topic{}, ByID: map[[16]byte]*Topic{}, configs: map[resource]map[string]string{}}
}

// TopicConfig returns what a topic has set for itself.
func (m *Image) TopicConfig(name string) map[string]string {
	return m.configs[resource{topicResource, name}]
}

// BrokerConfig returns what was set at run time for a broker or, under "", for all.
func (m *Image) BrokerConfig(id string) map[string]string {
	return m.configs[resource{brokerResource, id}]
}

// Apply takes the value of the next record.
func (m *Image) Apply(value []byte) error {
	r := &kbin.Reader{Src: value}
	frame, kind, _ := r.Uvarint(), r.Uvarint(), r.Uvarint()
	if frame > 1 { // 0 is Kafka 2.8's
		return fmt.Errorf("the frame's version is %d", frame)
	}
	switch kind {
	case beginTransactionRecord:
		m.inTransaction, m.pending = true, nil
	case abortTransactionRecord:
		m.inTransaction, m.pending = false, nil
	case endTransactionRecord:
		return m.commit()
	case topicRecord, partitionRecord, configRecord, partitionChangeRecord, removeTopicRecord:
		if m.inTransaction {
			m.pending = append(m.pending, bytes.Clone(value))
		} else {
			m.change(kind, r)
		}
	}
	return r.Complete()
}

func (m *Image) commit() (err error) {
	pending := m.pending
	m.inTransaction, m.pending = false, nil
	for _, value := range pending {
		err = errors.Join(err, m.Apply(value))
	}
	return err
}

// change leaves the image as it was if the record is cut short.
func (m *Image) change(kind uint32, r *kbin.Reader) {
	m.Changes++
	switch kind {
	case topicRecord:
		if topic := (&Topic{Name: r.CompactString(), ID: r.Uuid(), Replicas: map[int][]int32{}}); r.Ok() {
			m.Topics[topic.Name], m.ByID[topic.ID] = topic, topic
		}
	case removeTopicRecord:
		if topic := m.ByID[r.Uuid()]; topic != nil {
			delete(m.Topics, topic.Name)
			delete(m.ByID, topic.ID)
			delete(m.configs, resource{topicResource, topic.Name})
		}
	case partitionRecord:
		m.place(r.Int32(), r.Uuid(), brokers(r))
	case partitionChangeRecord:
		m.place(r.Int32(), r.Uuid(), changedReplicas(r))
	case configRecord:
		if owner, key, value := (resource{r.Int8(), r.CompactString()}), r.CompactString(), r.CompactNullableString(); r.Ok() {
			m.configure(owner, key, value)
		}
	}
}

func (m *Image) place(partition int32, id [16]byte, replicas []int32) {
	if topic := m.ByID[id]; topic != nil && replicas != nil && partition >= 0 && partition < settings.MaxPartitions {
		topic.Replicas[int(partition)] = replicas
	}
}

func (m *Image) configure(owner resource, key string, value *string) {
	if value == nil {
		delete(m.configs[owner], key)
		return
	}
	if m.configs[owner] == nil {
		m.configs[owner] = map[string]string{}
	}
	m.configs[owner][key] = *value
}

// brokers reads a list of ids, and returns nil if it is null or cut short.
func brokers(r *kbin.Reader) (ids []int32) {
	for range r.CompactArrayLen() {
		ids = append(ids, r.Int32())
	}
	if !r.Ok() {
		return nil
	}
	return ids
}

func changedReplicas(r *kbin.Reader) (replicas []int32) {
	const replicasTag = 2
	for tags := r.Uvarint(); tags > 0 && r.Ok(); tags-- {
		if tag, field := r.Uvarint(), r.Span(int(r.Uvarint())); tag == replicasTag {
			replicas = brokers(&kbin.Reader{Src: field})
		}
	}
	return replicas
}
