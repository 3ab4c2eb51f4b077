package cluster

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/internal/base/fault"
)

// errUnanswered is for a response that leaves out what was asked. A broker sends those to a client that is over its quota.
const errUnanswered = transientError("the broker's answer was incomplete")

// transientError is an error that is worth another try.
type transientError string

func (e transientError) Error() string { return string(e) }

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
func isTooOld(err error) bool {
	return err != nil && strings.Contains(err.Error(), "broker is too old")
}

// brokerError turns a response's code and message into an error, or nil.
func brokerError(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil && *message != "" {
		return &explainedError{cause: err, text: fmt.Sprintf("%s: %s", kerr.TypedErrorForCode(code).Message, *message)}
	}
	return err
}

// explainedError is a broker's refusal, with a more exact text than the general description of its code.
type explainedError struct {
	cause error
	text  string
	acl   string // the flags with which kafka-acls grants the right that is missing, if it is known
}

func (e *explainedError) Error() string { return e.text }
func (e *explainedError) Unwrap() error { return e.cause }

// refusal gives an error that ended a call its fault.Kind and its remedy.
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
		remedy = "ask the cluster's administrator for an ACL"
		if acl := missingACL(err); acl != "" {
			remedy += ": kafka-acls --add --allow-principal User:NAME " + acl
		}
		return fault.Denied, remedy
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

// lacking adds to a refusal the operation that the request needs, and the name of the topic or group that it needs
// it on, since the broker names neither. It returns any other error as it is, and a refusal that has them already.
func lacking(err error, operation, name string) error {
	var resource, flag string
	refusal, _ := errors.AsType[*kerr.Error](err)
	switch refusal {
	case kerr.TopicAuthorizationFailed:
		resource, flag = "the topic "+name, "--topic "+name
	case kerr.GroupAuthorizationFailed:
		resource, flag = fmt.Sprintf("the group %q", name), fmt.Sprintf("--group %q", name)
	case kerr.ClusterAuthorizationFailed:
		resource, flag = "the cluster", "--cluster"
	}
	if resource == "" || missingACL(err) != "" {
		return err
	}
	text := fmt.Sprintf("%s: this needs the right %s on %s", refusal.Message, operation, resource)
	return &explainedError{refusal, text, "--operation " + operation + " " + flag}
}

func missingACL(err error) string {
	if explained, ok := errors.AsType[*explainedError](err); ok {
		return explained.acl
	}
	return ""
}
