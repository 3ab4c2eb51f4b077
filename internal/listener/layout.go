package listener

import (
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// kmsg makes a struct for each element that an array claims to have, so a request of 4 MiB can
// take a gigabyte. A request's layout lets us count the elements before any of them is made.

// field is one part of a request's layout, in the versions from first to last.
type field struct {
	kind        fieldKind
	first, last int16
	bytes       int     // of a fixedKind
	fields      []field // of an array's element
}

type fieldKind uint8

const (
	fixedKind fieldKind = iota
	textKind
	blobKind
	listKind  // an array of plain values
	arrayKind // an array of structs, which end with tagged fields
)

func fixed(bytes int) field { return field{kind: fixedKind, last: math.MaxInt16, bytes: bytes} }
func list(element field) field {
	return field{kind: listKind, last: math.MaxInt16, fields: []field{element}}
}
func array(fields ...field) field { return field{kind: arrayKind, last: math.MaxInt16, fields: fields} }

func (f field) from(version int16) field  { f.first = version; return f }
func (f field) until(version int16) field { f.last = version; return f }

var (
	text                    = field{kind: textKind, last: math.MaxInt16}
	blob                    = field{kind: blobKind, last: math.MaxInt16}
	i8, i16, i32, i64, uuid = fixed(1), fixed(2), fixed(4), fixed(8), fixed(16)
)

// layouts covers the versions that are offered. A test compares it with what kmsg encodes.
var layouts = map[kmsg.Key][]field{
	kmsg.ApiVersions:    {text.from(3), text.from(3), text.from(5), i32.from(5)},
	kmsg.Metadata:       {array(uuid.from(10), text), i8.from(4), i8.from(8).until(10), i8.from(8)},
	kmsg.Produce:        {text.from(3), i16, i32, array(text, array(i32, blob))},
	kmsg.InitProducerID: {text, i32, i64.from(3), i16.from(3)},
	kmsg.Fetch: {
		i32, i32, i32, i32, i8, i32.from(7), i32.from(7),
		array(text, array(i32, i32.from(9), i64, i32.from(12), i64.from(5), i32)), array(text, list(i32)).from(7), text.from(11),
	},
	kmsg.ListOffsets:          {i32, i8.from(2), array(text, array(i32, i32.from(4), i64))},
	kmsg.OffsetForLeaderEpoch: {i32.from(3), array(text, array(i32, i32, i32))},

	kmsg.CreateTopics:            {array(text, i32, i16, array(i32, list(i32)), array(text, text)), i32, i8},
	kmsg.DeleteTopics:            {list(text).until(5), array(text, uuid).from(6), i32},
	kmsg.CreatePartitions:        {array(text, i32, array(list(i32))), i32, i8},
	kmsg.DeleteRecords:           {array(text, array(i32, i64)), i32},
	kmsg.DescribeConfigs:         {array(i8, text, list(text)), i8, i8.from(3)},
	kmsg.AlterConfigs:            {array(i8, text, array(text, text)), i8},
	kmsg.IncrementalAlterConfigs: {array(i8, text, array(text, i8, text)), i8},
	kmsg.DescribeCluster:         {i8, i8.from(1)},
	kmsg.DescribeLogDirs:         {array(text, list(i32))},
	kmsg.DescribeACLs:            {i8, text, i8, text, text, i8, i8},
	kmsg.CreateACLs:              {array(i8, text, i8, text, text, i8, i8)},
	kmsg.DeleteACLs:              {array(i8, text, i8, text, text, i8, i8)},

	kmsg.FindCoordinator:        {text.until(3), i8.from(1), list(text).from(4)},
	kmsg.JoinGroup:              {text, i32, i32.from(1), text, text.from(5), text, array(text, blob), text.from(8)},
	kmsg.SyncGroup:              {text, i32, text, text.from(3), text.from(5), text.from(5), array(text, blob)},
	kmsg.Heartbeat:              {text, i32, text, text.from(3)},
	kmsg.LeaveGroup:             {text, text.until(2), array(text, text, text.from(5)).from(3)},
	kmsg.ConsumerGroupHeartbeat: {text, text, i32, text, text, i32, list(text), text.from(1), text, array(uuid, list(i32))},
	kmsg.OffsetCommit:           {text, i32, text, text.from(7), i64.until(4), array(text, array(i32, i64, i32.from(6), text))},
	kmsg.OffsetFetch: {
		text.until(7), array(text, list(i32)).until(7), array(text, text.from(9), i32.from(9), array(text, list(i32))).from(8), i8.from(7),
	},
	kmsg.OffsetDelete:   {text, array(text, array(i32))},
	kmsg.DescribeGroups: {list(text), i8.from(3)},
	kmsg.ListGroups:     {list(text).from(4), list(text).from(5)},
	kmsg.DeleteGroups:   {list(text)},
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

// countRequest is given a request that has only its version, and the bytes that follow its header.
func countRequest(request kmsg.Request, body []byte) counter {
	c := counter{Reader: kbin.Reader{Src: body}, version: request.GetVersion(), flexible: request.IsFlexible()}
	c.walk(layouts[kmsg.Key(request.Key())])
	c.skipTags()
	return c
}

func (c *counter) walk(fields []field) {
	for i := range fields {
		switch f := &fields[i]; {
		case c.version < f.first || c.version > f.last:
		case f.kind == fixedKind:
			c.Span(f.bytes)
		case f.kind == textKind:
			size := len(c.Span(c.length(f.kind)))
			c.textBytes, c.longestText = c.textBytes+size, max(c.longestText, size)
		case f.kind == blobKind:
			c.Span(c.length(f.kind))
		default:
			for n := c.length(f.kind); n > 0 && c.count(); n-- {
				c.walk(f.fields)
				if f.kind == arrayKind {
					c.skipTags()
				}
			}
		}
	}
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

// length gives 0 for null.
func (c *counter) length(kind fieldKind) int {
	switch {
	case c.flexible:
		return max(int(c.Uvarint())-1, 0)
	case kind == textKind:
		return max(int(c.Int16()), 0)
	default:
		return max(int(c.Int32()), 0)
	}
}
