package ingest

import (
	"bytes"

	"topicfs/internal/vfs/format"
)

// In .jsonl, an object that is printed over several lines counts as one line.

// lineEnd returns the length of the first line with its newline, or 0 if text ends before it does.
func lineEnd(text []byte) int { return bytes.IndexByte(text, '\n') + 1 }

// objectEnd is lineEnd for .jsonl.
func objectEnd(text []byte) int {
	n := lineEnd(text)
	if n == 0 || n > 1 && text[n-2] == '}' {
		return n
	}
	return new(objectScanner).end(text)
}

// objectScanner finds the newline that ends an object, and leaves judging the JSON to the parser.
// It goes past a first line only if that breaks where a printer would, so a torn line fails at once.
type objectScanner struct {
	depth             int
	inString, escaped bool
	last              byte // outside strings, and other than white space
	continued         bool // it has passed a newline
	broken            bool // what it has seen is not one object
}

// end goes on from the last call, and returns as lineEnd does.
func (s *objectScanner) end(text []byte) int {
	for i, c := range text {
		switch {
		case c == '\n':
			s.continued = s.continued || s.last == '{' || s.last == '[' || s.last == ','
			if !s.continued || s.depth <= 0 || s.inString || s.broken {
				return i + 1
			}
		case s.escaped:
			s.escaped = false
		case s.inString:
			s.escaped, s.inString = c == '\\', c != '"'
		case c > ' ':
			s.token(c)
		}
	}
	return 0
}

func (s *objectScanner) token(c byte) {
	switch c {
	case '"':
		s.inString = true
	case '{', '[':
		// Without this, an object that was cut short would swallow all that follow it.
		s.broken = s.broken || s.depth == 0 && c == '[' || s.depth == 1 && s.last != ':' || c == '{' && s.last == '}'
		s.depth++
	case '}', ']':
		s.depth--
	}
	s.last = c
}

func (w *lineWriter) holdsObjects() bool {
	target, ok := w.target.(*parsedLines)
	return ok && target.format == format.JSONL
}

func (w *lineWriter) lineEnd(text []byte) int {
	if w.holdsObjects() {
		return objectEnd(text)
	}
	return lineEnd(text)
}

// split returns how much of a write ends its first line, which may be pending, and how much its last.
func (w *lineWriter) split(p []byte) (head, whole int) {
	if !w.holdsObjects() {
		return lineEnd(p), bytes.LastIndexByte(p, '\n') + 1
	}
	scanned := w.scanned
	w.scanned = 0
	if !w.Pending() {
		head = objectEnd(p)
	} else {
		if scanned != len(w.pending.bytes) {
			w.object = objectScanner{}
			w.object.end(w.pending.bytes)
		}
		if head = w.object.end(p); head == 0 {
			w.scanned = len(w.pending.bytes) + len(p)
		}
	}
	for n := head; n > 0; n = objectEnd(p[whole:]) {
		whole += n
	}
	return head, whole
}
