package ingest

import (
	"bytes"

	"topicfs/internal/base/fault"
)

const byteOrderMark = "\xef\xbb\xbf"

// trimEnds takes off what editors add to a line: a CR, and perhaps a byte order mark.
func trimEnds(line []byte, mayHaveBOM bool) []byte {
	if mayHaveBOM && len(line) >= len(byteOrderMark) && string(line[:len(byteOrderMark)]) == byteOrderMark {
		line = line[len(byteOrderMark):]
	}
	if last := len(line) - 1; last >= 0 && line[last] == '\r' {
		return line[:last]
	}
	return line
}

// checkEncoding refuses a first line in UTF-16 or UTF-32. Without a byte order mark,
// UTF-16 shows as Latin text with a zero in every other byte, which .kv would store as it is.
func checkEncoding(line []byte) error {
	const enough = 256
	var zeros [2]int
	line = line[:min(len(line), enough)]
	for i, c := range line {
		if c == 0 {
			zeros[i%2]++
		}
	}
	name := "UTF-16"
	switch {
	case bytes.HasPrefix(line, []byte("\xff\xfe\x00\x00")), bytes.HasPrefix(line, []byte("\x00\x00\xfe\xff")):
		name = "UTF-32"
	case bytes.HasPrefix(line, []byte("\xff\xfe")), bytes.HasPrefix(line, []byte("\xfe\xff")):
	case min(zeros[0], zeros[1]) > 0 || max(zeros[0], zeros[1]) < max(2, len(line)/2):
		return nil
	}
	return fault.Invalid.Errorf("the text is %s, and only UTF-8 is read", name).
		Remedy("save it as UTF-8, or pipe it through iconv -f %s -t UTF-8", name)
}
