package ingest

import "slices"

const (
	// maxSkippedBytes is how much of a skipped line is held, to be set aside.
	maxSkippedBytes = 4 << 20
	// endlessBytes is more than any record can be. From there on each write fails, or cat /dev/zero would never end.
	endlessBytes = 128 << 20
)

// skippedLine is a line that cannot be stored, while its writer is still sending it.
type skippedLine struct {
	held   // its first bytes
	active bool
	size   int
	cause  error          // why it is refused, or nil if it is the rest of a line whose start is lost
	object *objectScanner // nil unless only the end of a JSON object ends it
}

func (s *skippedLine) begin(start []byte, cause error, isObject bool) {
	s.active, s.size, s.cause = true, len(start), cause
	if isObject {
		s.object = new(objectScanner)
		s.object.end(start)
	}
	s.complete(start[:min(len(start), maxSkippedBytes)])
}

// add returns how much of p ends the line, or 0 if it goes on.
func (s *skippedLine) add(p []byte) (end int) {
	if s.object != nil {
		end = s.object.end(p)
	} else {
		end = lineEnd(p)
	}
	if end > 0 {
		p = p[:end]
	}
	if len(s.bytes) == s.size && s.size < maxSkippedBytes {
		if len(s.bytes)+len(p) > cap(s.bytes) { // append's small steps would leave several times as much garbage
			s.bytes = slices.Grow(s.bytes, min(max(len(s.bytes), len(p)), maxSkippedBytes-len(s.bytes)))
		}
		_ = s.held.add(p[:min(len(p), maxSkippedBytes-len(s.bytes))]) // beyond the budget, less of it is set aside
	}
	s.size += len(p)
	return end
}

// take ends the skipping, and returns what was held.
func (s *skippedLine) take() []byte {
	s.active, s.size, s.cause, s.object = false, 0, nil, nil
	return s.held.take()
}
