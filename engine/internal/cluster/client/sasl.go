package client

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"topicfs/internal/base/fault"
)

type saslSettings struct {
	mechanism, username, password, jaas string
	isToken                             bool // the login is a delegation token
}

func takeSASL(k keys) saslSettings {
	return saslSettings{
		mechanism: strings.ToUpper(k.take("sasl.mechanism", "sasl.mechanisms")),
		username:  k.take("sasl.username"),
		password:  k.takeExact("sasl.password"),
		jaas:      k.take("sasl.jaas.config"),
	}
}

func (s saslSettings) build() (sasl.Mechanism, error) {
	if s.jaas != "" {
		if err := s.readJAAS(); err != nil {
			return nil, err
		}
	}
	var mechanism sasl.Mechanism
	switch auth := (scram.Auth{User: s.username, Pass: s.password, IsToken: s.isToken}); s.mechanism {
	case "PLAIN":
		mechanism = plain.Auth{User: s.username, Pass: s.password}.AsMechanism()
	case "SCRAM-SHA-256":
		mechanism = auth.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		mechanism = auth.AsSha512Mechanism()
	default:
		return nil, fault.Invalid.Errorf("sasl.mechanism %s is not supported", cmp.Or(s.mechanism, "GSSAPI, the default,")).
			Remedy("set sasl.mechanism to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
	}
	if s.username == "" || s.password == "" {
		return nil, fault.Invalid.Errorf("SASL %s needs a user and a password", s.mechanism).
			Remedy("set sasl.username and sasl.password, or sasl.jaas.config")
	}
	return mechanism, nil
}

var (
	jaasEntry  = regexp.MustCompile(`(?is)^([\w.$]+)\s+(?:required|requisite|sufficient|optional)\b(.*)$`)
	jaasOption = regexp.MustCompile(`(?s)^\s*([\w.-]+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s;"']+)`)
	jaasEscape = regexp.MustCompile(`(?s)\\.`)
)

// readJAAS fills in what sasl.username and sasl.password have not given.
func (s *saslSettings) readJAAS() error {
	malformed := fault.Invalid.Errorf("sasl.jaas.config is malformed").
		Remedy(`write it as: org.apache.kafka.common.security.scram.ScramLoginModule required username="USER" password="PASSWORD";`)
	entry := jaasEntry.FindStringSubmatch(s.jaas)
	if entry == nil {
		return malformed
	}
	switch module := entry[1]; module[strings.LastIndexByte(module, '.')+1:] {
	case "PlainLoginModule":
		s.mechanism = cmp.Or(s.mechanism, "PLAIN")
	case "ScramLoginModule":
	default:
		return fault.Invalid.Errorf("sasl.jaas.config: the login module %s is not supported", module).
			Remedy("use PlainLoginModule or ScramLoginModule")
	}
	options, rest := map[string]string{}, entry[2]
	for option := jaasOption.FindStringSubmatch(rest); option != nil; option = jaasOption.FindStringSubmatch(rest) {
		options[option[1]], rest = unquoteJAAS(option[2]), rest[len(option[0]):]
	}
	if rest = strings.TrimSpace(rest); rest != ";" && rest != "" {
		return malformed
	}
	s.username, s.password = cmp.Or(s.username, options["username"]), cmp.Or(s.password, options["password"])
	s.isToken = strings.EqualFold(options["tokenauth"], "true")
	return nil
}

func unquoteJAAS(value string) string {
	if value[0] != '"' && value[0] != '\'' {
		return value
	}
	return jaasEscape.ReplaceAllStringFunc(value[1:len(value)-1], func(escape string) string {
		if i := strings.Index("abfnrtv", escape[1:]); i >= 0 {
			return "\a\b\f\n\r\t\v"[i : i+1]
		}
		return escape[1:]
	})
}
