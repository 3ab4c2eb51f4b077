package schema

import (
	"context"
	"fmt"
	"strings"

	"topicfs/internal/base/budget"
)

// maxCompiledBytes bounds the compiled schemas that are kept. The others are compiled again when they are needed.
const maxCompiledBytes = 64 << 20

// compile fails only if memory is short now. What is wrong with the schema itself becomes the result's problem.
func (r *Registry) compile(ctx context.Context, d *definition) (c compiled, err error) {
	peak, err := d.peakBytes()
	if err == nil {
		if err := r.take(ctx, peak); err != nil {
			return c, err
		}
		defer budget.Schemas.Give(peak)
		c, err = d.compile()
	}
	if err != nil {
		c = compiled{problem: fmt.Errorf("it cannot be parsed: %.300s", strings.ToValidUTF8(err.Error(), "?"))}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.compiled[d]; !known { // or another subject's reader has been faster
		r.evictDownTo(maxCompiledBytes - c.heldBytes)
		r.compiled[d], r.compiledBytes = c, r.compiledBytes+c.heldBytes
		r.charge(c.heldBytes)
	}
	return c, nil
}

// take claims memory for a moment's work. Before it waits for room, it evicts compiled schemas, which can be made again.
func (r *Registry) take(ctx context.Context, bytes int) error {
	if budget.Schemas.TryTake(bytes) == nil {
		return nil
	}
	r.mu.Lock()
	r.evictDownTo(r.compiledBytes - bytes)
	r.mu.Unlock()
	return budget.Schemas.Take(ctx, bytes)
}

// evictDownTo picks at random. Evicting the least recently used would never hit when a view cycles through
// more schemas than fit. It needs mu.
func (r *Registry) evictDownTo(bytes int) {
	if r.compiledBytes <= max(bytes, 0) {
		return
	}
	for d, c := range r.compiled {
		if c.heldBytes > 0 && r.compiledBytes > bytes {
			delete(r.compiled, d)
			r.compiledBytes -= c.heldBytes
			r.charge(-c.heldBytes)
		}
	}
	for i := range r.recent {
		r.recent[i].Store(nil)
	}
}

// charge is for what the registry keeps. NewRegistry has it given back once the registry is collected.
func (r *Registry) charge(bytes int) {
	r.charged.Add(int64(bytes))
	budget.Schemas.Force(bytes)
}

// Reserve claims the memory that decoding a key and then a value takes, if that is much. Either schema may be nil.
// Unless it fails, the caller gives so many bytes back to budget.Schemas.
func (r *Registry) Reserve(ctx context.Context, key, value *Schema, keyPayload, valuePayload []byte) (bytes int, err error) {
	bytes = max(key.decodingBytes(keyPayload), value.decodingBytes(valuePayload))
	if bytes > 0 {
		err = r.take(ctx, bytes)
	}
	return bytes, err
}

func (s *Schema) decodingBytes(payload []byte) int {
	const smallPayload = 2 << 10 // which takes under a megabyte
	if s == nil || s.weigh == nil || len(payload) <= smallPayload {
		return 0
	}
	return s.weigh(payload)
}
