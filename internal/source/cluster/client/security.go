package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/base/tlsconfig"
)

var protocols = []string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}

func takeProtocol(k settings.Keys) (string, error) {
	protocol := strings.ToUpper(cmp.Or(k.Take("security.protocol"), "PLAINTEXT"))
	if !slices.Contains(protocols, protocol) {
		return "", fault.Invalid.Errorf("security.protocol: %q is not one of %s", protocol, strings.Join(protocols, ", "))
	}
	return protocol, nil
}

// checkListener keeps an address such as SASL_SSL://HOST from promising security that the connection would lack.
// Otherwise its prefix is only a listener's name, as in Java.
func checkListener(name, protocol string) error {
	lacks := func(part string) bool { return strings.Contains(name, part) && !strings.Contains(protocol, part) }
	if slices.Contains(protocols, name) && (lacks("SSL") || lacks("SASL")) {
		return fault.Invalid.Errorf("an address starts with %s://, but security.protocol is %s", name, protocol).
			Remedy("set security.protocol=%s, with -X or in a file", name)
	}
	return nil
}

func (c *Config) readSecurity(k settings.Keys, protocol string) error {
	// A misspelt security.protocol would leave the connection in the clear.
	for _, key := range k.Names() {
		if strings.HasPrefix(key, "security.") && key != "security.providers" && key != "security.inter.broker.protocol" {
			return fault.Invalid.Errorf("the security setting %s is not one of Kafka's or librdkafka's", key).
				Remedy("did you mean security.protocol?")
		}
	}
	if given := tlsconfig.Take(k); strings.HasSuffix(protocol, "SSL") {
		if err := c.readTLS(given); err != nil {
			return err
		}
	} else if len(given) > 0 {
		c.warn("the ssl.* settings are ignored, and nothing is encrypted, since security.protocol is %s", protocol)
	}
	if strings.HasPrefix(protocol, "SASL") {
		mechanism, err := c.readSASL(k)
		if err != nil {
			return err
		}
		c.options = append(c.options, kgo.SASL(mechanism))
	} else if len(k.TakeFamily("sasl.", "enable.sasl.")) > 0 {
		c.warn("the sasl.* settings are ignored, since security.protocol is %s", protocol)
	}
	return nil
}

func (c *Config) readTLS(k settings.Keys) error {
	secure, err := tlsconfig.New(k)
	if err != nil {
		return err
	}
	c.Warnings = append(c.Warnings, secure.Warnings...)
	c.options = append(c.options, kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		host, _, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: c.dialTimeout}, Config: secure.For(host)}
		return dialer.DialContext(ctx, network, address)
	}))
	return nil
}

// readSASL leaves unknown sasl.* settings in k, for a warning. Unlike an unknown ssl.* setting, one can at worst make a login fail.
func (c *Config) readSASL(k settings.Keys) (sasl.Mechanism, error) {
	login, err := settings.ParseJAAS(k.Take("sasl.jaas.config"))
	if err != nil {
		return nil, err
	}
	name := strings.ToUpper(k.Take("sasl.mechanism", "sasl.mechanisms"))
	if name == "" && login.Module == "PlainLoginModule" {
		name = "PLAIN"
	}
	switch name {
	case "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512":
		return readPassword(name, k, login)
	case "OAUTHBEARER":
		return c.readOAuth(k, login)
	case "AWS_MSK_IAM":
		return nil, fault.Invalid.Errorf("sasl.mechanism %s is not supported", name).
			Remedy("MSK takes the same identity with sasl.mechanism=OAUTHBEARER: set %s to a program that prints its token", tokenCommand)
	}
	return nil, fault.Invalid.Errorf("sasl.mechanism %s is not supported", cmp.Or(name, "GSSAPI, the default,")).
		Remedy("set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
}

func readPassword(mechanism string, k settings.Keys, login settings.JAAS) (sasl.Mechanism, error) {
	user := cmp.Or(k.Take("sasl.username"), login.Options["username"])
	password := cmp.Or(k.TakeExact("sasl.password"), login.Options["password"])
	if user == "" || password == "" {
		return nil, fault.Invalid.Errorf("SASL %s needs a user and a password", mechanism).
			Remedy("set sasl.username and sasl.password, or sasl.jaas.config with username and password")
	}
	auth := scram.Auth{User: user, Pass: password, IsToken: strings.EqualFold(login.Options["tokenauth"], "true")}
	switch mechanism {
	case "SCRAM-SHA-256":
		return auth.AsSha256Mechanism(), nil
	case "SCRAM-SHA-512":
		return auth.AsSha512Mechanism(), nil
	}
	return plain.Auth{User: user, Pass: password}.AsMechanism(), nil
}
