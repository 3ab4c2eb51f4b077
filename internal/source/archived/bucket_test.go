package archived

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/objects"
	"topicfs/internal/base/retry"
)

// bucket is an object store in memory, for tests whose clock is fake. test/archive runs the real ones.
type bucket struct {
	mu      sync.Mutex
	objects map[string][]byte
	// capacity, unless 0, is how many bytes it can hold.
	capacity atomic.Int64
}

func (b *bucket) bytes() (sum int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, content := range b.objects {
		sum += int64(len(content))
	}
	return sum
}

func (b *bucket) keys(prefix string) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(b.objects)), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

// edit replaces an object, or deletes it if change returns nil.
func (b *bucket) edit(key string, change func([]byte) []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.objects[key] = change(bytes.Clone(b.objects[key])); b.objects[key] == nil {
		delete(b.objects, key)
	}
}

func (b *bucket) remove(key string) { b.edit(key, func([]byte) []byte { return nil }) }

func (b *bucket) holds(text string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(b.objects)), func(content []byte) bool { return bytes.Contains(content, []byte(text)) })
}

// mishap is what befalls a request.
type mishap string

const (
	none       mishap = ""
	refused    mishap = "refused"
	answerLost mishap = "answer lost"
	arriveLate mishap = "arrives late"
	cutShort   mishap = "cut short"
	garbled    mishap = "garbled"
	stalled    mishap = "stalled"
)

var errMishap = errors.New("the store has failed")

// link is one process's way to a bucket.
type link struct {
	bucket *bucket
	// hook, unless nil, is asked before each request.
	hook              atomic.Pointer[func(request, key string) mishap]
	latency, skew     atomic.Int64
	ignoresConditions bool

	mu     sync.Mutex
	counts map[string]int
}

func (l *link) when(hook func(request, key string) mishap) { l.hook.Store(&hook) }
func (l *link) always(m mishap)                            { l.when(func(string, string) mishap { return m }) }

// taken returns the requests since the last call.
func (l *link) taken() (counts map[string]int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts, l.counts = l.counts, nil
	return counts
}

func (l *link) begin(ctx context.Context, request, key string) (m mishap, err error) {
	l.mu.Lock()
	if l.counts == nil {
		l.counts = map[string]int{}
	}
	l.counts[request]++
	l.mu.Unlock()
	if latency := l.latency.Load(); latency > 0 {
		retry.Sleep(ctx, time.Duration(latency))
	}
	if hook := l.hook.Load(); hook != nil {
		m = (*hook)(request, key)
	}
	if m == stalled {
		retry.Sleep(ctx, 10*time.Second)
	}
	if ctx.Err() == nil && (m == refused || m == stalled) {
		return m, errMishap
	}
	return m, ctx.Err()
}

func (l *link) Skew() time.Duration { return time.Duration(l.skew.Load()) }

func (l *link) Create(ctx context.Context, key string, body *io.SectionReader) error {
	m, err := l.begin(ctx, "put", key)
	if err != nil {
		return err
	}
	if capacity := l.bucket.capacity.Load(); capacity > 0 && l.bucket.bytes()+body.Size() > capacity {
		return fault.NoSpace.Errorf("the store is full")
	}
	content := make([]byte, body.Size())
	if _, err := io.ReadFull(body, content); err != nil {
		return errors.New(err.Error())
	}
	create := func() (err error) {
		l.bucket.edit(key, func(old []byte) []byte {
			if old != nil && !l.ignoresConditions {
				err, content = fault.Exists.Errorf("%s exists", key), old
			}
			return content
		})
		return err
	}
	if m == arriveLate {
		time.AfterFunc(150*time.Millisecond, func() { _ = create() })
		return errMishap
	}
	if err := create(); m != answerLost {
		return err
	}
	return errMishap
}

type brokenReader struct{}

func (brokenReader) Read([]byte) (int, error) { return 0, errMishap }

func (l *link) Get(ctx context.Context, key string, position, size int64) (io.ReadCloser, error) {
	m, err := l.begin(ctx, "get", key)
	if err != nil {
		return nil, err
	}
	l.bucket.mu.Lock()
	content, found := l.bucket.objects[key]
	l.bucket.mu.Unlock()
	if !found {
		return nil, fault.NotFound.Errorf("%s is missing", key)
	}
	content = content[min(position, int64(len(content))):min(position+size, int64(len(content)))]
	switch m {
	case cutShort:
		return io.NopCloser(io.MultiReader(bytes.NewReader(content[:len(content)/2]), brokenReader{})), nil
	case garbled:
		content = bytes.Clone(content)
		content[min(len(content)-1, 20)] ^= 1
	}
	return io.NopCloser(bytes.NewReader(content)), nil
}

func (l *link) List(ctx context.Context, folder string) iter.Seq2[objects.Object, error] {
	return func(yield func(objects.Object, error) bool) {
		m, err := l.begin(ctx, "list", folder)
		keys := l.bucket.keys(folder)
		if m == cutShort {
			keys, err = keys[:len(keys)/2], errMishap
		} else if err != nil {
			keys = nil
		}
		for _, key := range keys {
			l.bucket.mu.Lock()
			size := len(l.bucket.objects[key])
			l.bucket.mu.Unlock()
			if !yield(objects.Object{Key: key, Bytes: int64(size)}, nil) {
				return
			}
		}
		if err != nil {
			yield(objects.Object{}, err)
		}
	}
}

func (l *link) Delete(ctx context.Context, key string) error {
	m, err := l.begin(ctx, "delete", key)
	if err == nil {
		l.bucket.remove(key)
	}
	if m == answerLost {
		return errMishap
	}
	return err
}
