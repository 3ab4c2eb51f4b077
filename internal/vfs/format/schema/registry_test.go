package schema

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
)

func serve(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

// decodeOne returns the JSON or the lasting error of the Avro number 1 under schema 7.
func decodeOne(ctx context.Context, r *Registry) (string, error) {
	s, payload, err := r.Unframe(ctx, Subject{Topic: "t"}, []byte("\x00\x00\x00\x00\x07\x02"), nil)
	if err != nil {
		return "", err
	}
	return render(s, string(payload)), nil
}

func TestOnlyTheRegistrysOwnWordLasts(t *testing.T) {
	for _, c := range []struct {
		status        int
		body, lasting string
		passing       fault.Kind
	}{
		{404, `{"error_code":40403}`, "the registry does not have it", ""},
		{200, `{"schema":"{"}`, "it cannot be parsed", ""},
		{200, `{"schema":"x","schemaType":"XML"}`, "XML", ""},
		{200, `{"schema":"\"int\"","references":[{"name":"a","subject":"s","version":1}]}`, "1", ""}, // it refers to itself
		{404, `{"error_code":404}`, "", fault.Invalid},
		{200, `<html>Sign in</html>`, "", fault.Invalid},
		{302, ``, "", fault.Invalid},
		{403, ``, "", fault.Denied},
		{429, ``, "", fault.Timeout},
	} {
		var mended atomic.Bool
		r, _ := NewRegistry(map[string]string{"schema.registry.url": serve(t, func(w http.ResponseWriter, _ *http.Request) {
			if mended.Load() {
				fmt.Fprint(w, `{"schema":"\"long\""}`)
				return
			}
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		})})
		first, err := decodeOne(t.Context(), r)
		mended.Store(true)
		second, secondErr := decodeOne(t.Context(), r)
		require.NoError(t, secondErr)
		if c.passing != "" {
			assert.ErrorIs(t, err, c.passing, c)
			assert.Equal(t, "1", second)
		} else {
			assert.Contains(t, first, c.lasting)
			assert.Equal(t, first, second)
		}
	}
}

func TestReadersShareAFetchAndMayLeaveIt(t *testing.T) {
	var requests atomic.Int32
	asked, answer := make(chan struct{}, 10), make(chan struct{})
	r, _ := NewRegistry(map[string]string{"schema.registry.http.read.timeout.ms": "2m", "schema.registry.url": serve(t, func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		asked <- struct{}{}
		<-answer
		fmt.Fprint(w, `{"schema":"\"int\""}`)
	})})
	interrupted, interrupt := context.WithCancel(t.Context())
	go func() { <-asked; interrupt() }()
	_, err := decodeOne(interrupted, r)
	assert.ErrorIs(t, err, context.Canceled)

	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() {
			text, _ := decodeOne(t.Context(), r)
			assert.Equal(t, "1", text)
		})
	}
	close(answer)
	readers.Wait()
	assert.EqualValues(t, 1, requests.Load())
}

func TestSpellingsOfAnAddressAndALogin(t *testing.T) {
	broken := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	url := serve(t, func(w http.ResponseWriter, request *http.Request) {
		user, password, _ := request.BasicAuth()
		if request.URL.Path == "/api/schemas/ids/7" && (user+":"+password == "u:a/b:c" || request.Header.Get("Authorization") == "Bearer t") {
			fmt.Fprint(w, `{"schema":"\"int\""}`)
		}
	}) + "/api/"
	for _, given := range []map[string]string{
		{"schema.registry.url": broken + ", " + url, "basic.auth.user.info": "u:a/b:c"},
		{"schema.registry.url": url, "schema.registry.basic.auth.user.info": "u:a/b:c", "basic.auth.credentials.source": "USER_INFO"},
		{"schema.registry.url": strings.Replace(url, "//", "//u:a%2Fb:c@", 1)},
		{"schema.registry.url": url, "basic.auth.credentials.source": "SASL_INHERIT", "sasl.jaas.config": `a.PlainLoginModule required username="u" password="a/b:c";`},
		{"schema.registry.url": url, "bearer.auth.token": "t"},
	} {
		r, warnings := NewRegistry(given)
		assert.Empty(t, warnings)
		text, err := decodeOne(t.Context(), r)
		assert.Equal(t, "1", text, "%v: %v", given, err)
	}

	r, warnings := NewRegistry(map[string]string{"schema.registry.url": "u:secret@registry:8081"})
	_, err := decodeOne(t.Context(), r)
	require.ErrorIs(t, err, fault.Invalid)
	assert.Equal(t, []string{fault.Explain(err)}, warnings)
	assert.NotContains(t, err.Error(), "secret")
}
