package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
)

// growingTopic is a mounted topic in which each record follows from its partition and
// offset, so that any text can be checked without knowing when it was read.
type growingTopic struct {
	dir          string
	compacted    bool
	acknowledged [2]atomic.Int64 // by partition
}

func keyAt(partition int, offset int64) string { return fmt.Sprint("k", partition, offset%5) }

func valueAt(partition int, offset int64) string {
	return fmt.Sprintf("%d %d %s.", partition, offset, strings.Repeat("x", int(offset*7919%900)))
}

// appendNext is for one goroutine.
func (g *growingTopic) appendNext(partition int) error {
	offset := g.acknowledged[partition].Load()
	line := keyAt(partition, offset) + "\t" + valueAt(partition, offset) + "\n"
	if err := os.WriteFile(fmt.Sprint(g.dir, "/", partition, "/append.kv"), []byte(line), 0); err != nil {
		return err
	}
	g.acknowledged[partition].Add(1)
	return nil
}

// parseValue accepts only a value that was appended.
func parseValue(value string) (partition int, offset int64, err error) {
	if _, err := fmt.Sscan(value, &partition, &offset); err != nil || partition > 1 || value != valueAt(partition, offset) {
		return 0, 0, fmt.Errorf("no record has the value %q", value)
	}
	return partition, offset, nil
}

func parseLine(suffix, line string) (partition int, offset int64, err error) {
	record := struct{ Key, Value string }{Value: line}
	switch suffix {
	case ".kv":
		record.Key, record.Value, _ = strings.Cut(line, "\t")
	case ".jsonl":
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			return 0, 0, fmt.Errorf("%q: %w", line, err)
		}
	default:
		return parseValue(line)
	}
	if partition, offset, err = parseValue(record.Value); err == nil && record.Key != keyAt(partition, offset) {
		err = fmt.Errorf("%q has the wrong key", line)
	}
	return partition, offset, err
}

// A target is a file, and what it may hold if it is opened from now on.
type target struct {
	path  string
	check func(text []byte) error
}

// view wants whole records in order, up to the last acknowledged one of each partition named.
func (g *growingTopic) view(name string, reaches ...int) target {
	ends := [2]int64{g.acknowledged[0].Load(), g.acknowledged[1].Load()}
	return target{filepath.Join(g.dir, name), func(text []byte) error {
		var next [2]int64
		for line := range strings.Lines(string(text)) {
			line, whole := strings.CutSuffix(line, "\n")
			if !whole {
				return fmt.Errorf("it ends in %q", line)
			}
			partition, offset, err := parseLine(filepath.Ext(name), line)
			if err != nil {
				return err
			}
			gapsAllowed := g.compacted || next[partition] == 0
			if offset < next[partition] || offset > next[partition] && !gapsAllowed {
				return fmt.Errorf("offset %d comes in place of %d", offset, next[partition])
			}
			next[partition] = offset + 1
		}
		for _, partition := range reaches {
			if next[partition] < ends[partition] {
				return fmt.Errorf("partition %d ends at %d, though %d were acknowledged", partition, next[partition], ends[partition])
			}
		}
		return nil
	}}
}

func (g *growingTopic) lastRecord() target {
	offset := g.acknowledged[0].Load() - 1
	return exactly(fmt.Sprint(g.dir, "/0/offset/", offset, ".raw"), valueAt(0, offset))
}

func exactly(path, want string) target {
	return target{path, func(text []byte) error {
		if string(text) != want {
			return fmt.Errorf("it holds %q, not %q", text, want)
		}
		return nil
	}}
}

// key wants the last acknowledged value of a key, or a later one.
func (g *growingTopic) key() target {
	last := g.acknowledged[0].Load() - 1
	return target{filepath.Join(g.dir, "keys", keyAt(0, last)), func(text []byte) error {
		partition, offset, err := parseValue(string(text))
		if err == nil && (offset < last || keyAt(partition, offset) != keyAt(0, last)) {
			err = fmt.Errorf("it holds offset %d, after %d was acknowledged", offset, last)
		}
		return err
	}}
}

// newest returns the last name that matches a pattern, from the topic's folder.
func (g *growingTopic) newest(pattern string) string {
	paths, _ := filepath.Glob(filepath.Join(g.dir, pattern))
	if len(paths) == 0 {
		return pattern // which will not open
	}
	return strings.TrimPrefix(paths[len(paths)-1], g.dir+"/")
}

// segment wants the start of what lies on disk.
func (g *growingTopic) segment(partitionFolder string) target {
	name := g.newest("0/segments/*.log")
	return target{filepath.Join(g.dir, name), func(text []byte) error {
		onDisk, err := os.ReadFile(filepath.Join(partitionFolder, filepath.Base(name)))
		if err == nil && !bytes.HasPrefix(onDisk, text) {
			err = errors.New("it differs from the file on disk")
		}
		return err
	}}
}

// table wants whole lines that each have the same number of columns.
func table(path string, columns func(line string) int) target {
	return target{path, func(text []byte) error {
		first, _, _ := strings.Cut(string(text), "\n")
		for line := range strings.Lines(string(text)) {
			if !strings.HasSuffix(line, "\n") || strings.Contains(line, "\x00") || columns(line) != columns(first) {
				return fmt.Errorf("it has the line %q", line)
			}
		}
		return nil
	}}
}
