package local

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"topicfs/internal/base/disk"
	"topicfs/internal/source"
)

const (
	metadataSuffix = ".meta"
	// An entry holds, big-endian: the CRC-32C of the rest, the partition (32 bits),
	// the offset (64), the text's length (16) and the text.
	entryHeaderBytes = 18
	// metadataSlack is how far the file may outgrow what it has to hold before it is rewritten.
	metadataSlack = 256 << 10
	// epochMark starts a text whose next four bytes are a leader epoch. No UTF-8 starts with it.
	epochMark = "\xff"
)

// textOf returns all that is stored beside a commit's offset.
func textOf(c source.Commit) string {
	if c.LeaderEpoch == nil && !strings.HasPrefix(c.Metadata, epochMark) {
		return c.Metadata
	}
	epoch := *cmp.Or(c.LeaderEpoch, new(int32(-1)))
	return string(binary.BigEndian.AppendUint32([]byte(epochMark), uint32(epoch))) + c.Metadata
}

// withText undoes textOf.
func withText(c source.Commit, text string) source.Commit {
	c.Metadata = text
	if rest, marked := strings.CutPrefix(text, epochMark); marked && len(rest) >= 4 {
		c.Metadata = rest[4:]
		if epoch := int32(binary.BigEndian.Uint32([]byte(rest[:4]))); epoch >= 0 {
			c.LeaderEpoch = &epoch
		}
	}
	return c
}

// commitMetadata is the text and the epoch that Kafka clients store with their offsets. Its file is
// a log, to which a commit is added before the offset changes. Of a partition's entries,
// the last one that names the stored offset counts, so a crash between the two writes
// never pairs an offset with another commit's text. A group that only files move has no such file.
type commitMetadata struct {
	disk disk.FS
	path string

	texts    map[int]string // by partition; none is empty
	size     int64          // of the file; 0 if there is none
	limit    int64          // the size from which it is rewritten rather than added to
	unsynced bool
}

func appendEntry(dst []byte, partition int, offset int64, text string) []byte {
	start := len(dst)
	dst = binary.BigEndian.AppendUint32(dst, 0)
	dst = binary.BigEndian.AppendUint32(dst, uint32(partition))
	dst = binary.BigEndian.AppendUint64(dst, uint64(offset))
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(text)))
	dst = append(dst, text...)
	binary.BigEndian.PutUint32(dst[start:], sumOfRest(dst[start:]))
	return dst
}

// decodeMetadata stops at the first entry that is torn.
func decodeMetadata(content []byte, offsets []int64) map[int]string {
	texts := map[int]string{}
	for len(content) >= entryHeaderBytes {
		end := entryHeaderBytes + int(binary.BigEndian.Uint16(content[16:]))
		if end > len(content) || binary.BigEndian.Uint32(content) != sumOfRest(content[:end]) {
			break
		}
		partition, offset := binary.BigEndian.Uint32(content[4:]), int64(binary.BigEndian.Uint64(content[8:]))
		if int64(partition) < int64(len(offsets)) && offsets[partition] == offset {
			texts[int(partition)] = string(content[entryHeaderBytes:end])
		}
		content = content[end:]
	}
	maps.DeleteFunc(texts, func(_ int, text string) bool { return text == "" })
	return texts
}

// load leaves limit at 0, so that the next commit rewrites the file: an entry behind a torn one could not be read.
func (m *commitMetadata) load(offsets []int64) error {
	content, err := disk.ReadFile(m.disk, m.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	m.texts, m.size = decodeMetadata(content, offsets), int64(len(content))
	return err
}

// rewrite durably makes the file hold just the texts of these offsets, and then any further entries.
func (m *commitMetadata) rewrite(offsets []int64, further ...byte) error {
	var content []byte
	for _, partition := range slices.Sorted(maps.Keys(m.texts)) {
		content = appendEntry(content, partition, offsets[partition], m.texts[partition])
	}
	content = append(content, further...)
	var err error
	m.limit = 0
	if len(content) == 0 {
		err = disk.RemoveIfPresent(m.disk, m.path)
	} else {
		m.size = int64(len(content)) // after a failure too, the file may be there
		err = disk.WriteAtomic(m.disk, m.path, content)
	}
	if err == nil {
		m.size, m.limit, m.unsynced = int64(len(content)), 2*int64(len(content))+metadataSlack, false
	}
	return err
}

// add logs a commit that is about to change the stored offsets.
func (m *commitMetadata) add(stored []int64, changes map[int]int64, texts map[int]string) error {
	if m.size == 0 && len(texts) == 0 {
		return nil
	}
	var entries []byte
	for partition, offset := range changes {
		entries = appendEntry(entries, partition, offset, texts[partition])
	}
	if m.size == 0 || m.size >= m.limit {
		return m.rewrite(stored, entries...)
	}
	err := m.withFile(func(file disk.File) error {
		_, err := file.WriteAt(entries, m.size)
		return err
	})
	m.size, m.unsynced = m.size+int64(len(entries)), true
	return err
}

// apply follows add, once the offsets have changed.
func (m *commitMetadata) apply(changes map[int]int64, texts map[int]string) {
	for partition := range changes {
		delete(m.texts, partition)
	}
	if m.texts == nil {
		m.texts = map[int]string{}
	}
	maps.Copy(m.texts, texts)
}

// withFile sets limit to 0 after a failure. The file may then have a hole, so the next commit must rewrite it.
func (m *commitMetadata) withFile(use func(disk.File) error) error {
	file, err := m.disk.Open(m.path, disk.ReadWrite)
	if err == nil {
		err = errors.Join(use(file), file.Close())
	}
	if err != nil {
		m.limit = 0
	}
	return err
}

func (m *commitMetadata) sync(offsets []int64) error {
	switch {
	case !m.unsynced:
		return nil
	case m.limit == 0:
		return m.rewrite(offsets)
	}
	err := m.withFile(disk.File.Sync)
	m.unsynced = err != nil
	return err
}
