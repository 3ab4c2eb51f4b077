package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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

func TestWhatAnEndpointAnswers(t *testing.T) {
	for answer, want := range map[string]string{
		`{"access_token":"a","id_token":"i","expires_in":"60"}`: "a",
		`{"id_token":"i"}`:                   "i",
		`{"access_token":"","id_token":"i"}`: "i",
		`{"token":"t"}`:                      "neither access_token nor id_token",
		`{"error":"invalid_scope"}`:          "answered 200 invalid_scope",
		`OK`:                                 "not a JSON object",
	} {
		endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, answer) }))
		defer endpoint.Close()
		c, err := New("a", map[string]string{"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER",
			tokenURL: endpoint.URL, "sasl.oauthbearer.client.id": "app", "sasl.oauthbearer.client.secret": "s"})
		require.NoError(t, err)
		if value, err := c.bearer.current(t.Context()); len(want) == 1 {
			assert.Equal(t, want, value, err)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}
