package schema

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"strings"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/base/tlsconfig"
)

const prefix = "schema.registry."

// take reads a setting that Java takes with the prefix or without it.
func take(k settings.Keys, name string) string { return k.Take(prefix+name, name) }

func newClient(k settings.Keys) (c *client, warnings []string, err error) {
	own := settings.Keys{}
	for key, value := range k.TakeFamily(prefix+"ssl.", prefix+"enable.ssl.") {
		own[strings.TrimPrefix(key, prefix)] = value
	}
	secure, err := tlsconfig.New(own)
	if err != nil {
		return nil, nil, err
	}
	timeout, err := settings.ParseMillis(cmp.Or(k.Take(prefix+"http.read.timeout.ms"), "10s"))
	if err != nil || timeout <= 0 {
		return nil, nil, fault.Invalid.Errorf("%shttp.read.timeout.ms is not a length of time", prefix)
	}
	header, err := readCredentials(k)
	if err != nil {
		return nil, nil, err
	}
	c = new(client)
	for address := range strings.FieldsSeq(strings.ReplaceAll(k.Take(prefix+"url"), ",", " ")) {
		at, err := settings.ParseHTTPURL(prefix+"url", address)
		if err != nil {
			return nil, nil, err
		}
		s := server{
			base: at.Scheme + "://" + at.Host + strings.TrimRight(at.EscapedPath(), "/"), header: header.Clone(),
			http: secure.HTTPClient(at.Hostname(), time.Duration(min(timeout, time.Hour.Milliseconds()))*time.Millisecond),
		}
		if password, _ := at.User.Password(); at.User != nil && s.header.Get("Authorization") == "" {
			s.header.Set("Authorization", basic(at.User.Username()+":"+password))
		}
		c.servers = append(c.servers, s)
	}
	if len(c.servers) == 0 {
		return nil, nil, fault.Invalid.Errorf("%surl names no server", prefix)
	}
	warnings = secure.Warnings
	if rest := settings.TakeRegistry(k); len(rest) > 0 {
		warnings = append(warnings, "ignored, since they do not apply: "+strings.Join(rest.Names(), ", "))
	}
	return c, warnings, nil
}

func basic(userInfo string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(userInfo))
}

var cloudHeaders = map[string]string{
	"bearer.auth.logical.cluster": "target-sr-cluster", "bearer.auth.identity.pool.id": "Confluent-Identity-Pool-Id",
}

// readCredentials returns the headers of every request.
func readCredentials(k settings.Keys) (http.Header, error) {
	header := http.Header{"Accept": {"application/vnd.schemaregistry.v1+json, application/json"}}
	userInfo := take(k, "basic.auth.user.info")
	switch source := strings.ToUpper(take(k, "basic.auth.credentials.source")); source {
	case "", "USER_INFO":
	case "URL":
		userInfo = ""
	case "SASL_INHERIT":
		login, err := settings.ParseJAAS(k.Take("sasl.jaas.config"))
		if err != nil {
			return nil, err
		}
		userInfo = cmp.Or(k.Take("sasl.username"), login.Options["username"]) + ":" +
			cmp.Or(k.TakeExact("sasl.password"), login.Options["password"])
	default:
		return nil, fault.Invalid.Errorf("basic.auth.credentials.source: %q is not one of URL, USER_INFO, SASL_INHERIT", source)
	}
	if userInfo != "" && !strings.Contains(userInfo, ":") {
		return nil, fault.Invalid.Errorf("basic.auth.user.info is not USER:PASSWORD")
	} else if userInfo != "" {
		header.Set("Authorization", basic(userInfo))
	}
	if source := take(k, "bearer.auth.credentials.source"); source != "" && !strings.EqualFold(source, "STATIC_TOKEN") {
		return nil, fault.Invalid.Errorf("bearer.auth.credentials.source=%s is not supported", source).
			Remedy("use basic.auth.user.info or bearer.auth.token")
	}
	if token := take(k, "bearer.auth.token"); token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	for key, name := range cloudHeaders {
		if value := take(k, key); value != "" {
			header.Set(name, value)
		}
	}
	return header, nil
}
