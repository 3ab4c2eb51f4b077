package cluster

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
	"topicfs/internal/source"
)

// Reads and writes wait out a failover. A listing must not, since people use it to find out what is wrong.
// It reports a partition as offline once the leader is silent while other brokers answer.

// probePatience is how long a leader may be silent before a listing goes on without it.
const probePatience = 2 * time.Second

// probe is a trivial request on a second connection. A broker that is only busy with a slow request still answers it.
type probe struct {
	deadline time.Time
	done     chan struct{}
	// One of these is set before done is closed.
	answered, failed atomic.Bool
}

// suspects reports whether the latest probe of a broker has failed, or has no answer yet.
func (s *Source) suspects(broker int32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.probes[broker] != nil && !s.probes[broker].answered.Load()
}

// probe returns the probe of a broker that is under way, or starts one.
func (s *Source) probe(broker int32) *probe {
	s.mu.Lock()
	defer s.mu.Unlock()
	patience := probePatience
	if last := s.probes[broker]; last != nil && last.failed.Load() {
		patience = hedgeDelay
	} else if last != nil && !last.answered.Load() {
		return last
	}
	p := &probe{deadline: time.Now().Add(patience), done: make(chan struct{})}
	s.probes[broker] = p
	go func() {
		defer close(p.done)
		_, err := s.longPollingBroker(s.lifetime, broker).Request(s.lifetime, brokersOnly())
		p.answered.Store(err == nil)
		p.failed.Store(err != nil)
	}()
	return p
}

// offlineError returns nil unless the cluster answers, and the partition's leader does not.
func (p *partition) offlineError(ctx context.Context) error {
	leader := p.leader()
	var sent *probe
	if leader >= 0 {
		sent = p.topic.source.probe(leader)
		select {
		case <-sent.done:
		case <-time.After(time.Until(sent.deadline)):
		case <-ctx.Done():
		}
		if sent.answered.Load() {
			return nil
		}
	}
	if err := p.topic.confirm(ctx, time.Now().Add(-propagationDelay)); err != nil {
		return err
	}
	switch now := p.placement.Load(); {
	case now.Leader < 0:
		return fault.Timeout.Errorf("%s is %w: it has no leader", p.Path(), errOffline).
			Remedy("start one of the brokers that hold it: %v", now.Replicas)
	case now.Leader == leader && !sent.answered.Load():
		return fault.Timeout.Errorf("%s is %w: its leader, broker %d, does not answer", p.Path(), errOffline, leader).
			Remedy("check that broker, and the network to it")
	}
	return nil
}

var errOffline = errors.New("offline")

// unlessOffline runs a call, and ends it early if the partition is offline.
func (p *partition) unlessOffline(ctx context.Context, call func(context.Context) error) error {
	if leader := p.leader(); leader < 0 || p.topic.source.suspects(leader) {
		if err := p.offlineError(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watch := time.AfterFunc(hedgeDelay, func() {
		for more := true; more; more = retry.Sleep(ctx, hedgeDelay) {
			if err := p.offlineError(ctx); errors.Is(err, errOffline) {
				cancel(err)
			}
		}
	})
	defer watch.Stop()
	err := call(ctx)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, errOffline) {
		return cause
	}
	return err
}

// Offline reports, without waiting for a failover, whether the partition cannot be read at
// present. It asks for the bounds, which then serve the rest of the caller's request.
func (p *partition) Offline(ctx context.Context) (bool, error) {
	if p.boundsSince(source.RequestStart(ctx)) != nil {
		return false, nil
	}
	err := p.unlessOffline(ctx, func(ctx context.Context) error {
		_, _, err := p.Bounds(ctx)
		return err
	})
	if errors.Is(err, errOffline) {
		return true, nil
	}
	return false, err
}
