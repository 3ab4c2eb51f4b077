package client

import (
	"cmp"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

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
