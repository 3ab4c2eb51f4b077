package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"topicfs/internal/app/daemon"
	"topicfs/internal/listener"
)

func serveCommand() command {
	return command{
		name:    "serve",
		args:    "DATA",
		summary: "serve a data folder to Kafka's clients, without a mount",
		details: `Speaks Kafka's protocol on each address of --listen, as a cluster of one broker. It makes
the data folder if it is missing, and cleans it as a mount does. It needs no FUSE, and
serves until a signal. To have the files too, use topicfs mount --listen.`,
		example: `topicfs serve --listen 9092 data
topicfs serve --listen SASL_PLAINTEXT://0.0.0.0:9092 --advertise kafka:9092 --listen 9091 data`,
		flags: slices.Concat(listenFlags(), settingsFlags(), []cli.Flag{
			archiveFlag(), cacheBytesFlag(),
			switchFlag("daemon", "serve in the background, and return once clients can connect"),
			switchFlag("allow-other", "let other users in, as far as each topic's owner and mode allow"),
		}, daemonFlags()),
		run: func(c *cli.Context) error {
			if !c.IsSet("listen") {
				return usageErrorf("--listen is missing: topicfs serve --listen 9092 DATA")
			}
			return runDaemon(c)
		},
	}
}

func listenFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "listen",
			Usage: "serve Kafka's clients on `[PROTOCOL://][HOST:]PORT`, with PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL; a bare port means loopback"},
		&cli.StringSliceFlag{Name: "advertise", Usage: "tell the clients of the nth --listen to connect to `HOST:PORT`, if not where they first did"},
		&cli.StringFlag{Name: "tls-cert", Usage: "speak TLS to clients, with the certificate chain in `FILE`"},
		&cli.StringFlag{Name: "tls-key", Usage: "take that certificate's key from `FILE`"},
		&cli.StringFlag{Name: "tls-client-ca", Usage: "with SSL, demand client certificates signed by one in `FILE`, which name the users"},
		switchFlag("no-auth", "take each client that neither SASL nor a certificate names for the user who runs topicfs"),
	}
}

// readListen returns nil without --listen.
func readListen(c *cli.Context, source daemon.Source) (*daemon.Listen, error) {
	if !c.IsSet("listen") {
		for _, f := range listenFlags() {
			if name := f.Names()[0]; c.IsSet(name) {
				return nil, usageErrorf("--%s needs --listen", name)
			}
		}
		return nil, nil
	}
	l := &daemon.Listen{NoAuth: c.Bool("no-auth")}
	var errs [4]error
	l.CertFile, errs[0] = absolute(c.String("tls-cert"))
	l.KeyFile, errs[1] = absolute(c.String("tls-key"))
	l.ClientCAFile, errs[2] = absolute(c.String("tls-client-ca"))
	errs[3] = readEndpoints(l, c.StringSlice("listen"), c.StringSlice("advertise"))
	err := cmp.Or(errs[:]...)
	switch {
	case err != nil:
	case !source.IsFolder() || source.ReadOnly:
		err = errors.New("--listen needs a writable data folder")
	default:
		err = checkSecurity(l)
	}
	if err != nil {
		return nil, usageError{err}
	}
	return l, nil
}

// maxListeners keeps their descriptors within one message to the keeper.
const maxListeners = 16

// readEndpoints takes an empty --advertise for none, so that a later listener can have one.
func readEndpoints(l *daemon.Listen, listen, advertise []string) (err error) {
	switch {
	case len(listen) > maxListeners:
		return fmt.Errorf("--listen may be given %d times at most", maxListeners)
	case len(advertise) > len(listen):
		return fmt.Errorf("there are %d of --advertise and %d of --listen, and each belongs to one of those", len(advertise), len(listen))
	}
	endpoints := make([]daemon.Endpoint, len(listen))
	for i, text := range listen {
		if endpoints[i].Protocol, endpoints[i].Address, err = listener.ParseEndpoint(text); err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
	}
	l.Endpoint, l.More = endpoints[0], endpoints[1:]
	for i, text := range advertise {
		if text == "" {
			continue
		}
		protocol, address, err := listener.ParseEndpoint(text)
		switch own := l.Endpoints()[i].Protocol; {
		case err != nil:
			return fmt.Errorf("--advertise: %w", err)
		case protocol != "" && protocol != own:
			return fmt.Errorf("--advertise %s belongs to --listen %s, which is %s: give them in the same order", text, listen[i], own)
		case address.Port == 0 || address.Host == "0.0.0.0" || address.Host == "::":
			return fmt.Errorf("--advertise: no client can connect to %s", address)
		}
		endpoints[i].Advertise = address
	}
	l.Endpoint = endpoints[0]
	return nil
}

// checkSecurity also refuses a flag that no listener would heed, since its user counts on it.
func checkSecurity(l *daemon.Listen) error {
	endpoints := l.Endpoints()
	some := func(is func(daemon.Endpoint) bool) bool { return slices.ContainsFunc(endpoints, is) }
	needsTLS := some(func(e daemon.Endpoint) bool { return e.Protocol.HasTLS() })
	switch {
	case (l.CertFile == "") != (l.KeyFile == "") || l.CertFile == "" && (l.ClientCAFile != "" || needsTLS):
		return errors.New("TLS needs both --tls-cert and --tls-key")
	case l.CertFile != "" && !needsTLS:
		return errors.New("--tls-cert needs a listener with SSL or SASL_SSL")
	case l.ClientCAFile != "" && !some(func(e daemon.Endpoint) bool { return e.Protocol == listener.SSL }):
		return errors.New("--tls-client-ca needs a listener with SSL, since the clients of SASL_SSL give passwords")
	case l.NoAuth && !some(func(e daemon.Endpoint) bool { return !l.Authenticates(e) }):
		return errors.New("--no-auth is ruled out, since every listener has SASL or --tls-client-ca")
	}
	for _, endpoint := range endpoints {
		if _, err := l.Resolve(endpoint); err != nil {
			return err
		}
	}
	return nil
}

func pingCommand() command {
	return command{
		name:    "ping",
		args:    "ADDRESS",
		summary: "check that a listener answers",
		details: `Succeeds if the listener at ADDRESS answers within five seconds. ADDRESS is written as for
--listen. It needs no login and checks no certificate, and is meant for health checks.`,
		example: "topicfs ping 9092\ntopicfs ping SASL_SSL://9093",
		run: func(c *cli.Context) error {
			protocol, address, err := listener.ParseEndpoint(c.Args().First())
			if err != nil {
				return usageError{err}
			}
			ctx, cancel := context.WithTimeout(c.Context, 5*time.Second)
			defer cancel()
			return listener.Ping(ctx, protocol, address)
		},
	}
}

// metricsAddress takes :PORT for every interface, as Prometheus's exporters do.
func metricsAddress(c *cli.Context) (string, error) {
	text := c.String("metrics-listen")
	if text == "" {
		return "", nil
	}
	address, err := listener.ParseAddress(text)
	if err != nil {
		return "", usageErrorf("--metrics-listen: %w", err)
	}
	if strings.HasPrefix(text, ":") {
		address.Host = ""
	}
	return address.String(), nil
}
