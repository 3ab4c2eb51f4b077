package client

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
)

const (
	// renewalShare is how much of a token's life passes before it is renewed, as in Java. A broker
	// ends a session with its token, and franz-go logs in again after 95% of the session.
	renewalShare = 0.8
	// undatedReuse is how long a token that gives no expiry is used.
	undatedReuse = 10 * time.Second
	// minFetchInterval keeps the retries of all connections from flooding the source of tokens.
	minFetchInterval = time.Second
)

// bearer is OAUTHBEARER with one token for all connections.
type bearer struct {
	fetch      tokenSource
	extensions map[string]string
	timeout    time.Duration
	now        func() time.Time

	// fetching makes other logins wait for a new token. mu is not held meanwhile, so that drop never waits for the source of tokens.
	fetching sync.Mutex

	mu               sync.Mutex
	token            token
	err              error // of the last fetch
	fetched, renewAt time.Time
}

func (*bearer) Name() string { return "OAUTHBEARER" }

func (b *bearer) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	value, err := b.current(ctx)
	if err != nil {
		return nil, nil, err
	}
	return oauth.Auth{Token: value, Extensions: b.extensions}.AsMechanism().Authenticate(ctx, host)
}

// current renews the token if that is due. While renewal fails, the old one serves until it expires.
func (b *bearer) current(ctx context.Context) (string, error) {
	b.fetching.Lock()
	defer b.fetching.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	if now := b.now(); !now.Before(b.renewAt) && now.Sub(b.fetched) >= minFetchInterval {
		b.renew(ctx)
	}
	if b.err != nil && !b.now().Before(b.token.expiry) {
		return "", b.err
	}
	return b.token.value, nil
}

// renew is called with mu held, and releases it during the fetch.
func (b *bearer) renew(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	b.mu.Unlock()
	fresh, err := b.fetch(ctx)
	b.mu.Lock()
	b.fetched, b.err = b.now(), err
	if err != nil {
		return
	}
	reuse := undatedReuse
	if !fresh.expiry.IsZero() {
		reuse = time.Duration(renewalShare * float64(fresh.expiry.Sub(b.fetched)))
	}
	// Round(0) strips the monotonic clock, which stops while the machine is suspended. The token goes on ageing then.
	b.token, b.renewAt = fresh, b.fetched.Round(0).Add(reuse)
}

// drop gives up a token that a broker has refused, and returns how soon a login can get another.
func (b *bearer) drop() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.token.expiry, b.renewAt = time.Time{}, time.Time{}
	return minFetchInterval - b.now().Sub(b.fetched)
}
