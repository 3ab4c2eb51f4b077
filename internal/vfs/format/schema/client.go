package schema

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
)

const (
	maxAnswerBytes = 8 << 20
	// An answer beyond usualAnswerBytes is charged for four copies: two while its buffer grows, one whole, and one decoded.
	usualAnswerBytes, largeAnswerCost = 256 << 10, 4 * maxAnswerBytes
	// Each server is tried so often, with a pause that doubles. One that does not answer in time gets no second try.
	tries, firstPause, maxPause = 3, 100 * time.Millisecond, time.Second
)

var (
	errUnknown     = errors.New("the registry does not have it")
	errHugeSchema  = fmt.Errorf("it is over %d MiB", maxAnswerBytes>>20)
	errReferences  = fmt.Errorf("it has more than %d references", maxReferences)
	codesOfUnknown = []int{40401, 40402, 40403} // no such subject, version or schema
)

// registered is the registry's answer about a schema.
type registered struct {
	Subject    string // with its context, if the registry says
	SchemaType string
	Schema     string
	References references
}

type references []reference

// UnmarshalJSON counts the references before it makes them, since {} is two bytes of JSON and forty of memory.
func (r *references) UnmarshalJSON(text []byte) error {
	const commasInEach = 4
	if bytes.Count(text, []byte(",")) > commasInEach*maxReferences {
		return errReferences
	}
	return json.Unmarshal(text, (*[]reference)(r))
}

type reference struct {
	Name, Subject string
	Version       int
}

// within gives a reference the context of the subject that has it, unless it names its own.
// A subject in a context is spelt :.CONTEXT:SUBJECT.
func (r reference) within(parent string) reference {
	const start = ":."
	if rest, qualified := strings.CutPrefix(parent, start); qualified && !strings.HasPrefix(r.Subject, start) {
		if context, _, _ := strings.Cut(rest, ":"); context != "" {
			r.Subject = start + context + ":" + r.Subject
		}
	}
	return r
}

// client speaks the registry's REST API. franz-go's pkg/sr would read an answer of any size, and try no second server after a 5xx.
type client struct {
	servers []server
	working atomic.Int32 // the server that answered last
}

type server struct {
	base   string // without a user or a password
	header http.Header
	http   *http.Client
}

// get returns an error with a fault.Kind if a later try might give another answer. Any other error is lasting.
func (c *client) get(ctx context.Context, path string) (found *registered, err error) {
	first, slow, pauses := int(c.working.Load()), map[int]bool{}, retry.Backoff(firstPause, maxPause)
	for try := 1; ; try++ {
		for n := range c.servers {
			i := (first + n) % len(c.servers)
			if slow[i] {
				continue
			}
			if found, err = c.servers[i].get(ctx, path); !errors.Is(err, fault.Timeout) {
				c.working.Store(int32(i))
				return found, err
			} else if errors.Is(err, context.DeadlineExceeded) {
				slow[i] = true
			}
		}
		if try == tries || len(slow) == len(c.servers) || !retry.Sleep(ctx, pauses.NextBackOff()) {
			return nil, err
		}
	}
}

func (s server) get(ctx context.Context, path string) (*registered, error) {
	status, body, err := s.request(ctx, path)
	if len(body) > usualAnswerBytes {
		defer budget.Schemas.Give(largeAnswerCost)
	}
	var answer struct {
		registered
		ErrorCode int `json:"error_code"`
	}
	parseErr := json.Unmarshal(body, &answer)
	switch {
	case errors.Is(err, fault.OverLimit):
		return nil, err
	case errors.Is(err, fault.Denied):
		return nil, fault.Denied.Errorf("the schema registry at %s: %v", s.base, err).
			Remedy("check schema.registry.ssl.truststore.location, and the name in schema.registry.url")
	case err != nil:
		return nil, s.errAway(err)
	case status == http.StatusOK && len(body) > maxAnswerBytes:
		return nil, errHugeSchema
	case status == http.StatusOK && errors.Is(parseErr, errReferences):
		return nil, errReferences
	case status == http.StatusOK && parseErr == nil && answer.Schema != "":
		return &answer.registered, nil
	case status == http.StatusNotFound && slices.Contains(codesOfUnknown, answer.ErrorCode):
		// Any other 404 comes from a wrong URL or a proxy, and says nothing about the schema.
		return nil, errUnknown
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return nil, fault.Denied.Errorf("the schema registry at %s answered %d for %s", s.base, status, path).
			Remedy("check basic.auth.user.info, and that user's rights")
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout:
		return nil, s.errAway(fmt.Errorf("it answered %d", status))
	}
	return nil, fault.Invalid.Errorf("%s answered %d for %s, and not as a schema registry does", s.base, status, path).
		Remedy("check schema.registry.url")
}

func (s server) errAway(cause error) error {
	return fault.Timeout.Errorf("cannot get a schema from the registry at %s: %w", s.base, cause).
		Remedy("read again once it is back; .jsonl needs no registry")
}

// request takes largeAnswerCost from budget.Schemas for a body over usualAnswerBytes. The caller gives it back.
func (s server) request(ctx context.Context, path string) (status int, body []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.base+path, nil)
	if err != nil {
		return 0, nil, err
	}
	request.Header = s.header.Clone()
	response, err := s.http.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, usualAnswerBytes+1)); len(body) <= usualAnswerBytes {
		return response.StatusCode, body, err
	}
	if err := budget.Schemas.Take(ctx, largeAnswerCost); err != nil {
		return 0, nil, err
	}
	rest, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes-usualAnswerBytes))
	return response.StatusCode, append(body, rest...), err
}
