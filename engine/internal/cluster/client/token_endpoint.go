package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/base/tlsconfig"
)

// endpointSource gets tokens by OAuth's client credentials grant.
func (c *Config) endpointSource(endpoint *url.URL, k settings.Keys, login settings.JAAS) (tokenSource, error) {
	grant := clientcredentials.Config{
		ClientID: cmp.Or(k.Take("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"), login.Options["clientId"]),
		ClientSecret: cmp.Or(k.Take("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
			login.Options["clientSecret"]),
		Scopes:    strings.Fields(cmp.Or(k.Take("sasl.oauthbearer.scope"), login.Options["scope"])),
		TokenURL:  endpoint.String(),
		AuthStyle: oauth2.AuthStyleInHeader,
	}
	if grant.ClientID == "" || grant.ClientSecret == "" {
		return nil, fault.Invalid.Errorf("%s needs a client's id and secret; signed assertions are not supported", tokenURL).
			Remedy("set sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret, or get the token with %s", tokenCommand)
	}
	// In neither client do the settings for the brokers' TLS hold for the endpoint.
	trust := tlsconfig.Take(login.Options)
	trust["ssl.ca.location"], trust["ssl.ca.pem"] = k.Take("https.ca.location"), k.Take("https.ca.pem")
	secure, err := tlsconfig.New(trust)
	if err != nil {
		return nil, fmt.Errorf("the token endpoint's TLS: %w", err)
	}
	c.Warnings = append(c.Warnings, secure.Warnings...)
	client := secure.HTTPClient(endpoint.Hostname(), c.RequestTimeout)
	if encode, _ := settings.ParseBool(k.Take("sasl.oauthbearer.header.urlencode")); !encode {
		client.Transport = literalCredentials{client.Transport, grant.ClientID, grant.ClientSecret}
	}
	return func(ctx context.Context) (found token, err error) {
		answer, err := grant.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
		if err == nil {
			found, err = newToken(answer.AccessToken, answer.Expiry)
		}
		if err != nil {
			return token{}, explainEndpoint(endpoint.Host, err)
		}
		return found, nil
	}, nil
}

// literalCredentials sends the id and the secret as they are, as both clients do. RFC 6749,
// and so the library, would URL-encode them first.
type literalCredentials struct {
	next       http.RoundTripper
	id, secret string
}

func (l literalCredentials) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.SetBasicAuth(l.id, l.secret)
	return l.next.RoundTrip(request)
}

// explainEndpoint leaves out the answer's text and the URL, either of which may repeat a secret.
func explainEndpoint(host string, err error) error {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		status := refusal.Response.StatusCode
		text := strings.TrimSpace(fmt.Sprintf("the token endpoint at %s answered %d %.40s", host, status, refusal.ErrorCode))
		if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout {
			return errors.New(text)
		}
		return fault.Denied.Errorf("%s", text).Remedy("check %s, the client's id and secret, and the scope", tokenURL)
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if errors.Is(err, fault.Denied) {
		return fault.Denied.Errorf("the token endpoint at %s: %v", host, err).
			Remedy("name its authority in https.ca.location, or in ssl.truststore.location within sasl.jaas.config")
	}
	return fmt.Errorf("cannot get a token from %s: %v", host, err)
}
