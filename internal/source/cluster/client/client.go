// Package client turns the settings that people have for Kafka's Java client or for
// librdkafka into options for ours. No error or warning holds a secret.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
	"topicfs/internal/base/settings"
)

// Config is how to reach a cluster, and how long to wait for it.
type Config struct {
	Seeds []string
	// CallTimeout and WriteTimeout bound a call with all its tries, and RequestTimeout one try.
	CallTimeout, WriteTimeout, RequestTimeout time.Duration
	Backoff                                   time.Duration
	// PollWait is how long a broker may hold a fetch for a blocked reader.
	PollWait   time.Duration
	FetchBytes int64
	Warnings   []string

	options     []kgo.Opt
	bearer      *bearer
	dialTimeout time.Duration
}

// New reads the brokers' addresses, HOST:PORT[,HOST:PORT…], and a client's settings.
func New(addresses string, given map[string]string) (*Config, error) {
	k := settings.Keys{}
	maps.Copy(k, given)
	settings.TakeRegistry(k)
	c := new(Config)
	listed := k.Take("bootstrap.servers", "metadata.broker.list")
	protocol, err := takeProtocol(k)
	if err != nil {
		return nil, err
	}
	if c.Seeds, err = parseSeeds(cmp.Or(strings.TrimSpace(addresses), listed), protocol); err != nil {
		return nil, err
	}
	c.options = []kgo.Opt{kgo.SeedBrokers(c.Seeds...), kgo.ClientID(cmp.Or(k.Take("client.id"), "topicfs"))}
	if err := c.readLimits(k); err != nil {
		return nil, err
	}
	if err := c.readSecurity(k, protocol); err != nil {
		return nil, err
	}
	if acks := k.Take("acks", "request.required.acks"); acks != "" && acks != "all" && acks != "-1" {
		c.warn("acks=%s is ignored: a write always waits for all in-sync replicas", acks)
	}
	if len(k) > 0 {
		c.warn("ignored, since they do not apply: %s", strings.Join(k.Names(), ", "))
	}
	return c, nil
}

func (c *Config) warn(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

func parseSeeds(addresses, protocol string) (seeds []string, err error) {
	const form = "write kafka://HOST:PORT[,HOST:PORT...]"
	// This comes before the list is split, since a password may hold a comma.
	if strings.Contains(addresses, "@") {
		return nil, fault.Invalid.Errorf("a cluster's address takes no user or password").
			Remedy("give sasl.username and sasl.password in a file, with -F")
	}
	// Both clients pass over empty entries of the list, and librdkafka also splits it at spaces.
	for address := range strings.FieldsFuncSeq(addresses, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }) {
		if listener, rest, named := strings.Cut(address, "://"); named {
			if err := checkListener(strings.ToUpper(listener), protocol); err != nil {
				return nil, err
			}
			address = rest
		}
		host, port, bad := settings.ParseHostPort(strings.TrimSuffix(address, "/"), "9092")
		if bad == nil && (host == "" || port == 0) {
			bad = fault.Invalid.Errorf("a broker's address needs a host, and a port above 0")
		}
		if bad != nil {
			return nil, bad.Remedy(form)
		}
		seeds = append(seeds, net.JoinHostPort(host, strconv.Itoa(int(port))))
	}
	if len(seeds) == 0 {
		return nil, fault.Invalid.Errorf("no broker's address is given").Remedy(form + ", or set bootstrap.servers")
	}
	return seeds, nil
}

func (c *Config) readLimits(k settings.Keys) (err error) {
	number := func(parse func(string) (int64, error), fallback int64, names ...string) int64 {
		name, text := k.TakeNamed(names...)
		if text == "" {
			return fallback
		}
		n, parseErr := parse(text)
		if parseErr != nil {
			err = cmp.Or(err, fmt.Errorf("%s: %w", name, parseErr))
		}
		if n <= 0 { // "no limit" is -1 in Java, and 0 in librdkafka
			return fallback
		}
		return min(n, math.MaxInt32)
	}
	duration := func(fallback time.Duration, names ...string) time.Duration {
		return time.Duration(number(settings.ParseMillis, fallback.Milliseconds(), names...)) * time.Millisecond
	}
	c.CallTimeout = duration(30*time.Second, "default.api.timeout.ms")
	c.WriteTimeout = duration(c.CallTimeout, "delivery.timeout.ms", "message.timeout.ms")
	c.RequestTimeout = duration(10*time.Second, "request.timeout.ms", "socket.timeout.ms")
	c.Backoff = duration(100*time.Millisecond, "retry.backoff.ms")
	c.PollWait = duration(250*time.Millisecond, "fetch.max.wait.ms", "fetch.wait.max.ms")
	c.FetchBytes = min(64<<20,
		number(settings.ParseBytes, 8<<20, "max.partition.fetch.bytes", "fetch.message.max.bytes"),
		number(settings.ParseBytes, math.MaxInt32, "fetch.max.bytes"))
	c.dialTimeout = duration(c.RequestTimeout, "socket.connection.setup.timeout.ms")
	// The library takes these two between a tenth of a second and a quarter of an hour.
	within := func(d time.Duration) time.Duration { return min(max(d, 100*time.Millisecond), 15*time.Minute) }
	c.options = append(c.options,
		kgo.RequestTimeoutOverhead(within(c.RequestTimeout)),
		kgo.ConnIdleTimeout(within(duration(5*time.Minute, "connections.max.idle.ms"))),
		kgo.DialTimeout(c.dialTimeout))
	return err
}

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
