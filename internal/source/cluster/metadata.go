package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
	"topicfs/internal/source"
)

const (
	// freshFor is how long what a broker said of a topic is taken to hold.
	freshFor = time.Second
	// propagationDelay is how long news may take to reach every broker that keeps up.
	propagationDelay = 250 * time.Millisecond
)

// askMetadata asks of the named topics, or of all if names is nil. It creates none.
func (s *Source) askMetadata(ctx context.Context, broker kmsg.Requestor, names []string) ([]kmsg.MetadataResponseTopic, error) {
	req := kmsg.NewPtrMetadataRequest()
	if names != nil {
		req.Topics = make([]kmsg.MetadataRequestTopic, len(names))
	}
	for i := range names {
		req.Topics[i].Topic = &names[i]
	}
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return nil, err
	}
	s.noteBrokers(ctx, resp.Brokers)
	return slices.DeleteFunc(resp.Topics, func(m kmsg.MetadataResponseTopic) bool { return m.Topic == nil }), nil
}

func (s *Source) liveBrokers() []kmsg.MetadataResponseBroker {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.brokers
}

func (s *Source) knownAs(name string) *topic {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.topics[name]
}

func isMissing(m *kmsg.MetadataResponseTopic) bool {
	return m.ErrorCode == kerr.UnknownTopicOrPartition.Code || m.ErrorCode == kerr.InvalidTopicException.Code
}

func (s *Source) Topics(ctx context.Context) (names []string, err error) {
	err = s.call(ctx, "list topics", func(ctx context.Context) error {
		listed, err := s.askMetadata(ctx, s.anyBroker, nil)
		for _, m := range listed {
			// Tiered storage keeps a topic that the brokers do not mark as internal.
			if !m.IsInternal && *m.Topic != "__remote_log_metadata" && !isMissing(&m) {
				names = append(names, *m.Topic)
			}
		}
		return err
	})
	slices.Sort(names)
	return names, err
}

func (s *Source) Topic(ctx context.Context, name string) (source.Topic, error) {
	t, err := s.topic(ctx, name)
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (s *Source) topic(ctx context.Context, name string) (found *topic, err error) {
	if t := s.knownAs(name); t != nil && t.isFresh() && t.alive() == nil {
		return t, nil
	}
	err = s.call(ctx, "look up the topic "+name, func(ctx context.Context) error {
		if err := s.refresh(ctx, name); err != nil {
			return err
		}
		if found = s.knownAs(name); found == nil {
			return fault.NotFound.Errorf("there is no topic %q", name)
		}
		_, err := found.loadConfig(ctx)
		return err
	})
	return found, err
}

// refresh asks once about some topics, and applies the answer.
func (s *Source) refresh(ctx context.Context, names ...string) error {
	answers, err := s.askMetadata(ctx, s.anyBroker, names)
	if err != nil {
		return err
	}
	// A broker may not have heard of a new topic yet, so a second one is asked before a topic counts as deleted.
	if len(s.liveBrokers()) > 1 && slices.ContainsFunc(answers, s.showsDeletion) {
		retry.Sleep(ctx, propagationDelay)
		s.anyBroker.moveOn()
		if answers, err = s.askMetadata(ctx, s.anyBroker, names); err != nil {
			return err
		}
	}
	for _, m := range answers {
		err = errors.Join(err, s.applyMetadata(m))
	}
	return err
}

func (s *Source) showsDeletion(m kmsg.MetadataResponseTopic) bool {
	t := s.knownAs(*m.Topic)
	return t != nil && (isMissing(&m) || m.ErrorCode == 0 && m.TopicID != t.id)
}

func (s *Source) applyMetadata(m kmsg.MetadataResponseTopic) error {
	if t := s.knownAs(*m.Topic); t != nil && s.showsDeletion(m) {
		s.markDeleted(t)
	}
	if isMissing(&m) {
		return nil
	}
	if err := kerr.ErrorForCode(m.ErrorCode); err != nil {
		return lacking(err, "Describe", *m.Topic)
	}
	if len(m.Partitions) == 0 {
		return kerr.LeaderNotAvailable
	}
	s.mu.Lock()
	t := s.topics[*m.Topic]
	if t == nil {
		t = newTopic(s, &m)
		s.topics[t.name] = t
	}
	s.mu.Unlock()
	if t.id == m.TopicID {
		t.update(&m)
	}
	return nil
}

func (s *Source) markDeleted(t *topic) {
	s.mu.Lock()
	if s.topics[t.name] == t {
		delete(s.topics, t.name)
	}
	s.mu.Unlock()
	t.amend(func(state *topicState) { state.info.Deleted = true })
	for _, p := range t.state.Load().partitions {
		s.cache.Forget(origin{p}, fault.TopicDeleted(t.name))
	}
	t.wakeAll()
}

// awaitBrokers gives each broker a little while to hear of a change that the
// controller has made, so that the next command sees it whichever broker is asked.
func (s *Source) awaitBrokers(ctx context.Context, heard func(context.Context, kmsg.Requestor) (bool, error)) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(s.config.CallTimeout, 5*time.Second))
	defer cancel()
	var all sync.WaitGroup
	for _, broker := range s.liveBrokers() {
		all.Go(func() {
			for waits := retry.Backoff(time.Millisecond, propagationDelay); ; {
				done, err := heard(ctx, s.broker(broker.NodeID))
				// The change stands even if this broker cannot be asked.
				if done || err != nil || !retry.Sleep(ctx, waits.NextBackOff()) {
					return
				}
			}
		})
	}
	all.Wait()
}

// awaitTopic is awaitBrokers for a change to a topic's metadata, which it then applies.
func (s *Source) awaitTopic(ctx context.Context, name string, changed func(*kmsg.MetadataResponseTopic) bool) {
	s.awaitBrokers(ctx, func(ctx context.Context, broker kmsg.Requestor) (bool, error) {
		answers, err := s.askMetadata(ctx, broker, []string{name})
		if err != nil || len(answers) != 1 || !changed(&answers[0]) {
			return false, err
		}
		return true, s.applyMetadata(answers[0])
	})
}
