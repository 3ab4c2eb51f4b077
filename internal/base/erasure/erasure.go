// Package erasure says which records are to be erased, in a form that can be stored without their key.
package erasure

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"math"

	"topicfs/internal/base/batch"
)

// Erasure picks the records among the offsets [From, To) that have a key, or all of them if it names no key.
type Erasure struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
	// KeyHash is the SHA-256 of Salt followed by the key.
	Salt    string `json:"salt,omitzero"`
	KeyHash []byte `json:"key_sha256,omitempty"`

	key string
}

// OfOffsets picks the offsets [from, to).
func OfOffsets(from, to int64) Erasure { return Erasure{From: from, To: to} }

// OfKey picks every record of a key, which may not be empty.
func OfKey(key string) Erasure {
	e := Erasure{To: math.MaxInt64, Salt: rand.Text(), key: key}
	hash := e.hash([]byte(key))
	e.KeyHash = hash[:]
	return e
}

func (e *Erasure) hash(key []byte) [sha256.Size]byte {
	var room [128]byte
	return sha256.Sum256(append(append(room[:0], e.Salt...), key...))
}

// Key is empty if the erasure names none, or if it has been stored and read back.
func (e *Erasure) Key() string { return e.key }

// Before returns the erasure without the offsets from end on.
func (e *Erasure) Before(end int64) Erasure {
	cut := *e
	cut.To = min(e.To, end)
	return cut
}

// Reaches reports whether it may pick a record among the offsets [from, to).
func (e *Erasure) Reaches(from, to int64) bool { return max(from, e.From) < min(to, e.To) }

// Picks reports whether a record is to be erased.
func (e *Erasure) Picks(rec *batch.Record) bool {
	switch {
	case rec.Offset < e.From || rec.Offset >= e.To:
		return false
	case e.KeyHash == nil:
		return true
	case e.key != "" || len(rec.Key) == 0:
		return len(rec.Key) > 0 && string(rec.Key) == e.key
	}
	hash := e.hash(rec.Key)
	return bytes.Equal(hash[:], e.KeyHash)
}
