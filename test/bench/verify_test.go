package main

import (
	"bufio"
	"bytes"
	"io"
	"slices"
	"testing"
)

func smallDataset(t *testing.T, s shape) *dataset {
	t.Helper()
	var data bytes.Buffer
	if err := s.generate(bufio.NewWriter(&data)); err != nil {
		t.Fatal(err)
	}
	return &dataset{shape: s, data: data.Bytes()}
}

func TestVerifiersCatchEveryKindOfWrongOutput(t *testing.T) {
	d := smallDataset(t, shape{count: 3, valueBytes: 30, keys: 2})
	a, b, c := d.line(0), d.line(1), d.line(2)
	changed := slices.Clone(c)
	changed[len(changed)-2] ^= 1
	for name, want := range map[string]struct {
		output            []byte
		ordered, anyOrder bool
	}{
		"equal":     {slices.Concat(a, b, c), true, true},
		"reordered": {slices.Concat(b, a, c), false, true},
		"short":     {slices.Concat(a, b), false, false},
		"long":      {slices.Concat(a, b, c, a[:1]), false, false},
		"repeated":  {slices.Concat(a, b, b), false, false},
		"changed":   {slices.Concat(a, b, changed), false, false},
	} {
		inPieces := func(w io.Writer) error {
			for piece := range slices.Chunk(want.output, 7) {
				if _, err := w.Write(piece); err != nil {
					return err
				}
			}
			return nil
		}
		if err := verify(expect(d.data), inPieces); (err == nil) != want.ordered {
			t.Errorf("%s, in order: %v", name, err)
		}
		if err := verify(expectAnyOrder(d), inPieces); (err == nil) != want.anyOrder {
			t.Errorf("%s, in any order: %v", name, err)
		}
	}
}

// The compaction and keys rows rely on this.
func TestTheLastRecordsHoldEveryKey(t *testing.T) {
	d := smallDataset(t, shape{count: 2345, valueBytes: 20, keys: 1000})
	keys := map[string]bool{}
	for line := range bytes.Lines(d.last(d.keys)) {
		keys[string(line[:keyDigits])] = true
	}
	if len(keys) != d.keys {
		t.Errorf("%d distinct keys, not %d", len(keys), d.keys)
	}
}
