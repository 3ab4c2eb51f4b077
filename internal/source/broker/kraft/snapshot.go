package kraft

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// Snapshot is a file that stands for all of the log's records below End.
type Snapshot struct {
	Path string
	End  int64
}

// Snapshots lists the OFFSET-EPOCH.checkpoint files in the log's folder, newest first.
func Snapshots(dir string) (snapshots []Snapshot, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		digits, _, _ := strings.Cut(entry.Name(), "-")
		if end, err := strconv.ParseInt(digits, 10, 64); err == nil && filepath.Ext(entry.Name()) == ".checkpoint" {
			snapshots = append(snapshots, Snapshot{filepath.Join(dir, entry.Name()), end})
		}
	}
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return cmp.Compare(b.End, a.End) })
	return snapshots, err
}

// Load returns the snapshot's image, if all of it can be read.
func (s Snapshot) Load() (*Image, error) {
	file, err := os.Open(s.Path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	image := NewImage()
	if err := image.applySnapshot(bufio.NewReader(file)); err != nil {
		return nil, fmt.Errorf("%s: %w", s.Path, err)
	}
	return image, nil
}

// applySnapshot reads up to the footer, without which the file was cut short.
func (m *Image) applySnapshot(in *bufio.Reader) error {
	const footerKey = "\x00\x00\x00\x04"
	var records batch.Reader
	var rec batch.Record
	for {
		b, err := readBatch(in)
		if err != nil {
			return err
		}
		for records.Reset(b); err == nil && records.Next(&rec); {
			if !b.Control() {
				err = m.Apply(rec.Value)
			} else if string(rec.Key) == footerKey {
				return nil
			}
		}
		if err := cmp.Or(err, records.Err()); err != nil {
			return err
		}
	}
}

func readBatch(in *bufio.Reader) (batch.Batch, error) {
	header, err := in.Peek(batch.HeaderBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	size, err := batch.Frame(header)
	if err != nil {
		return nil, err
	}
	b := make(batch.Batch, size)
	if _, err := io.ReadFull(in, b); err != nil {
		return nil, fault.Damaged.Errorf("the batch is cut short: %w", err)
	}
	return b, b.Verify()
}
