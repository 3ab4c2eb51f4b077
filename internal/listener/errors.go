package listener

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
	"topicfs/internal/source"
)

// codedError carries one of Kafka's codes, which overrides the table below.
type codedError struct {
	error
	code *kerr.Error
}

func (e codedError) Unwrap() error { return e.error }

func withCode(code *kerr.Error, err error) error { return codedError{err, code} }

// errInvalid is bad input with a code of its own, which invalidAs leaves alone.
func errInvalid(code *kerr.Error, format string, args ...any) error {
	return withCode(code, fault.Invalid.Errorf(format, args...))
}

// invalidAs gives a more exact code to an error that would otherwise get INVALID_REQUEST.
func invalidAs(code *kerr.Error, err error) error {
	if !errors.As(err, new(codedError)) && codeOf(err) == kerr.InvalidRequest.Code {
		return withCode(code, err)
	}
	return err
}

// codes is searched in order. Any other error is the disk's.
var codes = []struct {
	cause error
	code  *kerr.Error
}{
	{producers.ErrOutOfOrder, kerr.OutOfOrderSequenceNumber},
	{producers.ErrFenced, kerr.InvalidProducerEpoch},
	{producers.ErrTxnState, kerr.InvalidTxnState},
	{source.ErrUnknownProducer, kerr.InvalidProducerIDMapping},
	{source.ErrTxnTimeout, kerr.InvalidTransactionTimeout},
	{source.ErrOthersTxn, kerr.TransactionalIDAuthorizationFailed},
	{batch.ErrCorrupt, kerr.CorruptMessage},
	{batch.ErrTimestamp, kerr.InvalidTimestamp},
	{fault.TooLarge, kerr.MessageTooLarge},
	{fault.Invalid, kerr.InvalidRequest},
	{fault.NotFound, kerr.UnknownTopicOrPartition},
	{fault.Stale, kerr.UnknownTopicOrPartition},
	{fault.Exists, kerr.TopicAlreadyExists},
	{fault.Denied, kerr.TopicAuthorizationFailed},
	{fault.NotPermitted, kerr.PolicyViolation},
	{fault.OverLimit, kerr.RequestTimedOut}, // the client tries again
	{fault.Busy, kerr.RequestTimedOut},
	{fault.Closed, kerr.NotLeaderForPartition}, // the client tries again, and finds the next server
}

func codeOf(err error) int16 {
	if err == nil {
		return 0
	}
	if coded, ok := errors.AsType[codedError](err); ok {
		return coded.code.Code
	}
	for _, row := range codes {
		if errors.Is(err, row.cause) {
			return row.code.Code
		}
	}
	return kerr.KafkaStorageError.Code
}

// groupCode is refuse with the codes that clients expect of a coordinator.
func (c *conn) groupCode(name string, err error) int16 {
	switch {
	case errors.Is(err, fault.Closed):
		return kerr.NotCoordinator.Code
	case errors.Is(err, fault.Busy):
		return kerr.NonEmptyGroup.Code
	}
	code, _ := c.refuse(groupPath(name), err)
	if code == kerr.KafkaStorageError.Code {
		return kerr.UnknownServerError.Code
	}
	return code
}

// refuse returns what a response says of an error, which may be nil. Since few clients show the
// message, it is also logged about path, or about the client if that is empty.
func (c *conn) refuse(path string, err error) (code int16, message *string) {
	if err == nil {
		return 0, nil
	}
	const longest = 1000 // a message may quote a name of any length
	text := fault.Explain(err)
	code = codeOf(err)
	c.server.metrics.Refused(kerr.TypedErrorForCode(code).Message)
	switch {
	case code == kerr.UnknownTopicOrPartition.Code, code == kerr.TopicAlreadyExists.Code, code == kerr.FencedLeaderEpoch.Code:
		// These are not logged: clients meet them in their normal work.
	case path == "":
		c.report(err)
	default:
		c.server.report(path, err)
	}
	return code, new(fmt.Sprintf("%.*s", longest, text))
}

// refuseChange is refuse for one entry of a request that changes users or ACLs, all of which may have failed together.
func (c *conn) refuseChange(path string, ofEntry, ofAll error) (code int16, message *string) {
	if errors.Is(ofAll, fault.OverLimit) { // trying again would not help
		ofAll = withCode(kerr.PolicyViolation, ofAll)
	}
	return c.refuse(path, cmp.Or(ofEntry, ofAll))
}

func (c *conn) report(err error) { c.server.report("client at "+c.remote.Addr().String(), err) }

// partitionPath cuts a name that is too long for a topic, since a request may repeat it for thousands of partitions.
func partitionPath(topic string, partition int32) string {
	return fmt.Sprintf("%.250s/%d", topic, partition)
}

func groupPath(name string) string { return ".topicfs/groups/" + name }

// refusals is what was logged lately. Clients try again many times a second, and would fill the log.
type refusals struct {
	mu     sync.Mutex
	since  time.Time
	logged map[string]bool
}

func (s *Server) report(path string, err error) {
	const period, maxLines, longest = 10 * time.Second, 100, 500
	path, cause := fmt.Sprintf("%.*s", longest, path), fmt.Sprintf("%.*s", longest, err.Error())
	r := &s.refusals
	r.mu.Lock()
	if now := time.Now(); now.Sub(r.since) > period {
		r.since, r.logged = now, map[string]bool{}
	}
	isNew := len(r.logged) < maxLines && !r.logged[path+cause]
	if isNew {
		r.logged[path+cause] = true
	}
	r.mu.Unlock()
	if isNew {
		fault.Report(s.opts.Log, path, fault.Invalid.Errorf("%s", cause).Remedy("%.*s", longest, fault.RemedyOf(err)))
	}
}
