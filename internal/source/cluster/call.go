package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
)

const (
	// firstBackoff doubles with each try, up to retry.backoff.ms.
	firstBackoff = 5 * time.Millisecond
	// grace is how long a change that was interrupted still waits for its answer.
	grace = time.Second
)

// request is a kmsg request whose response has the type R.
type request[R any] interface {
	RequestWith(context.Context, kmsg.Requestor) (*R, error)
}

// ask sends a request once. Beside an error it returns an empty response, or what some brokers did answer, but never nil.
func ask[R any](ctx context.Context, to kmsg.Requestor, req request[R]) (*R, error) {
	resp, err := req.RequestWith(ctx, to)
	if resp == nil {
		resp = new(R)
	}
	return resp, err
}

// sole returns the only entry in the response to a request about one topic, partition or group.
// If the request failed with err, or the entry is missing, it returns an empty one beside the error.
func sole[T any](answers []T, err error) (*T, error) {
	if err != nil || len(answers) != 1 {
		return new(T), cmp.Or[error](err, errUnanswered)
	}
	return &answers[0], nil
}

// call tries a request that changes nothing until it succeeds, cannot succeed or times out.
func (s *Source) call(ctx context.Context, what string, try func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, s.config.CallTimeout)
	defer cancel()
	err := s.retry(bounded, try)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil && s.lifetime.Err() == nil:
		return ctx.Err()
	case retriable(err) && s.lifetime.Err() == nil:
		return fault.Timeout.Errorf("cannot %s: the cluster did not answer within %s: %v", what, s.config.CallTimeout, err).
			Remedy("%s", timeoutRemedy(err, "default.api.timeout.ms"))
	}
	return s.refusal(what, err)
}

// change is call for a request that alters the cluster. Once begun it is never
// reported as interrupted, since the caller would take that to mean undone.
func (s *Source) change(ctx context.Context, what string, try func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	bounded, cancel := withGrace(ctx, s.config.CallTimeout)
	defer cancel()
	err := s.retry(bounded, try)
	if err != nil && retriable(err) && s.lifetime.Err() == nil {
		return fault.Timeout.Errorf("the cluster did not answer the request to %s %s, and may have carried it out: %v",
			what, waited(ctx, s.config.CallTimeout), err).Remedy("%s", timeoutRemedy(err, "default.api.timeout.ms"))
	}
	return s.refusal(what, err)
}

// withGrace returns a context that ends at the timeout, or a little after ctx does.
func withGrace(ctx context.Context, timeout time.Duration) (context.Context, func()) {
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	stop := context.AfterFunc(ctx, func() {
		retry.Sleep(bounded, grace)
		cancel()
	})
	return bounded, func() {
		stop()
		cancel()
	}
}

func waited(ctx context.Context, timeout time.Duration) string {
	if ctx.Err() != nil {
		return "within " + grace.String() + " of an interrupt"
	}
	return "within " + timeout.String()
}

// retry tries until ctx ends. It then returns why that was not enough: a quota, or else the error of the last whole try.
func (s *Source) retry(ctx context.Context, try func(context.Context) error) (last error) {
	began := time.Now()
	pausedBefore, _ := s.quota.paused()
	for waits := retry.Backoff(firstBackoff, s.config.Backoff); ; {
		if s.lifetime.Err() != nil {
			return kgo.ErrClientClosed
		}
		err := try(ctx)
		if err == nil || !retriable(err) {
			return err
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if !retry.Sleep(ctx, waits.NextBackOff()) {
			break
		}
	}
	if paused, left := s.quota.paused(); paused-pausedBefore >= time.Since(began)/2 {
		return overQuotaError(left)
	}
	return last
}
