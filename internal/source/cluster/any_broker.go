package cluster

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"topicfs/internal/base/retry"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// hedgeDelay is how long a broker may be silent before another is asked as well.
const hedgeDelay = 200 * time.Millisecond

// anyBroker sends the requests that every broker can answer, and that may safely go to several.
// franz-go would send them to each broker in turn, so one frozen broker would stall some of them.
type anyBroker struct {
	source *Source
	turn   atomic.Uint32 // picks the broker that is asked first
}

// moveOn makes the next broker the first to be asked, in case the present one has old metadata.
func (a *anyBroker) moveOn() { a.turn.Add(1) }

// Request keeps to the broker that answered last, and falls back on the seeds.
func (a *anyBroker) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	s := a.source
	brokers, turn := s.liveBrokers(), int(a.turn.Load())
	candidates := make([]kmsg.Requestor, len(brokers))
	for i := range brokers {
		candidates[i] = s.broker(brokers[(turn+i)%len(brokers)].NodeID)
	}
	candidates = append(candidates, slices.Repeat([]kmsg.Requestor{s.client}, len(s.config.Seeds))...)
	resp, winner, err := s.hedge(ctx, req, candidates)
	if err == nil && winner > 0 {
		a.turn.Store(uint32(turn + winner))
	}
	return resp, err
}

// hedge returns the first answer, and which candidate gave it. It adds the next candidate
// whenever one fails, or all are silent for a while.
func (s *Source) hedge(ctx context.Context, req kmsg.Request, candidates []kmsg.Requestor) (resp kmsg.Response, winner int, err error) {
	type outcome struct {
		resp      kmsg.Response
		err       error
		candidate int
	}
	outcomes := make(chan outcome, len(candidates))
	delays := retry.Backoff(hedgeDelay, s.config.CallTimeout)
	for asked, failed, delay := 0, 0, delays.NextBackOff(); failed < len(candidates); {
		var silence <-chan time.Time
		if asked < len(candidates) {
			go func(candidate int, req kmsg.Request) {
				// A slower request is left to finish, since cancelling it would close a connection that others share.
				ctx, cancel := context.WithTimeout(s.lifetime, s.config.CallTimeout)
				defer cancel()
				resp, err := candidates[candidate].Request(ctx, req)
				outcomes <- outcome{resp, err, candidate}
			}(asked, copyRequest(req))
			asked++
			silence = time.After(delay)
		}
		select {
		case o := <-outcomes:
			if o.err == nil || !retriable(o.err) {
				return o.resp, o.candidate, o.err
			}
			failed, err = failed+1, cmp.Or(err, o.err)
		case <-silence:
			delay = delays.NextBackOff()
		case <-ctx.Done():
			return nil, 0, cmp.Or(err, ctx.Err())
		}
	}
	return nil, 0, err
}

// copyRequest is needed because the library sets a request's version for the broker that gets it.
func copyRequest(req kmsg.Request) kmsg.Request {
	copied := kmsg.RequestForKey(req.Key())
	reflect.ValueOf(copied).Elem().Set(reflect.ValueOf(req).Elem())
	return copied
}

func brokersOnly() kmsg.Request { return &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}} }

// loadAddresses makes a client learn where the brokers are, which it does only from requests that it routes itself.
func (s *Source) loadAddresses(ctx context.Context, client kmsg.Requestor) bool {
	_, _, err := s.hedge(ctx, brokersOnly(), slices.Repeat([]kmsg.Requestor{client}, len(s.liveBrokers())+len(s.config.Seeds)))
	return err == nil
}

// noteBrokers takes the list of live brokers from an answer.
func (s *Source) noteBrokers(ctx context.Context, brokers []kmsg.MetadataResponseBroker) {
	slices.SortFunc(brokers, func(a, b kmsg.MetadataResponseBroker) int { return cmp.Compare(a.NodeID, b.NodeID) })
	s.mu.Lock()
	before := s.brokers
	s.brokers = brokers
	s.mu.Unlock()
	isNew := func(b kmsg.MetadataResponseBroker) bool {
		return !slices.ContainsFunc(before, func(old kmsg.MetadataResponseBroker) bool {
			return old.NodeID == b.NodeID && old.Host == b.Host && old.Port == b.Port
		})
	}
	if len(before) > 0 && slices.ContainsFunc(brokers, isNew) {
		s.longPollingHasAddresses.Store(false)
		s.loadAddresses(ctx, s.client)
	}
}

// longPollingBroker reaches a broker over the connections that ordinary requests do not use.
func (s *Source) longPollingBroker(ctx context.Context, id int32) kmsg.Requestor {
	if !s.longPollingHasAddresses.Swap(true) && !s.loadAddresses(ctx, s.longPolling) {
		s.longPollingHasAddresses.Store(false)
	}
	return s.longPolling.Broker(int(id))
}
