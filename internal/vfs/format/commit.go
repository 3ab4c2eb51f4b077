package format

import (
	"bytes"
	"math"
	"strconv"

	"topicfs/internal/base/fault"
)

// ParseCommit reads the place of a handled record, from its .jsonl line or from
// "PARTITION OFFSET". An object's other fields may be anything.
func ParseCommit(line []byte) (partition int, offset int64, err error) {
	s := jsonScanner{line: line}
	number, offset := int64(-1), int64(-1)
	if s.take('{') {
		for i := 0; s.more(i, '}'); i++ {
			switch field := fieldNamed(s.name()); {
			case field == partitionField && number < 0:
				number = s.integer("partition")
			case field == offsetField && offset < 0:
				offset = s.integer("offset")
			case field == partitionField || field == offsetField:
				s.fail(fault.Invalid.Errorf("the object gives its partition or its offset twice"))
			default:
				s.typed()
			}
		}
		if err := s.closeLine(); err != nil {
			return 0, 0, err
		}
	} else {
		line = bytes.TrimSpace(line)
		if gap := bytes.IndexAny(line, " \t"); gap > 0 {
			number, offset = natural(line[:gap]), natural(bytes.TrimSpace(line[gap:]))
		}
	}
	if number < 0 || number > math.MaxInt32 || offset < 0 {
		return 0, 0, fault.Invalid.Errorf("the line gives no partition and offset").
			Remedy("write lines of pending.jsonl, or PARTITION OFFSET of the last record handled")
	}
	return int(number), offset, nil
}

// natural reads a number that is not negative, or else returns -1.
func natural(text []byte) int64 {
	v, err := strconv.ParseUint(string(text), 10, 63)
	if err != nil {
		return -1
	}
	return int64(v)
}
