package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
)

// maxRefusedTokens is how many tokens a request tries before their source is taken to be wrong.
const maxRefusedTokens = 3

// Client is a set of connections to a cluster. Its Request goes to the broker that the library picks.
type Client struct {
	requestor
	library *kgo.Client
}

// NewClient connects to nothing yet. All clients of a Config share one token.
func (c *Config) NewClient(options ...kgo.Opt) (*Client, error) {
	library, err := kgo.NewClient(slices.Concat(c.options, options)...)
	if err != nil {
		return nil, fault.Invalid.Errorf("the client's settings: %v", err)
	}
	return &Client{requestor{library, c.bearer}, library}, nil
}

// Broker returns where to send the requests for one broker.
func (c *Client) Broker(id int) kmsg.Requestor { return requestor{c.library.Broker(id), c.bearer} }

func (c *Client) Close() { c.library.Close() }

// requestor tries a new token when a broker refuses one. A good source gives such tokens too: one can
// expire on its way, or be signed by a key that has just been replaced.
type requestor struct {
	next   kmsg.Requestor
	bearer *bearer // nil unless logins use tokens
}

// Request may send again, since a broker that refuses a login has not seen the request.
func (r requestor) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	for refused := 1; ; refused++ {
		resp, err := r.next.Request(ctx, req)
		if r.bearer == nil || !errors.Is(err, kerr.SaslAuthenticationFailed) {
			return resp, err
		}
		untilNext := r.bearer.drop()
		if refused == maxRefusedTokens {
			return resp, fault.Denied.Errorf("the broker refused %d tokens in a row: %w", refused, err).
				Remedy("check that it accepts their issuer, audience and scope, and that its clock agrees with the issuer's")
		}
		if !retry.Sleep(ctx, untilNext) {
			// The refusal is not wrapped, since it would then count as final.
			return resp, fmt.Errorf("%w while waiting for a new token, after %v", ctx.Err(), err)
		}
	}
}
