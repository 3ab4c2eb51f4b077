package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/internal/base/fault"
)

const (
	// firstPause doubles with each try, up to retry.backoff.ms.
	firstPause = 5 * time.Millisecond
	// grace is how long a change that was interrupted still waits for its answer.
	grace = time.Second
)

// call tries a request that changes nothing until it succeeds, cannot succeed or times out.
func (s *Source) call(ctx context.Context, what string, try func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, s.config.CallTimeout)
	defer cancel()
	start := s.quota.startCall()
	err := s.retry(bounded, try)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil && s.lifetime.Err() == nil:
		return ctx.Err()
	case retriable(err) && s.lifetime.Err() == nil:
		cause, remedy := start.blame(err, "default.api.timeout.ms")
		return fault.Timeout.Errorf("cannot %s: the cluster did not answer within %s: %s", what, s.config.CallTimeout, cause).Remedy("%s", remedy)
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
	start := s.quota.startCall()
	err := s.retry(bounded, try)
	if err != nil && retriable(err) && s.lifetime.Err() == nil {
		cause, remedy := start.blame(err, "default.api.timeout.ms")
		return fault.Timeout.Errorf("the cluster did not answer the request to %s %s, and may have carried it out: %s",
			what, waited(ctx, s.config.CallTimeout), cause).Remedy("%s", remedy)
	}
	return s.refusal(what, err)
}

// withGrace returns a context that ends at the timeout, or a little after ctx does.
func withGrace(ctx context.Context, timeout time.Duration) (context.Context, func()) {
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	stop := context.AfterFunc(ctx, func() {
		pause(bounded, grace)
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

// retry returns the last error that says more than that time ran out.
func (s *Source) retry(ctx context.Context, try func(context.Context) error) (last error) {
	for wait := firstPause; ; wait = min(2*wait, s.config.Backoff) {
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
		if !pause(ctx, wait) {
			return last
		}
	}
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// retriable takes any trouble with the network to be transient, unless TLS refused.
func retriable(err error) bool {
	if _, settled := errors.AsType[*fault.Error](err); settled {
		return false
	}
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return refusal.Retriable
	}
	return !errors.Is(err, kgo.ErrClientClosed) && !isTLSRefusal(err) && !isTooOld(err)
}

func isTLSRefusal(err error) bool {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	op, ok := errors.AsType[*net.OpError](err)
	return unverified || ok && op.Op == "remote error"
}

// isTooOld knows the library's error by its text, since it is not exported.
func isTooOld(err error) bool { return strings.Contains(err.Error(), "broker is too old") }

// brokerError turns a response's code and message into an error, or nil.
func brokerError(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil && *message != "" {
		return &explainedError{err, fmt.Sprintf("%s: %s", kerr.TypedErrorForCode(code).Message, *message)}
	}
	return err
}

// explainedError has the broker's own words in place of the code's general description.
type explainedError struct {
	cause error
	text  string
}

func (e *explainedError) Error() string { return e.text }
func (e *explainedError) Unwrap() error { return e.cause }

// refusal gives a final error its kind.
func (s *Source) refusal(what string, err error) error {
	if _, settled := errors.AsType[*fault.Error](err); settled || err == nil {
		return err
	}
	if s.lifetime.Err() != nil {
		return errClosed()
	}
	kind, remedy := classify(err)
	return kind.Errorf("cannot %s: %w", what, err).Remedy("%s", remedy)
}

func errClosed() error { return fault.Closed.Errorf("the connection to the cluster is closed") }

func classify(err error) (kind fault.Kind, remedy string) {
	refusal, _ := errors.AsType[*kerr.Error](err)
	switch refusal {
	case nil:
		if isTLSRefusal(err) {
			return fault.Denied, "check ssl.ca.location or ssl.truststore.location, and the client's certificate"
		}
		return fault.NotPermitted, "this needs a newer version of Kafka"
	case kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState:
		return fault.Denied, "check security.protocol, sasl.mechanism, the user and the password"
	case kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed:
		return fault.Denied, aclRemedy(err)
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		return fault.TooLarge, "raise max.message.bytes in the topic's config"
	case kerr.UnsupportedForMessageFormat:
		return fault.Invalid, "raise message.format.version in the topic's config to 0.11.0 or later"
	case kerr.TopicAlreadyExists:
		return fault.Exists, ""
	case kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.StaleMemberEpoch,
		kerr.NonEmptyGroup, kerr.GroupSubscribedToTopic:
		return fault.Busy, "the group has live members: stop its consumers first"
	case kerr.ReassignmentInProgress:
		return fault.Busy, "wait until status shows the new replicas"
	case kerr.TopicDeletionDisabled, kerr.PolicyViolation, kerr.UnsupportedVersion:
		return fault.NotPermitted, ""
	case kerr.UnknownServerError:
		return fault.Damaged, "see the broker's log"
	}
	return fault.Invalid, ""
}
