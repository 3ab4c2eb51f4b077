package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/base/tlsconfig"
)

// tokenEndpoint gives tokens by OAuth's client credentials grant. golang.org/x/oauth2 cannot stand in for it:
// it refuses an answer that has only an id_token, and always URL-encodes the credentials.
type tokenEndpoint struct {
	url               *url.URL
	client            *http.Client
	id, secret, scope string
}

func (c *Config) endpointSource(address *url.URL, k settings.Keys, login settings.JAAS) (tokenSource, error) {
	e := &tokenEndpoint{
		url: address,
		id:  cmp.Or(k.Take("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"), login.Options["clientId"]),
		secret: cmp.Or(k.Take("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
			login.Options["clientSecret"]),
		scope: strings.Join(strings.Fields(cmp.Or(k.Take("sasl.oauthbearer.scope"), login.Options["scope"])), " "),
	}
	if e.id == "" || e.secret == "" {
		return nil, fault.Invalid.Errorf("%s needs a client's id and secret; signed assertions are not supported", tokenURL).
			Remedy("set sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret, or get the token with %s", tokenCommand)
	}
	// As in Java and librdkafka, the endpoint has TLS settings of its own, and those for the brokers do not apply.
	trust := tlsconfig.Take(login.Options)
	trust["ssl.ca.location"], trust["ssl.ca.pem"] = k.Take("https.ca.location"), k.Take("https.ca.pem")
	secure, err := tlsconfig.New(trust)
	if err != nil {
		return nil, fmt.Errorf("the token endpoint's TLS: %w", err)
	}
	c.Warnings = append(c.Warnings, secure.Warnings...)
	e.client = secure.HTTPClient(address.Hostname(), c.RequestTimeout)
	// RFC 6749 asks for this, but Java and librdkafka send the two as they are unless told otherwise.
	if encode, _ := settings.ParseBool(k.Take("sasl.oauthbearer.header.urlencode")); encode {
		e.id, e.secret = url.QueryEscape(e.id), url.QueryEscape(e.secret)
	}
	return e.fetch, nil
}

func (e *tokenEndpoint) fetch(ctx context.Context) (token, error) {
	form := url.Values{"grant_type": {"client_credentials"}}
	if e.scope != "" {
		form.Set("scope", e.scope)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url.String(), strings.NewReader(form.Encode()))
	if err != nil {
		return token{}, e.explain(err)
	}
	request.Header = http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "Accept": {"application/json"}}
	request.SetBasicAuth(e.id, e.secret)
	answer, err := e.client.Do(request)
	if err != nil {
		return token{}, e.explain(err)
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxTokenBytes))
	if err != nil {
		return token{}, e.explain(err)
	}
	var refusal struct{ Error string }
	notJSON := json.Unmarshal(body, &refusal)
	switch {
	case answer.StatusCode/100 != 2 || refusal.Error != "":
		return token{}, e.explainRefusal(answer.StatusCode, refusal.Error)
	case notJSON != nil:
		return token{}, e.explain(errors.New("its answer is not a JSON object"))
	}
	found, err := parseToken(body)
	if err != nil {
		return token{}, e.explain(err)
	}
	return found, nil
}

// errorCode matches the likes of invalid_client.
var errorCode = regexp.MustCompile(`^[a-z_]{1,40}$`)

// explainRefusal shows the answer's error only if it is a code. Free text may repeat a secret.
func (e *tokenEndpoint) explainRefusal(status int, code string) error {
	text := fmt.Sprintf("the token endpoint at %s answered %d", e.url.Host, status)
	if errorCode.MatchString(code) {
		text += " " + code
	} else if code != "" {
		text += ", with an error"
	}
	if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout {
		return errors.New(text)
	}
	return fault.Denied.Errorf("%s", text).Remedy("check %s, the client's id and secret, and the scope", tokenURL)
}

// explain leaves out the URL, which may hold a secret.
func (e *tokenEndpoint) explain(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if errors.Is(err, fault.Denied) {
		return fault.Denied.Errorf("the token endpoint at %s: %v", e.url.Host, err).
			Remedy("name its authority in https.ca.location, or in ssl.truststore.location within sasl.jaas.config")
	}
	return fmt.Errorf("cannot get a token from %s: %v", e.url.Host, err)
}
