package ingest

import (
	"bytes"
	"context"
	"runtime"
	"sync"
)

// add has another goroutine parse and encode the second half of a large write.
func (t *parsedLines) add(_ context.Context, lines []byte, first bool) (used int, err error) {
	producer, join := t.producer.Fork(len(lines))
	if producer == nil {
		return t.addUpTo(lines, len(lines), first)
	}
	middle := len(lines) / 2
	middle += bytes.IndexByte(lines[middle:], '\n') + 1
	var other sync.WaitGroup
	var usedByOther int
	other.Go(func() {
		fork := parsedLines{format: t.format, topic: t.topic, producer: producer}
		// Any refusal is met again below.
		usedByOther, _ = fork.addUpTo(lines[middle:], len(lines)-middle, false)
	})
	runtime.Gosched() // an idle processor would wait 50 µs before it took the newest goroutine
	used, err = t.addUpTo(lines, middle, first)
	other.Wait()
	// The middle may lie inside an object of several lines.
	keep := err == nil && used == middle
	if join(keep); keep {
		used += usedByOther
	}
	if err != nil {
		return used, err
	}
	more, err := t.addUpTo(lines[used:], len(lines)-used, false)
	return used + more, err
}
