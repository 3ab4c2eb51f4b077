package archive

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// A fault answers a request in the server's place, and reports whether it has. forward has the server answer.
type httpFault func(w http.ResponseWriter, r *http.Request, forward http.Handler) bool

func refuse(w http.ResponseWriter, r *http.Request, status int, code string) bool {
	_, _ = io.Copy(io.Discard, r.Body)
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>Injected.</Message></Error>", code)
	return true
}

// hangUp sends what has been written, and closes the connection.
func hangUp(w http.ResponseWriter) bool {
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		_ = conn.Close()
	}
	return true
}

func recorded(r *http.Request, forward http.Handler) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	forward.ServeHTTP(answer, r)
	return answer
}

func relay(w http.ResponseWriter, answer *httptest.ResponseRecorder, body []byte) bool {
	for name, values := range answer.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(answer.Code)
	_, _ = w.Write(body)
	_ = http.NewResponseController(w).Flush()
	return true
}

// firstTries strike every request the first time that it is made.
var firstTries = map[string]httpFault{
	"lost answer": func(w http.ResponseWriter, r *http.Request, forward http.Handler) bool {
		recorded(r, forward)
		return hangUp(w)
	},
	"409": func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		return r.Method == http.MethodPut && refuse(w, r, http.StatusConflict, "ConditionalRequestConflict")
	},
	"503": func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		return refuse(w, r, http.StatusServiceUnavailable, "SlowDown")
	},
	"expired credentials": func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		return refuse(w, r, http.StatusBadRequest, "ExpiredToken")
	},
	"body cut short": func(w http.ResponseWriter, r *http.Request, forward http.Handler) bool {
		if r.Method != http.MethodGet {
			_, _ = io.CopyN(io.Discard, r.Body, r.ContentLength/2)
			return hangUp(w)
		}
		answer := recorded(r, forward)
		return relay(w, answer, answer.Body.Bytes()[:answer.Body.Len()/2]) && hangUp(w)
	},
	"stall": func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
		return true
	},
}

// allTries strike every request.
var allTries = map[string]httpFault{
	"pages of two": func(w http.ResponseWriter, r *http.Request, forward http.Handler) bool {
		if !r.URL.Query().Has("list-type") {
			return false
		}
		r.URL.RawQuery += "&max-keys=2"
		r.Header.Del("Authorization")
		keys := aws.Credentials{AccessKeyID: accessKey, SecretAccessKey: secretKey}
		err := signer.NewSigner().SignHTTP(r.Context(), keys, r, r.Header.Get("X-Amz-Content-Sha256"), "s3", "us-east-1", time.Now())
		forward.ServeHTTP(w, r)
		return err == nil
	},
	"clock ten minutes off": func(w http.ResponseWriter, r *http.Request, forward http.Handler) bool {
		answer := recorded(r, forward)
		answer.Header().Set("Date", time.Now().Add(-10*time.Minute).UTC().Format(http.TimeFormat))
		return relay(w, answer, answer.Body.Bytes())
	},
}

// startProxy returns its address, and counts the requests that the fault has struck.
func startProxy(t *testing.T, to *server, fault httpFault, onlyFirst bool, struck *atomic.Int64) string {
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: to.address})
	forward.ErrorLog = log.New(io.Discard, "", 0)
	var seen sync.Map
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, isAgain := seen.LoadOrStore(r.Method+r.URL.String()+r.Header.Get("Range"), true)
		if isAgain && onlyFirst || !fault(w, r, forward) {
			forward.ServeHTTP(w, r)
		} else {
			struck.Add(1)
		}
	}))
	t.Cleanup(func() { proxy.CloseClientConnections(); proxy.Close() })
	return proxy.Listener.Addr().String()
}

// The story makes every kind of request. A command may fail, and must then work when it is run again.
const story = `
	again() { for try in $(seq 300); do "$@" 2> error && return; sleep 0.1; done; cat error >&2; return 1; }
	flags="-X archive.timeout.ms=$1 -X archive.interval.ms=100"
	current() { cat mnt/.topicfs/{archive,errors} >&2; grep -qx state=current mnt/.topicfs/archive; }
	same() { "$@" > got && cmp -s got want; }
	evicted() { current; echo clean > mnt/t/ctl; test ! -e data/t-0/00000000000000000000.log; }
	expired() { ! grep -rl SECRET "$2" >&2; }
	swept() { expired "$@" && current; }

	again topicfs mount --daemon $flags -X archive.history.ms=1s --archive "$archive" data mnt
	mkdir mnt/t mnt/gone mnt/t/groups/g
	echo segment.bytes=400000 > mnt/t/config
	echo archive.sync=true > mnt/gone/config
	seq 60000 | tee want >> mnt/t/append
	echo SECRET >> mnt/gone/append
	again sync mnt/gone/append
	expired "$@" && exit 1
	echo delete > mnt/gone/ctl
	echo local.retention.bytes=0 > mnt/t/config
	again evicted
	again same cat mnt/t/log
	again swept "$@"
	topicfs umount mnt
	rm -r data

	again same topicfs cat $flags "$archive" t/log
	again topicfs restore $flags "$archive" data > /dev/null
	topicfs mount --daemon $flags data mnt 2> /dev/null
	echo more | tee -a want >> mnt/t/append
	again same cat mnt/t/groups/g/pending
	again current
	grep as_of mnt/.topicfs/archive
	topicfs umount mnt
`

func TestEachFaultAtEveryRequestOnlyDelaysTheArchive(t *testing.T) {
	t.Parallel()
	minio := startMinIO(t)
	var all sync.WaitGroup // they mostly wait, so more run at once than there are cores
	for onlyFirst, faults := range map[bool]map[string]httpFault{true: firstTries, false: allTries} {
		for name, fault := range faults {
			all.Go(func() {
				t.Run(name, func(t *testing.T) {
					var struck atomic.Int64
					box, prefix := boxFor(t, startProxy(t, minio, fault, onlyFirst, &struck)), strings.ReplaceAll(name, " ", "-")
					box.Env = append(box.Env, "archive=s3://bucket/"+prefix)
					// A request stalls for a third of the timeout.
					timeout := map[bool]string{true: "1500", false: "30000"}[name == "stall"]
					printed := box.Sh(story, timeout, minio.box.Path("objects", "bucket", prefix))
					assert.Greater(t, struck.Load(), int64(10))

					asOf, err := time.Parse("as_of=2006-01-02T15:04:05.000Z\n", printed)
					require.NoError(t, err)
					assert.Equal(t, strings.Contains(name, "clock"), time.Since(asOf) > 9*time.Minute, "history goes by the store's clock")
					box.Env = append(box.Env, variablesFor(minio.address)...)
					box.Sh(`topicfs cat "$archive" t/log | cmp - want; topicfs check "$archive"`)
				})
			})
		}
	}
	all.Wait()
}

// A new server reads the archive while the old one still follows it, and so starts out behind.
func TestAFollowersOpenFileSurvivesAReloadWithASlowStore(t *testing.T) {
	t.Parallel()
	slowListing := func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if strings.HasSuffix(r.URL.Query().Get("prefix"), "snapshots/") {
			time.Sleep(700 * time.Millisecond)
		}
		return false
	}
	box := boxFor(t, startProxy(t, startMinIO(t), slowListing, false, new(atomic.Int64)))
	box.Mount("data", "mnt", "--archive", place, "-X", "archive.sync=true")
	box.Sh(`mkdir mnt/t; sync mnt/t/append`)
	follower := box.Mount(place, "far")
	tail := box.Start(`exec tail -s 0.01 -n +1 -f far/t/0/log`)
	writer := box.Start(`for ((i = 1; ; i++)); do echo $i | tee -a mnt/t/append; sync mnt/t/append; test -e stop && break; sleep 0.05; done`)
	harness.Eventually(t, "the first line", func() bool { return tail.Stdout() != "" })
	follower.Reload()
	follower.Reload()
	box.WriteFile("stop", "")
	written := writer.Wait().Stdout
	harness.Eventually(t, "the last line", func() bool {
		require.Empty(t, tail.Stderr())
		return tail.Stdout() == written
	})
}
