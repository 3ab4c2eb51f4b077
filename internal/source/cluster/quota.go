package cluster

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/internal/base/fault"
)

const quotaRemedy = "ask the cluster's administrator to raise the quota of this user or client.id"

// quota tracks the pauses that brokers impose on a client that is over its quota. The
// library waits them out in silence, so they would pass for a cluster that does not answer.
type quota struct {
	warn func(error)

	mu     sync.Mutex
	total  time.Duration // during which any pause held or will hold
	until  time.Time
	warned time.Time
}

// OnBrokerThrottle implements kgo.HookBrokerThrottle. It warns at most once a minute.
func (q *quota) OnBrokerThrottle(broker kgo.BrokerMetadata, length time.Duration, _ bool) {
	now := time.Now()
	q.mu.Lock()
	if more := length - max(q.until.Sub(now), 0); more > 0 {
		q.total, q.until = q.total+more, now.Add(length)
	}
	due := length >= time.Second && now.Sub(q.warned) >= time.Minute
	if due {
		q.warned = now
	}
	q.mu.Unlock()
	if due {
		q.warn(fault.OverLimit.Errorf("this client is over its quota, so the broker at %s:%d has paused it for %s",
			broker.Host, broker.Port, length.Round(time.Second)).Remedy(quotaRemedy))
	}
}

// paused returns how long pauses have held so far, and how long the last one has to go.
func (q *quota) paused() (past, left time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	left = max(time.Until(q.until), 0)
	return q.total - left, left
}

// overQuotaError is a timeout of which pauses took most of the time. It holds how long the last pause has to go.
type overQuotaError time.Duration

func (e overQuotaError) Error() string {
	return fmt.Sprintf("this client is over its quota, and is paused for another %s", time.Duration(e).Round(time.Second))
}

// timeoutRemedy takes the error with which retry gave up, and the setting that limited it.
func timeoutRemedy(err error, setting string) string {
	if errors.As(err, new(overQuotaError)) {
		return quotaRemedy + ", or raise " + setting
	}
	return "check the brokers, or raise " + setting
}
