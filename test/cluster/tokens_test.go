package cluster

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"topicfs/test/internal/harness"
)

const (
	oauthLogin   = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
	oauthbearer  = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n"
	clientSecret = "a+b/c=-secret" // which URL-encoding would change
)

// newToken is unsigned, which the broker's listener accepts. It does check the expiry.
func newToken(life time.Duration) string {
	encode, now := base64.RawURLEncoding.EncodeToString, time.Now()
	claims := fmt.Sprintf(`{"sub":"app","iat":%d,"exp":%.3f}`, now.Unix()-60, float64(now.Add(life).UnixMilli())/1000)
	return encode([]byte(`{"alg":"none"}`)) + "." + encode([]byte(claims)) + "."
}

// refusableToken has no subject. Only the broker can tell that it is bad, as with one that is signed by an old key.
func refusableToken() string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(time.Hour).Unix())) + "."
}

// identityProvider stands in for the token endpoint of RFC 6749.
type identityProvider struct {
	*httptest.Server
	issued atomic.Int64
	away   atomic.Bool
	// refusable is how many of the next tokens the broker will refuse.
	refusable atomic.Int64
}

func (s *session) newIdentityProvider(life time.Duration) *identityProvider {
	p := new(identityProvider)
	p.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch id, secret, _ := r.BasicAuth(); {
		case p.away.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case id != "app" || secret != clientSecret || r.PostFormValue("grant_type") != "client_credentials" || r.PostFormValue("scope") != "kafka":
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, secret)
		case p.refusable.Add(-1) >= 0:
			fmt.Fprintf(w, `{"access_token":%q}`, refusableToken())
		default:
			p.issued.Add(1)
			fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer"}`, newToken(life))
		}
	}))
	s.t.Cleanup(p.Close)
	s.WriteFile("provider.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Certificate().Raw})))
	return p
}

// librdkafka returns a client's file as librdkafka spells it.
func (p *identityProvider) librdkafka() string {
	return oauthbearer + "sasl.oauthbearer.method=oidc\nsasl.oauthbearer.token.endpoint.url=" + p.URL + "\nhttps.ca.location=provider.pem\n" +
		"sasl.oauthbearer.client.id=app\nsasl.oauthbearer.client.secret=" + clientSecret + "\nsasl.oauthbearer.scope=kafka\n" +
		"sasl.oauthbearer.extensions=logicalCluster=c1,identityPoolId=p1\n"
}

func testTokens(t *testing.T, s *session) {
	source, provider := "kafka://"+s.Listener(t, "TOKENS"), s.newIdentityProvider(time.Hour)
	s.mountTopic()
	s.Sh(`echo hello >> $T/append`)
	s.WriteFile("token", newToken(time.Hour)+"\r\n")
	s.WriteFile("expired", newToken(-time.Second))
	java := oauthbearer + "sasl.oauthbearer.token.endpoint.url=" + provider.URL + "\n" +
		"sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler\n" +
		"sasl.jaas.config=" + oauthLogin + ` ssl.truststore.type=PEM ssl.truststore.location="provider.pem" extension_logicalCluster="c1"`
	for name, file := range map[string]string{
		"librdkafka": provider.librdkafka(),
		"Java":       java + ` clientId="app" clientSecret="` + clientSecret + `" scope="kafka";`,
		"Java 4.1": java + ";\nsasl.oauthbearer.client.credentials.client.id=app\nsasl.oauthbearer.scope=kafka\n" +
			"sasl.oauthbearer.client.credentials.client.secret=" + clientSecret,
		"a file":                 oauthbearer + "sasl.oauthbearer.token.endpoint.url=file://" + s.Path("token"),
		"a command":              oauthbearer + "sasl.oauthbearer.token.command=cat token",
		"a command's JSON":       oauthbearer + `sasl.oauthbearer.token.command=printf '{"access_token":"%s","expires_in":60}' $(head -c -2 token)`,
		"Java's unsecured":       oauthbearer + "sasl.jaas.config=" + oauthLogin + ` unsecuredLoginStringClaim_sub="app";`,
		"librdkafka's unsecured": oauthbearer + "enable.sasl.oauthbearer.unsecure.jwt=true\nsasl.oauthbearer.config=principal=app",
	} {
		s.properties(file)
		assert.Equal(t, harness.Result{Stdout: "hello\n"}, s.Try(`topicfs cat -F client.properties "$1" $N/log`, source), name)
	}
	assert.EqualValues(t, 3, provider.issued.Load(), "a client's connections share one token")

	for file, says := range map[string]string{
		strings.Replace(provider.librdkafka(), "a+b", "wrong", 1):                      "answered 401 invalid_client",
		strings.Replace(provider.librdkafka(), "provider.pem", "@ca.pem", 1):           "https.ca.location",
		oauthbearer + "sasl.oauthbearer.token.endpoint.url=file:expired":               "expired at",
		oauthbearer + "sasl.oauthbearer.token.endpoint.url=file:missing":               "no such file",
		oauthbearer + "sasl.oauthbearer.token.command=cat expired":                     "refused 3 tokens in a row: SASL_AUTHENTICATION_FAILED",
		oauthbearer + "sasl.oauthbearer.token.command=echo a-secret >&2; exit 3":       "exit status 3",
		oauthbearer + "sasl.oauthbearer.token.command=echo the token is some-secret":   "not one bearer token",
		oauthbearer + "sasl.login.callback.handler.class=a.IAMOAuthBearerLoginHandler": "sasl.oauthbearer.token.command",
	} {
		s.properties(file)
		result := s.Try(`topicfs ls -F client.properties "$1"`, source)
		assert.Equal(t, 1, result.Code, file)
		assert.Contains(t, result.Stderr, says, file)
		s.assertNoSecrets(result.Stderr)
	}
}

// The broker ends each session when its token expires, so a follower lives only by new ones.
func testTokenRenewal(t *testing.T, s *session) {
	provider := s.newIdentityProvider(4 * time.Second)
	s.properties(provider.librdkafka())
	m := s.Mount("kafka://"+s.Listener(t, "TOKENS"), "mnt", "-F", "client.properties", "--cache-dir", "cache", "-X", "num.partitions=1")
	s.Sh(`mkdir $T`)
	follower := s.Start(`cat $T/log.follow`)
	var want string
	write := func() {
		s.Sh(`echo line >> $T/append`)
		want += "line\n"
		s.awaitOutput(follower, want)
	}
	harness.Eventually(t, "a third token", func() bool {
		write()
		time.Sleep(200 * time.Millisecond)
		return provider.issued.Load() >= 3
	})
	// The last token expires while the provider is away, and the write waits for the next.
	provider.away.Store(true)
	back := time.AfterFunc(5*time.Second, func() { provider.away.Store(false) })
	defer back.Stop()
	harness.Eventually(t, "the provider's return", func() bool {
		write()
		time.Sleep(200 * time.Millisecond)
		return !provider.away.Load()
	})
	write()
	follower.Kill()
	s.expect(want, `cat $T/log`)
	s.assertNoSecrets(m.Log() + s.Sh(`cat mnt/.topicfs/{config,errors}`))
}

// Each session ends with its token, so the next request of any kind has to log in with one that is refused.
func testRefusedTokens(t *testing.T, s *session) {
	source, provider := "kafka://"+s.Listener(t, "TOKENS"), s.newIdentityProvider(2*time.Second)
	s.properties(provider.librdkafka())
	s.Mount(source, "mnt", "-F", "client.properties", "--cache-dir", "cache", "-X", "num.partitions=1")
	s.Sh(`mkdir $T $T/groups/g`)
	for _, script := range []string{`echo line >> $T/append`, `echo 0 0 > $T/groups/g/commit`} {
		provider.refusable.Store(1)
		harness.Eventually(t, "a refused token", func() bool {
			s.Sh(script + `; sleep 0.1`)
			return provider.refusable.Load() < 0
		})
	}
	follower, want := s.Start(`cat $T/log.follow`), s.Sh(`cat $T/log`)
	s.awaitOutput(follower, want)
	provider.refusable.Store(1)
	harness.Eventually(t, "a refused token", func() bool { return provider.refusable.Load() < 0 || !follower.Running() })
	s.Sh(`echo last >> $T/append`)
	s.awaitOutput(follower, want+"last\n")
	follower.Kill()

	s.WriteFile("token", refusableToken())
	s.WriteFile("next", newToken(time.Hour))
	s.properties(oauthbearer + "sasl.oauthbearer.token.command=cat token; cp next token")
	s.expect(want+"last\n", `topicfs cat -F client.properties "$1" $N/log`, source)
}
