package client

import (
	"cmp"
	"net/url"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

const (
	tokenURL     = "sasl.oauthbearer.token.endpoint.url"
	tokenCommand = "sasl.oauthbearer.token.command" // our own setting: Java and librdkafka need a plugin for this
)

// readOAuth picks where the tokens of OAUTHBEARER come from.
func (c *Config) readOAuth(k settings.Keys, login settings.JAAS) (sasl.Mechanism, error) {
	extensions, err := readExtensions(k, login)
	if err != nil {
		return nil, err
	}
	fetch, err := c.readTokenSource(k, login)
	if err != nil {
		return nil, err
	}
	c.bearer = &bearer{fetch: fetch, extensions: extensions, timeout: c.CallTimeout, now: time.Now}
	return c.bearer, nil
}

func (c *Config) readTokenSource(k settings.Keys, login settings.JAAS) (tokenSource, error) {
	if command := k.Take(tokenCommand); command != "" {
		return commandSource(command)
	}
	// These only say which of a client's own classes to use, and the other settings tell as much.
	k.Take("sasl.oauthbearer.method", "sasl.oauthbearer.jwt.retriever.class")
	handler := settings.ClassName(k.Take("sasl.login.callback.handler.class"))
	address := k.Take(tokenURL)
	if address == "" {
		if subject := unsecuredSubject(k, login); subject != "" {
			return unsecuredSource(subject), nil
		}
		if handler != "" && handler != "OAuthBearerLoginCallbackHandler" {
			return nil, fault.Invalid.Errorf("sasl.login.callback.handler.class names Java code, %s, that gets the token", handler).
				Remedy("set %s to a program that prints it", tokenCommand)
		}
		return nil, fault.Invalid.Errorf("SASL OAUTHBEARER needs a source of tokens").Remedy("set %s or %s", tokenURL, tokenCommand)
	}
	if strings.HasPrefix(strings.ToLower(address), "file:") || strings.HasPrefix(address, "/") {
		// In file://run/token, "run" is a host.
		file, err := url.Parse(address)
		if err != nil || file.Host != "" && file.Host != "localhost" {
			return nil, fault.Invalid.Errorf("%s is not the URL of a file on this machine", tokenURL).
				Remedy("write file:///PATH, with three slashes")
		}
		return fileSource(cmp.Or(file.Opaque, file.Path)), nil
	}
	endpoint, err := settings.ParseHTTPURL(tokenURL, address)
	if err != nil {
		return nil, err
	}
	return c.endpointSource(endpoint, k, login)
}

// readExtensions returns what a login tells the broker beside its token, such as Confluent Cloud's logicalCluster.
func readExtensions(k settings.Keys, login settings.JAAS) (map[string]string, error) {
	extensions := map[string]string{}
	for name, value := range login.Options.TakeFamily("extension_", "unsecuredLoginExtension_") {
		_, name, _ = strings.Cut(name, "_")
		extensions[name] = value
	}
	for pair := range strings.SplitSeq(k.Take("sasl.oauthbearer.extensions"), ",") {
		if name, value, ok := strings.Cut(pair, "="); ok {
			extensions[strings.TrimSpace(name)] = strings.TrimSpace(value)
		} else if strings.TrimSpace(pair) != "" {
			return nil, fault.Invalid.Errorf("sasl.oauthbearer.extensions is not a list of NAME=VALUE")
		}
	}
	for name, value := range extensions {
		if name == "" || name == "auth" || strings.ContainsAny(name, "=\x01") || strings.Contains(value, "\x01") {
			return nil, fault.Invalid.Errorf("the SASL extension %q cannot be sent", name)
		}
	}
	return extensions, nil
}

// unsecuredSubject returns the user of the unsigned tokens that both clients can make for development, or "".
func unsecuredSubject(k settings.Keys, login settings.JAAS) string {
	if enabled, _ := settings.ParseBool(k.Take("enable.sasl.oauthbearer.unsecure.jwt")); enabled {
		for option := range strings.FieldsSeq(k.Take("sasl.oauthbearer.config")) {
			if subject, ok := strings.CutPrefix(option, "principal="); ok {
				return subject
			}
		}
	}
	return login.Options["unsecuredLoginStringClaim_sub"]
}
