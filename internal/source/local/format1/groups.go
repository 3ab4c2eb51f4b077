// Package format1 reads what only the first format of a data folder has: a file for each group
// in each topic, and undo logs. It serves the migration, and those who may not change the folder.
package format1

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"math"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// A group's files lie in the extras folder of its topic's first partition.
const (
	groupSuffix    = ".group"
	metadataSuffix = ".meta"
	nameSuffix     = ".name"
	// hashedPrefix starts the stem of a group whose name is too long for a file's. The name is then in a mirrored file.
	hashedPrefix = "%~"
)

// Unreadable is the only offset of a group whose file is damaged.
const Unreadable = math.MinInt64

// Topic says where a topic's groups lie.
type Topic struct {
	Disk       disk.FS
	Name, ID   string
	Partitions int
	Dir        string
	// Report hears of damage.
	Report func(error)
}

// Commits returns the offsets of the wanted groups, as they are once the undo logs are applied. Each group has at least one.
func (t *Topic) Commits(undos []Undo, wanted func(group string) bool) (commits []source.Commit, err error) {
	entries, err := t.list()
	for _, entry := range entries {
		stem, isGroup := strings.CutSuffix(entry.Name(), groupSuffix)
		if !isGroup {
			continue
		}
		name, err := t.nameOf(stem)
		if err == nil && wanted(name) {
			commits, err = t.appendCommits(commits, name, stem, undos)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // a writer may just have removed it
			return nil, err
		}
	}
	return commits, err
}

// list fails if the partition's folder is missing. One that has no extras folder has no groups.
func (t *Topic) list() ([]fs.DirEntry, error) {
	entries, err := t.Disk.ReadDir(t.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = t.Disk.Stat(filepath.Dir(t.Dir))
	}
	return entries, err
}

// nameOf gives a group whose name is lost its stem, so that its offsets can still be read.
func (t *Topic) nameOf(stem string) (string, error) {
	if !strings.HasPrefix(stem, hashedPrefix) {
		if name, err := url.PathUnescape(stem); err == nil {
			return name, nil
		}
		return stem, nil
	}
	name, err := disk.ReadMirrored(t.Disk, filepath.Join(t.Dir, stem+nameSuffix))
	if errors.Is(err, fault.Damaged) || errors.Is(err, fs.ErrNotExist) {
		t.Report(fault.Damaged.Errorf("the name of the group %s is lost: %w", stem, err))
		return stem, nil
	}
	return string(name), err
}

func (t *Topic) appendCommits(commits []source.Commit, name, stem string, undos []Undo) ([]source.Commit, error) {
	path := filepath.Join(t.Dir, stem+groupSuffix)
	content, err := disk.ReadFile(t.Disk, path)
	if err != nil {
		return commits, err
	}
	first := source.Commit{Group: name, Topic: t.Name, Offset: source.NoCommit}
	offsets, whole := decodeOffsets(content)
	if !whole {
		t.Report(fault.Damaged.Errorf("%s: both copies of some offsets are damaged", path).Remedy("rmdir the group and make it again"))
		first.Offset = Unreadable
		return append(commits, first), nil
	}
	// Older files are padded with 0, which would pass for a commit in a partition that is added later.
	offsets = offsets[:min(len(offsets), t.Partitions)]
	for _, undo := range undos {
		undo.moveBack(t.ID, name, offsets)
	}
	metadata, err := disk.ReadFile(t.Disk, filepath.Join(t.Dir, stem+metadataSuffix))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return commits, err
	}
	texts, before := decodeMetadata(metadata, offsets), len(commits)
	for number, offset := range offsets {
		if offset != source.NoCommit {
			commits = append(commits, withText(source.Commit{Group: name, Topic: t.Name, Partition: number, Offset: offset}, texts[number]))
		}
	}
	if len(commits) == before {
		commits = append(commits, first)
	}
	return commits, nil
}

// hasChecksum reports whether the first four bytes are the CRC-32C of the rest.
func hasChecksum(content []byte) bool {
	return binary.BigEndian.Uint32(content) == crc32.Checksum(content[4:], crc32.MakeTable(crc32.Castagnoli))
}

// A group's file is a run of blocks, each the same sector twice. A sector holds its checksum, the
// block's number and the number of blocks as 16 bits each, and the next offsets of 63 partitions.
const sectorBytes, offsetsAt = 512, 8

func decodeOffsets(content []byte) (offsets []int64, whole bool) {
	for block, blocks := 0, 1; block < blocks; block++ {
		sector := validSector(content, block)
		if sector == nil {
			return nil, false
		}
		blocks = int(binary.BigEndian.Uint16(sector[6:]))
		for at := offsetsAt; at < sectorBytes; at += 8 {
			offsets = append(offsets, int64(binary.BigEndian.Uint64(sector[at:])))
		}
	}
	return offsets, true
}

func validSector(content []byte, block int) []byte {
	for at := 2 * block * sectorBytes; at < 2*(block+1)*sectorBytes && at+sectorBytes <= len(content); at += sectorBytes {
		if sector := content[at : at+sectorBytes]; hasChecksum(sector) && int(binary.BigEndian.Uint16(sector[4:])) == block {
			return sector
		}
	}
	return nil
}

// decodeMetadata reads a log of what clients have stored with their commits. An entry holds its checksum, the partition (32 bits),
// the offset (64), the text's length (16) and the text. The last that names a partition's stored offset counts, up to a torn one.
func decodeMetadata(content []byte, offsets []int64) map[int]string {
	const headerBytes = 18
	texts := map[int]string{}
	for len(content) >= headerBytes {
		end := headerBytes + int(binary.BigEndian.Uint16(content[16:]))
		if end > len(content) || !hasChecksum(content[:end]) {
			break
		}
		partition, offset := binary.BigEndian.Uint32(content[4:]), int64(binary.BigEndian.Uint64(content[8:]))
		if int64(partition) < int64(len(offsets)) && offsets[partition] == offset {
			texts[int(partition)] = string(content[headerBytes:end])
		}
		content = content[end:]
	}
	return texts
}

// withText takes a text apart. If it starts with the byte FF, as no UTF-8 does, the next four are a leader epoch.
func withText(c source.Commit, text string) source.Commit {
	c.Metadata = text
	if rest, marked := strings.CutPrefix(text, "\xff"); marked && len(rest) >= 4 {
		c.Metadata = rest[4:]
		if epoch := int32(binary.BigEndian.Uint32([]byte(rest[:4]))); epoch >= 0 {
			c.LeaderEpoch = &epoch
		}
	}
	return c
}

// RemoveGroups durably removes the groups' files. It only renames a damaged one, from which some offsets may yet be read.
func (t *Topic) RemoveGroups() error {
	// A group's other files must outlast it, since it may be read again after a crash.
	if err := t.remove(groupSuffix); err != nil {
		return err
	}
	return t.remove(metadataSuffix, nameSuffix)
}

func (t *Topic) remove(suffixes ...string) error {
	entries, err := t.list()
	entries = slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return !slices.Contains(suffixes, filepath.Ext(entry.Name())) })
	for i := 0; i < len(entries) && err == nil; i++ {
		path := filepath.Join(t.Dir, entries[i].Name())
		if stem, isGroup := strings.CutSuffix(path, groupSuffix); isGroup && t.isDamaged(path) {
			err = t.Disk.Rename(path, stem+".bad")
		} else {
			err = t.Disk.Remove(path)
		}
	}
	if err != nil {
		return err
	}
	// Even if nothing was left to remove, a killed process may have left its removals unsynced.
	if err := t.Disk.SyncDir(t.Dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (t *Topic) isDamaged(path string) bool {
	content, err := disk.ReadFile(t.Disk, path)
	_, whole := decodeOffsets(content)
	return err == nil && !whole
}
