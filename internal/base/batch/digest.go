package batch

import "math"

// Digest is what a log must know of a batch's records, and its header does not say.
type Digest struct {
	// LineBytes is their size under the Lines measure.
	LineBytes int64
	// MinTimestamp is the earliest of their timestamps, or math.MaxInt64 if there are none.
	MinTimestamp int64
}

// EmptyDigest is that of a batch without records.
func EmptyDigest() Digest { return Digest{MinTimestamp: math.MaxInt64} }

// Add takes in a record.
func (d *Digest) Add(rec *Record) {
	d.LineBytes += int64(len(rec.Value)) + 1
	d.MinTimestamp = min(d.MinTimestamp, rec.Timestamp)
}

// Digest decodes a batch. What cannot be decoded counts as one byte of any age, so that a reader reaches it and gets the error.
// It fails only with a Refusal.
func (r *Reader) Digest(b Batch) (Digest, error) {
	d := EmptyDigest()
	var rec Record
	for r.Reset(b); r.Next(&rec); {
		d.Add(&rec)
	}
	if r.Err() != nil {
		d.LineBytes, d.MinTimestamp = d.LineBytes+1, NoTimestamp
	}
	return d, r.Refusal()
}

// AllDigests returns a digest for each batch. It decodes those that Digests does not cover, and waits as long as that takes.
func (s Set) AllDigests() []Digest {
	digests := s.Digests[:len(s.Digests):len(s.Digests)]
	for i, rest := 0, Batch(s.Data); len(rest) > 0; i, rest = i+1, rest[rest.Size():] {
		for i == len(digests) {
			if digest, refused := new(Reader).Digest(rest[:rest.Size()]); refused == nil {
				digests = append(digests, digest)
			}
		}
	}
	return digests
}
