package main

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
)

// A verifier is written a contender's output and compares it, byte for byte, with the input.
type verifier interface {
	io.Writer
	// finish says what was wrong, if anything.
	finish() error
}

// inOrder expects total bytes: want, repeated as often as that takes.
type inOrder struct {
	want       []byte
	total, got int
	err        error
}

func expect(want []byte) *inOrder {
	return &inOrder{want: want, total: len(want)}
}

func (v *inOrder) Write(output []byte) (int, error) {
	for rest := output; len(rest) > 0 && v.err == nil; {
		want := v.want[v.got%len(v.want):]
		n := min(len(rest), len(want))
		if !bytes.Equal(rest[:n], want[:n]) {
			v.err = fmt.Errorf("the output differs from the input within bytes %d to %d", v.got, v.got+n)
		}
		v.got, rest = v.got+n, rest[n:]
	}
	return len(output), v.err
}

func (v *inOrder) finish() error {
	if v.err == nil && v.got != v.total {
		return fmt.Errorf("read %d bytes back, not %d", v.got, v.total)
	}
	return v.err
}

// anyOrder expects each line of a dataset once.
type anyOrder struct {
	want    *dataset
	seen    []bool
	got     int
	partial []byte
	err     error
}

func expectAnyOrder(want *dataset) *anyOrder {
	return &anyOrder{want: want, seen: make([]bool, want.count)}
}

func (v *anyOrder) Write(output []byte) (int, error) {
	width := v.want.lineBytes()
	for rest := output; len(rest) > 0 && v.err == nil; {
		n := min(len(rest), width-len(v.partial))
		v.partial, rest = append(v.partial, rest[:n]...), rest[n:]
		if len(v.partial) == width {
			v.err = v.tick(v.partial)
			v.partial = v.partial[:0]
		}
	}
	return len(output), v.err
}

func (v *anyOrder) tick(line []byte) error {
	value := line[len(line)-1-v.want.valueBytes:]
	serial, err := strconv.ParseUint(string(value[:serialDigits]), 10, 31)
	if err != nil || int(serial) >= len(v.seen) || !bytes.Equal(line, v.want.line(int(serial))) {
		return fmt.Errorf("read back %q, which was never written", line)
	}
	if v.seen[serial] {
		return fmt.Errorf("read record %d back twice", serial)
	}
	v.seen[serial] = true
	v.got++
	return nil
}

func (v *anyOrder) finish() error {
	if v.err == nil && (v.got != v.want.count || len(v.partial) > 0) {
		return fmt.Errorf("read %d records and %d bytes back, not %d records", v.got, len(v.partial), v.want.count)
	}
	return v.err
}

// verify has read write to v, and returns what went wrong in either.
func verify(v verifier, read func(io.Writer) error) error {
	if err := read(v); err != nil {
		return err
	}
	return v.finish()
}

func same(got, want []byte) error {
	if !bytes.Equal(got, want) {
		return fmt.Errorf("read %.300q back, not %.300q", got, want)
	}
	return nil
}
