// Package dump prints segment files as they lie on disk, trusting nothing in them.
package dump

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// File prints the .log, .index, .timeindex or .txnindex file at path. Its kind comes from its
// name, which may go on, as in X.log.deleted. Bytes that were set aside count as a log.
func File(w io.Writer, path string, records bool) error {
	parts := strings.Split(filepath.Base(path), ".")
	is := func(ext string) bool { return slices.Contains(parts[1:], ext) }
	// Without a base offset in its name, an index's offsets stay relative.
	base, _ := strconv.ParseInt(parts[0], 10, 64)
	out := bufio.NewWriter(w)
	var dump func(*os.File) error
	switch {
	case is("log"), is("torn"):
		dump = (&logDump{out: out, records: records}).run
	case is("index"):
		dump = entries(out, 8, func(entry []byte) string {
			return fmt.Sprintf("offset=%d position=%d", base+uint32At(entry), uint32At(entry[4:]))
		})
	case is("timeindex"):
		dump = entries(out, 12, func(entry []byte) string {
			return fmt.Sprintf("timestamp=%d offset=%d", int64(binary.BigEndian.Uint64(entry)), base+uint32At(entry[8:]))
		})
	case is("txnindex"):
		dump = entries(out, 34, func(entry []byte) string {
			txns, _ := segment.DecodeTxnIndex(entry)
			if len(txns) == 0 {
				return fmt.Sprintf("damaged=%x", entry)
			}
			return fmt.Sprintf("producer=%d offsets=%d-%d stable_offset=%d", txns[0].ProducerID, txns[0].First, txns[0].Last, txns[0].Stable)
		})
	default:
		return fault.Invalid.Errorf("%s is not named as a .log, .index, .timeindex or .txnindex file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err = dump(file); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return errors.Join(err, out.Flush())
}

func uint32At(b []byte) int64 { return int64(binary.BigEndian.Uint32(b)) }

func isZero(b []byte) bool { return len(bytes.TrimLeft(b, "\x00")) == 0 }

// entries prints an index, and only the size of the zeros that pad an untrimmed one.
func entries(out io.Writer, size int, describe func(entry []byte) string) func(*os.File) error {
	return func(in *os.File) error {
		content, err := io.ReadAll(in)
		if err != nil {
			return err
		}
		used := (len(bytes.TrimRight(content, "\x00")) + size - 1) / size * size
		for entry := range slices.Chunk(content[:min(used, len(content))], size) {
			if len(entry) < size {
				return fault.Damaged.Errorf("the file ends inside an entry")
			}
			fmt.Fprintln(out, describe(entry))
		}
		if used < len(content) {
			fmt.Fprintf(out, "padding=%d\n", len(content)-used)
		}
		return nil
	}
}
