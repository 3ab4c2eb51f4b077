// Package client turns the settings that people have for Kafka's Java client or for
// librdkafka into options for ours. No error or warning holds a secret.
package client

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

// Config is how to reach a cluster, and how long to wait for it.
type Config struct {
	Seeds   []string
	Options []kgo.Opt
	// CallTimeout and WriteTimeout bound a call with all its tries, and RequestTimeout one try.
	CallTimeout, WriteTimeout, RequestTimeout time.Duration
	Backoff                                   time.Duration
	// PollWait is how long a broker may hold a fetch for a blocked reader.
	PollWait   time.Duration
	FetchBytes int64
	Warnings   []string
}

// New reads the brokers' addresses, HOST:PORT[,HOST:PORT…], and a client's settings.
func New(addresses string, given map[string]string) (*Config, error) {
	k := keys{}
	maps.Copy(k, given)
	c := new(Config)
	var err error
	if c.Seeds, err = parseSeeds(cmp.Or(addresses, k.take("bootstrap.servers", "metadata.broker.list"))); err != nil {
		return nil, err
	}
	c.Options = []kgo.Opt{kgo.SeedBrokers(c.Seeds...), kgo.ClientID(cmp.Or(k.take("client.id"), "topicfs"))}
	if err := c.readLimits(k); err != nil {
		return nil, err
	}
	if err := c.readSecurity(k); err != nil {
		return nil, err
	}
	if acks := k.take("acks", "request.required.acks"); acks != "" && acks != "all" && acks != "-1" {
		c.warn("acks=%s is ignored: a write always waits for all in-sync replicas", acks)
	}
	return c, c.checkRest(k)
}

func (c *Config) warn(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

func parseSeeds(addresses string) ([]string, error) {
	if strings.Contains(addresses, "@") {
		return nil, fault.Invalid.Errorf("a cluster's address takes no user or password").
			Remedy("give sasl.username and sasl.password in a file, with -F")
	}
	var seeds []string
	for address := range strings.SplitSeq(strings.TrimSuffix(addresses, "/"), ",") {
		address = strings.TrimSpace(address)
		if _, rest, hasListener := strings.Cut(address, "://"); hasListener {
			address = rest
		}
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			host, port, err = net.SplitHostPort(address + ":9092")
		}
		if number, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || number == 0 || host == "" || strings.Contains(host, "/") {
			return nil, fault.Invalid.Errorf("%q is not a broker's address", address).Remedy("write kafka://HOST:PORT[,HOST:PORT...]")
		}
		seeds = append(seeds, net.JoinHostPort(host, port))
	}
	return seeds, nil
}

func (c *Config) readLimits(k keys) (err error) {
	number := func(parse func(string) (int64, error), fallback int64, names ...string) int64 {
		name, text := k.takeNamed(names...)
		if text == "" {
			return fallback
		}
		n, parseErr := parse(text)
		if parseErr != nil || n < 0 {
			err = cmp.Or[error](err, fault.Invalid.Errorf("%s: %q is not a valid amount", name, text))
		}
		if n == 0 { // librdkafka's "no limit"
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
	// The library takes these two between a tenth of a second and a quarter of an hour.
	within := func(d time.Duration) time.Duration { return min(max(d, 100*time.Millisecond), 15*time.Minute) }
	c.Options = append(c.Options,
		kgo.RequestTimeoutOverhead(within(c.RequestTimeout)),
		kgo.ConnIdleTimeout(within(duration(5*time.Minute, "connections.max.idle.ms"))),
		kgo.DialTimeout(duration(c.RequestTimeout, "socket.connection.setup.timeout.ms")))
	return err
}

func (c *Config) readSecurity(k keys) error {
	protocol := strings.ToUpper(cmp.Or(k.take("security.protocol"), "PLAINTEXT"))
	if !slices.Contains([]string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, protocol) {
		return fault.Invalid.Errorf("security.protocol: %q is not one of PLAINTEXT, SSL, SASL_PLAINTEXT, SASL_SSL", protocol)
	}
	// Both are read whatever the protocol, so that what is left over is truly unknown.
	before := len(k)
	secure := takeTLS(k)
	if strings.HasSuffix(protocol, "SSL") {
		config, err := secure.config()
		if err != nil {
			return err
		}
		c.Options = append(c.Options, kgo.DialTLSConfig(config))
	} else if len(k) < before {
		c.warn("the ssl.* settings are ignored, and nothing is encrypted, since security.protocol is %s", protocol)
	}
	before = len(k)
	login := takeSASL(k)
	if strings.HasPrefix(protocol, "SASL") {
		mechanism, err := login.build()
		if err != nil {
			return err
		}
		c.Options = append(c.Options, kgo.SASL(mechanism))
	} else if len(k) < before {
		c.warn("the sasl.* settings are ignored, since security.protocol is %s", protocol)
	}
	return nil
}

// checkRest refuses to guess at security, and passes over anything else.
func (c *Config) checkRest(k keys) error {
	rest := slices.Sorted(maps.Keys(k))
	for _, key := range rest {
		if family, _, _ := strings.Cut(strings.TrimPrefix(key, "enable."), "."); family == "ssl" || family == "sasl" || family == "security" {
			return fault.Invalid.Errorf("the security setting %s is not supported", key).
				Remedy("remove it if the cluster does not need it; TLS, mutual TLS, SASL PLAIN and SCRAM are supported")
		}
	}
	if len(rest) > 0 {
		c.warn("ignored, since they do not apply: %s", strings.Join(rest, ", "))
	}
	return nil
}

// keys holds the settings that nothing has read yet.
type keys map[string]string

// take removes a setting under all its names, and returns the first value, trimmed.
func (k keys) take(names ...string) string {
	_, value := k.takeNamed(names...)
	return value
}

func (k keys) takeNamed(names ...string) (name, value string) {
	for _, candidate := range slices.Backward(names) {
		if text := strings.TrimSpace(k.takeExact(candidate)); text != "" {
			name, value = candidate, text
		}
	}
	return name, value
}

// takeExact is for passwords, in which spaces count.
func (k keys) takeExact(name string) string {
	defer delete(k, name)
	return k[name]
}
