package archived

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"topicfs/internal/archive"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
	"topicfs/internal/source/local"
)

// topic implements source.OwnedTopic.
type topic struct {
	source.ReadOnlyTopic
	source *Source
	state  atomic.Pointer[topicState]
}

// topicState is replaced whole, under the source's mu.
type topicState struct {
	payload string
	meta    local.ArchivedTopic
	info    source.Info
	parts   []*part
}

// topicFor returns the topic that some metadata describes. That is known, which may be nil, unless it was made anew or has shrunk in a restore.
func (s *Source) topicFor(name, payload string, known *topic) (*topic, error) {
	if known != nil && known.state.Load().payload == payload {
		return known, nil
	}
	meta, err := local.DecodeArchivedTopic(name, payload)
	if err != nil {
		return nil, err
	}
	next := &topicState{payload: payload, meta: meta}
	if next.info, err = meta.Info(s.opts.Settings); err != nil {
		return nil, err
	}
	t := &topic{ReadOnlyTopic: source.ReadOnlyTopic{Refusal: errReadOnly}, source: s}
	if known != nil && known.Info().ID == next.info.ID && known.Info().Partitions <= next.info.Partitions {
		t, next.parts = known, slices.Clip(known.state.Load().parts)
		defer next.parts[0].log.wake() // whoever follows the whole topic watches that one, and must learn of new ones
	}
	for number := len(next.parts); number < next.info.Partitions; number++ {
		next.parts = append(next.parts, newPart(s, meta.LogID(number)))
	}
	t.state.Store(next)
	return t, nil
}

func (t *topic) show(image archive.Image, wasRewound bool) {
	for _, p := range t.state.Load().parts {
		p.log.show(image.Logs[p.log.id], wasRewound)
	}
}

func (t *topic) end(cause error, deleted bool) {
	gone := *t.state.Load()
	gone.info.Deleted = deleted
	t.state.Store(&gone)
	for _, p := range gone.parts {
		p.log.end(cause)
	}
}

func (t *topic) alive() error {
	if info := t.Info(); info.Deleted {
		return fault.TopicDeleted(info.Name)
	}
	return nil
}

func (t *topic) Info() source.Info                     { return t.state.Load().info }
func (t *topic) LastAppend() time.Time                 { return source.LastAppendOf(t) }
func (t *topic) Partition(number int) source.Partition { return t.state.Load().parts[number] }

func (t *topic) Permissions(path string) source.Permissions {
	return t.state.Load().meta.Permissions(path)
}

func (t *topic) Config(context.Context) ([]settings.Entry, error) {
	return t.state.Load().meta.Config(t.source.opts.Settings), t.alive()
}
