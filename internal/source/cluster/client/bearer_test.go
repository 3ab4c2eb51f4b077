package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
)

func TestATokenIsRenewedBeforeItExpires(t *testing.T) {
	start := time.Unix(1_800_000_000, 0)
	now, fetches, away := start, 0, false
	b := &bearer{timeout: time.Minute, now: func() time.Time { return now }, fetch: func(context.Context) (token, error) {
		if fetches++; away {
			return token{}, errors.New("away")
		}
		return token{strconv.Itoa(fetches), now.Add(100 * time.Second)}, nil
	}}
	at := func(second int) string {
		now = start.Add(time.Duration(second) * time.Second)
		value, err := b.current(t.Context())
		if err != nil {
			return err.Error()
		}
		return value
	}
	assert.Equal(t, []string{"1", "1", "2"}, []string{at(0), at(79), at(80)})
	away = true
	assert.Equal(t, []string{"2", "2", "away", "away"}, []string{at(160), at(179), at(180), at(180)})
	assert.Equal(t, 5, fetches, "at most one a second")
	away = false
	assert.Equal(t, "6", at(181))

	assert.Equal(t, minFetchInterval, b.drop())
	assert.Equal(t, "7", at(182), "a token that a broker refused")
	b.drop()
	away = true
	assert.Equal(t, "away", at(183), "it does not serve while renewal fails")
}

func TestACommandIsBounded(t *testing.T) {
	for command, says := range map[string]string{"sleep 60 | cat": "did not end", "head -c 2000000 /dev/zero": "cannot get", "true": "empty"} {
		fetch, err := commandSource(command)
		require.NoError(t, err)
		timeout := time.Minute
		if says == "did not end" {
			timeout = 50 * time.Millisecond
		}
		_, err = (&bearer{fetch: fetch, timeout: timeout, now: time.Now}).current(t.Context())
		assert.ErrorContains(t, err, says)
	}
}

func TestAFIFODoesNotHoldUpALoginForGood(t *testing.T) {
	newFIFO := func(t *testing.T) string {
		path := filepath.Join(t.TempDir(), "token")
		require.NoError(t, syscall.Mkfifo(path, 0o600))
		return path
	}
	login := func(t *testing.T, path string, timeout time.Duration) (value string, err error) {
		fetch := fileSource(path)
		done := make(chan struct{})
		go func() {
			defer close(done)
			value, err = (&bearer{fetch: fetch, timeout: timeout, now: time.Now}).current(t.Context())
		}()
		select {
		case <-done:
		case <-time.After(30 * time.Second):
			t.Fatal("the login still waits")
		}
		return value, err
	}

	t.Run("without a writer", func(t *testing.T) {
		_, err := login(t, newFIFO(t), time.Hour)
		assert.ErrorIs(t, err, fault.Denied)
		assert.ErrorContains(t, err, "a FIFO that no program writes to")
	})
	t.Run("with a silent writer", func(t *testing.T) {
		path := newFIFO(t)
		writer, err := os.OpenFile(path, os.O_RDWR, 0)
		require.NoError(t, err)
		defer writer.Close()
		_, err = login(t, path, 50*time.Millisecond)
		assert.ErrorContains(t, err, "its writer did not close it within default.api.timeout.ms")
	})
	t.Run("with a writer that comes after the reader", func(t *testing.T) {
		path := newFIFO(t)
		go func() {
			for retry.Sleep(t.Context(), 10*time.Millisecond) {
				if writer, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil { // it fails until there is a reader
					_, _ = writer.WriteString("secret\n") // the login's outcome shows a failure
					writer.Close()
					return
				}
			}
		}()
		value, err := login(t, path, time.Minute)
		require.NoError(t, err)
		assert.Equal(t, "secret", value)
	})
}

func TestWhatAnEndpointAnswers(t *testing.T) {
	for answer, want := range map[string]string{
		`{"access_token":"a","id_token":"i","expires_in":"60"}`: "a",
		`{"id_token":"i"}`:                       "i",
		`{"access_token":"","id_token":"i"}`:     "i",
		`{"token":"t"}`:                          "neither access_token nor id_token",
		`{"error":"invalid_scope"}`:              "answered 200 invalid_scope",
		`{"error":"no client has s3cret"}`:       "answered 200, with an error",
		`{"access_token":"a","expires_in":1e18}`: "a",
		`OK`:                                     "not a JSON object",
	} {
		endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, answer) }))
		defer endpoint.Close()
		c, err := New("a", map[string]string{"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER",
			tokenURL: endpoint.URL, "sasl.oauthbearer.client.id": "app", "sasl.oauthbearer.client.secret": "s"})
		require.NoError(t, err)
		if value, err := c.bearer.current(t.Context()); len(want) == 1 {
			assert.Equal(t, want, value, err)
			assert.True(t, c.bearer.renewAt.After(time.Now()), answer)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}

func TestCredentialsDoNotFollowARedirect(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	defer elsewhere.Close()
	endpoint := httptest.NewServer(http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect))
	defer endpoint.Close()
	c, err := New("a", map[string]string{"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER",
		tokenURL: endpoint.URL + "?key=s3cret", "sasl.oauthbearer.client.id": "app", "sasl.oauthbearer.client.secret": "s3cret"})
	require.NoError(t, err)
	_, err = c.bearer.current(t.Context())
	assert.ErrorContains(t, err, "answered 307")
	assert.NotContains(t, fault.Explain(err), "s3cret")
}

type refusingBroker struct{}

func (refusingBroker) Request(context.Context, kmsg.Request) (kmsg.Response, error) {
	return nil, kerr.SaslAuthenticationFailed
}

func TestARefusedRequestCanBeInterruptedWhileATokenIsFetched(t *testing.T) {
	fetching := make(chan struct{})
	b := &bearer{timeout: 10 * time.Second, now: time.Now, fetch: func(ctx context.Context) (token, error) {
		close(fetching)
		<-ctx.Done()
		return token{}, ctx.Err()
	}}
	go func() { _, _ = b.current(t.Context()) }()
	<-fetching
	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	began := time.Now()
	_, err := requestor{refusingBroker{}, b}.Request(interrupted, kmsg.NewPtrMetadataRequest())
	assert.Error(t, err)
	assert.Less(t, time.Since(began), b.timeout/2)
}
