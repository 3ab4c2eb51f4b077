package batch

import (
	"iter"
	"math"
)

// Set is a run of whole batches that are appended together.
type Set struct {
	Data []byte
	// Digests has one for each of the first batches. The builder knows them
	// for free, which saves the log from decoding what it has just been given.
	Digests []Digest
}

// All yields each batch with its index.
func (s Set) All() iter.Seq2[int, Batch] {
	return func(yield func(int, Batch) bool) {
		for i, rest := 0, Batch(s.Data); len(rest) > 0; i++ {
			size := rest.Size()
			if !yield(i, rest[:size:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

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

// Digest decodes a batch. Damaged records count as one byte with the earliest possible timestamp,
// so that no read by position or by time skips them without their error. It fails only with a Refusal.
func (r *Reader) Digest(b Batch) (Digest, error) {
	d := EmptyDigest()
	if b.Control() {
		return d, nil // a marker has no text
	}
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
	for i, b := range s.All() {
		for i == len(digests) { // until there is memory to inflate it
			if digest, refused := new(Reader).Digest(b); refused == nil {
				digests = append(digests, digest)
			}
		}
	}
	return digests
}
