package schema

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"net/url"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
)

// The headers in which a serializer may put a schema's id, in place of a prefix.
const KeyHeader, ValueHeader = "__key_schema_id", "__value_schema_id"

// No answer is ever forgotten, since a second one might differ and change a record's text. So these limits are for a mount's whole life.
const (
	maxIDs         = 100_000
	maxCachedBytes = 64 << 20 // of schemas' text and lists of references
	maxReferences  = 1000     // of one schema, in all

	// What an entry of the maps takes, beside its text.
	bytesPerUse, bytesPerText = 384, 64
)

// ID names a schema by its number or, if that is 0, by its GUID.
type ID struct {
	Number int32
	guid   [16]byte
}

func (id ID) String() string {
	if id.Number == 0 {
		return string(appendUUID(nil, id.guid[:]))
	}
	return strconv.Itoa(int(id.Number))
}

// Subject is the keys or the values of a topic. An id is unique only within one of the registry's
// contexts, and the registry finds the right one by the subject.
type Subject struct {
	Topic string
	Key   bool
}

// String is the name that Confluent's deserializers give it by default.
func (s Subject) String() string {
	if s.Key {
		return s.Topic + "-key"
	}
	return s.Topic + "-value"
}

// use is an id together with the subject that it was met in, since the same id may mean another schema elsewhere.
type use struct {
	subject Subject
	id      ID
}

var useSeed = maphash.MakeSeed()

// Registry gives the schemas of a schema registry, each fetched once for a subject. It is safe for concurrent
// use. The zero value has no address, and says so when it is asked.
type Registry struct {
	client   *client
	unusable error // why the settings gave no client

	recent   [256]atomic.Pointer[Schema] // by a hash of their use, so that most records take no lock
	fetching singleflight.Group

	mu                         sync.Mutex
	schemas                    map[use]*Schema        // each has a source or a problem, and no decoder
	sources                    map[digest]*definition // kept for good, and shared by the ids that have the same
	compiled                   map[*definition]compiled
	versions                   map[reference]*registered
	cachedBytes, compiledBytes int
	charged                    *atomic.Int64 // to budget.Schemas
}

// NewRegistry reads the settings of Confluent's clients, and connects to nothing yet. Settings that are
// wrong give a warning now and an error at each use, since most reads need no registry.
func NewRegistry(given map[string]string) (r *Registry, warnings []string) {
	r = &Registry{
		schemas: map[use]*Schema{}, sources: map[digest]*definition{}, compiled: map[*definition]compiled{},
		versions: map[reference]*registered{}, charged: new(atomic.Int64),
	}
	runtime.AddCleanup(r, func(charged *atomic.Int64) { budget.Schemas.Give(int(charged.Load())) }, r.charged)
	if strings.TrimSpace(given[prefix+"url"]) == "" {
		return r, nil
	}
	var err error
	if r.client, warnings, err = newClient(maps.Clone(given)); err != nil {
		r.unusable = fmt.Errorf("the schema registry's settings: %w", err)
		warnings = []string{fault.Explain(r.unusable)}
	}
	return r, warnings
}

// Unframe returns the schema that a key or a value names, or nil, and the bytes that it describes.
// header is the content of the record's KeyHeader or ValueHeader.
func (r *Registry) Unframe(ctx context.Context, subject Subject, data, header []byte) (s *Schema, payload []byte, err error) {
	id, payload, framed := cutNumber(data)
	if inHeader, indexes, named := cutHeader(header); named && data != nil {
		id, payload, framed = inHeader, data, true
		if len(indexes) > 0 { // Protobuf's message indexes follow the id, wherever that is
			payload = slices.Concat(indexes, data)
		}
	}
	if !framed {
		return nil, nil, nil
	}
	u := use{subject, id}
	slot := &r.recent[maphash.Comparable(useSeed, u)%uint64(len(r.recent))]
	if s = slot.Load(); s == nil || s.ID != id || s.subject != subject {
		if s, err = r.find(ctx, u); err != nil {
			return nil, nil, err
		}
		slot.Store(s)
	}
	return s, payload, nil
}

// cutNumber reads a zero byte and a schema's number. No schema has the number 0, with which
// every small key of Kafka's LongSerializer starts.
func cutNumber(data []byte) (id ID, rest []byte, ok bool) {
	if len(data) < 5 || data[0] != 0 {
		return id, nil, false
	}
	id.Number = int32(binary.BigEndian.Uint32(data[1:]))
	return id, data[5:], id.Number > 0
}

// cutHeader reads a byte 1 and a schema's GUID, or what cutNumber does.
func cutHeader(header []byte) (id ID, rest []byte, ok bool) {
	if len(header) > len(id.guid) && header[0] == 1 {
		return ID{guid: [16]byte(header[1:])}, header[1+len(id.guid):], true
	}
	return cutNumber(header)
}

// cached returns nil for an id that has not been fetched. A schema that still has to be compiled is not ready.
func (r *Registry) cached(u use) (s *Schema, ready bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s = r.schemas[u]; s == nil || s.source == nil {
		return s, s != nil
	}
	s = new(*s)
	s.compiled, ready = r.compiled[s.source]
	return s, ready
}

func (r *Registry) find(ctx context.Context, u use) (*Schema, error) {
	if s, ready := r.cached(u); ready {
		return s, nil
	}
	if r.unusable != nil {
		return nil, r.unusable
	} else if r.client == nil {
		return nil, fault.Invalid.Errorf("a record names schema %s, and no registry is set", u.id).Remedy("give -X schema.registry.url=URL")
	}
	// Readers share one fetch, so it must go on if the reader that began it is interrupted.
	load := func() (any, error) { return r.load(context.WithoutCancel(ctx), u) }
	select {
	case result := <-r.fetching.DoChan(fmt.Sprint(u.subject, " ", u.id), load):
		s, _ := result.Val.(*Schema)
		return s, result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// load caches a schema, or the lasting reason why there is none.
func (r *Registry) load(ctx context.Context, u use) (_ *Schema, err error) {
	if s, _ := r.cached(u); s == nil {
		if err := r.checkRoom(); err != nil {
			return nil, err
		}
		d, err := r.fetch(ctx, u)
		if _, passing := errors.AsType[*fault.Error](err); passing {
			return nil, err
		}
		r.remember(u, d, err)
	}
	s, ready := r.cached(u)
	if !ready {
		s.compiled, err = r.compile(ctx, s.source)
	}
	return s, err
}

func (r *Registry) remember(u use, d definition, problem error) {
	s, sum := &Schema{ID: u.id, subject: u.subject, compiled: compiled{problem: problem}}, d.hash()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.charge(bytesPerUse)
	r.schemas[u] = s
	if problem != nil {
		return
	}
	if r.sources[sum] == nil {
		r.sources[sum] = &d
		r.keep(bytesPerUse + len(d.kind) + len(d.text))
		for _, reference := range d.references {
			r.keep(len(reference.name)) // its text was counted in versions
		}
	}
	s.source = r.sources[sum]
}

// keep accounts for a text that is kept for good. It needs mu.
func (r *Registry) keep(textBytes int) {
	bytes := textBytes + bytesPerText
	r.cachedBytes += bytes
	r.charge(bytes)
}

func (r *Registry) checkRoom() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.schemas) >= maxIDs || r.cachedBytes >= maxCachedBytes {
		return fault.OverLimit.Errorf("the records name more than %d schemas, or %d MiB of them", maxIDs, maxCachedBytes>>20).
			Remedy("read topics of other binary data as .jsonl; topicfs reload forgets all schemas")
	}
	return nil
}

func (r *Registry) fetch(ctx context.Context, u use) (d definition, err error) {
	root, err := r.fetchRoot(ctx, u)
	if err != nil {
		return d, err
	}
	if root.SchemaType == "JSON" {
		return definition{kind: "JSON"}, nil // its text is not needed
	}
	d = definition{kind: root.SchemaType, text: root.Schema}
	err = r.gather(ctx, &d, root.Subject, root.References, map[reference]bool{})
	return d, err
}

func (r *Registry) fetchRoot(ctx context.Context, u use) (*registered, error) {
	if u.id.Number == 0 {
		return r.client.get(ctx, "/schemas/guids/"+u.id.String())
	}
	path := "/schemas/ids/" + u.id.String()
	root, err := r.client.get(ctx, path+"?subject="+url.QueryEscape(u.subject.String()))
	// The subject is a guess: the records may be a copy, or their subjects named by their type.
	if errors.Is(err, errUnknown) || errors.Is(err, fault.Denied) {
		if root, plainErr := r.client.get(ctx, path); !errors.Is(plainErr, errUnknown) {
			return root, plainErr
		}
	}
	return root, err
}

// gather adds the references of a subject's schema to d, each after those that it has itself.
func (r *Registry) gather(ctx context.Context, d *definition, parent string, references []reference, seen map[reference]bool) error {
	for _, ref := range references {
		ref = ref.within(parent)
		if seen[ref] {
			continue
		}
		seen[ref] = true
		if len(seen) > maxReferences {
			return errReferences
		}
		found, err := r.version(ctx, ref)
		if errors.Is(err, errUnknown) {
			return fmt.Errorf("the registry does not have its reference to %.100q, version %d", ref.Subject, ref.Version)
		} else if err != nil {
			return err
		}
		if err := r.gather(ctx, d, ref.Subject, found.References, seen); err != nil {
			return err
		}
		d.references = append(d.references, namedText{ref.Name, found.Schema})
	}
	return nil
}

func (r *Registry) version(ctx context.Context, ref reference) (found *registered, err error) {
	ref.Name = "" // schemas may import one version under several names
	r.mu.Lock()
	found = r.versions[ref]
	r.mu.Unlock()
	if found != nil {
		return found, nil
	}
	if err := r.checkRoom(); err != nil {
		return nil, err
	}
	// A version that was soft-deleted still describes the records that were written with it.
	found, err = r.client.get(ctx, fmt.Sprintf("/subjects/%s/versions/%d?deleted=true", url.PathEscape(ref.Subject), ref.Version))
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.versions[ref]; known != nil {
		return known, nil
	}
	r.versions[ref] = found
	r.keep(bytesPerUse + len(found.Schema) + len(found.Subject) + len(found.SchemaType) + len(ref.Subject))
	for _, inner := range found.References {
		r.keep(len(inner.Name) + len(inner.Subject))
	}
	return found, nil
}
