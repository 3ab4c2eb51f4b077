package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"topicfs/internal/app/daemon"
	"topicfs/internal/listener"
)

func serveCommand() command {
	return command{
		name:    "serve",
		args:    "DATA",
		summary: "serve a data folder to Kafka's clients, without a mount",
		details: `Speaks Kafka's protocol on the address of --listen, as a cluster of one broker. It makes
the data folder if it is missing, and cleans it as a mount does. It needs no FUSE, and
serves until a signal. To have the files too, use topicfs mount --listen.`,
		example: `topicfs serve --listen 9092 data
topicfs serve --listen 0.0.0.0:9092 --no-auth --advertise kafka:9092 data`,
		flags: slices.Concat(listenFlags(), settingsFlags(), []cli.Flag{
			archiveFlag(), cacheBytesFlag(),
			switchFlag("daemon", "serve in the background, and return once clients can connect"),
			switchFlag("allow-other", "let other users in, as far as each topic's owner and mode allow"),
		}, daemonFlags()),
		run: func(c *cli.Context) error {
			if c.String("listen") == "" {
				return usageErrorf("--listen is missing: topicfs serve --listen 9092 DATA")
			}
			return runDaemon(c)
		},
	}
}

func listenFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "listen", Usage: "serve Kafka's clients on `[HOST:]PORT`; a bare port means loopback"},
		&cli.StringFlag{Name: "advertise", Usage: "tell clients to connect to `HOST:PORT`, if not where they first did"},
		&cli.StringFlag{Name: "tls-cert", Usage: "speak TLS to clients, with the certificate chain in `FILE`"},
		&cli.StringFlag{Name: "tls-key", Usage: "take that certificate's key from `FILE`"},
		&cli.StringFlag{Name: "tls-client-ca", Usage: "demand client certificates signed by one in `FILE`, whose common names are users"},
		switchFlag("no-auth", "take every client for the user who runs topicfs"),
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
	var errs [5]error
	l.Address, errs[0] = addressFlag(c, "listen")
	if c.IsSet("advertise") {
		l.Advertise, errs[1] = addressFlag(c, "advertise")
	}
	l.CertFile, errs[2] = absolute(c.String("tls-cert"))
	l.KeyFile, errs[3] = absolute(c.String("tls-key"))
	l.ClientCAFile, errs[4] = absolute(c.String("tls-client-ca"))
	err := cmp.Or(errs[:]...)
	switch {
	case err != nil:
	case !source.IsFolder() || source.ReadOnly:
		err = errors.New("--listen needs a writable data folder")
	case c.IsSet("advertise") && (l.Advertise.Port == 0 || l.Advertise.Host == "0.0.0.0" || l.Advertise.Host == "::"):
		err = fmt.Errorf("--advertise: no client can connect to %s", l.Advertise)
	case (l.CertFile == "") != (l.KeyFile == "") || l.ClientCAFile != "" && l.CertFile == "":
		err = errors.New("TLS needs both --tls-cert and --tls-key")
	case l.NoAuth && l.ClientCAFile != "":
		err = errors.New("--no-auth and --tls-client-ca rule each other out")
	default:
		_, err = l.Resolve()
	}
	if err != nil {
		return nil, usageError{err}
	}
	return l, nil
}

func addressFlag(c *cli.Context, name string) (listener.Address, error) {
	address, err := listener.ParseAddress(c.String(name))
	if err != nil {
		return address, fmt.Errorf("--%s: %w", name, err)
	}
	return address, nil
}

// metricsAddress takes :PORT for every interface, as Prometheus's exporters do.
func metricsAddress(c *cli.Context) (string, error) {
	text := c.String("metrics-listen")
	if text == "" {
		return "", nil
	}
	address, err := addressFlag(c, "metrics-listen")
	if err != nil {
		return "", usageError{err}
	}
	if strings.HasPrefix(text, ":") {
		address.Host = ""
	}
	return address.String(), nil
}
