package listener

import (
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
)

// kmsg makes a struct for each element that an array claims to have, so a request of 4 MiB can
// take a gigabyte. A request's layout lets us count the elements before any of them is made.

// field passes over one part of a request, and counts what decoding it would make.
type field func(*counter)

var (
	i8, i16, i32, i64, uuid = fixed(1), fixed(2), fixed(4), fixed(8), fixed(16)

	text field = func(c *counter) {
		size := len(c.Span(c.length(shortLength)))
		c.textBytes, c.longestText = c.textBytes+size, max(c.longestText, size)
	}
	blob field = func(c *counter) { c.Span(c.length(longLength)) }
)

func fixed(bytes int) field { return func(c *counter) { c.Span(bytes) } }

func list(element field) field {
	return func(c *counter) {
		for n := c.length(longLength); n > 0 && c.count(); n-- {
			element(c)
		}
	}
}

// structOf ends with tagged fields, in the versions that have them.
func structOf(fields ...field) field {
	return func(c *counter) {
		for _, f := range fields {
			f(c)
		}
		c.skipTags()
	}
}

func array(fields ...field) field { return list(structOf(fields...)) }

func (f field) from(version int16) field  { return f.in(version, math.MaxInt16) }
func (f field) until(version int16) field { return f.in(0, version) }

// in is for a field that only the versions from first to last have.
func (f field) in(first, last int16) field {
	return func(c *counter) {
		if first <= c.version && c.version <= last {
			f(c)
		}
	}
}

// counter walks a request's bytes by its layout.
type counter struct {
	kbin.Reader
	version  int16
	flexible bool

	// entries counts array elements and tagged fields. The walk stops once they are over maxEntries.
	entries int
	// textBytes is the size of all strings, which decoding copies, and longestText that of the longest.
	textBytes, longestText int
}

func (c *counter) skipTags() {
	if !c.flexible {
		return
	}
	for n := c.Uvarint(); n > 0 && c.count(); n-- {
		c.Uvarint()
		// A tagged field may be a struct, which kmsg would fill with tagged fields of two bytes each.
		c.entries += len(c.Span(int(c.Uvarint()))) / 2
	}
}

// count adds an entry, and reports whether to go on.
func (c *counter) count() bool {
	c.entries++
	return c.Ok() && c.entries <= maxEntries
}

// The bytes of a length, in the versions that are not flexible.
const shortLength, longLength = 2, 4

// length gives 0 for null.
func (c *counter) length(bytes int) int {
	switch {
	case c.flexible:
		return max(int(c.Uvarint())-1, 0)
	case bytes == shortLength:
		return max(int(c.Int16()), 0)
	default:
		return max(int(c.Int32()), 0)
	}
}
