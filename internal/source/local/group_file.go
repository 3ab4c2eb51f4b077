package local

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// A group's file is a run of blocks, each the same sector twice. A sector holds,
// big-endian: the CRC-32C of the rest, the block's number and the number of blocks
// as 16 bits each, and the next offsets of 63 partitions, or -1 for none. A disk
// writes a sector whole or not at all, so a block is safely changed in place.
const (
	sectorBytes     = 512
	blockBytes      = 2 * sectorBytes
	offsetsAt       = 8
	offsetsPerBlock = (sectorBytes - offsetsAt) / 8
)

// sumOfRest returns the checksum that belongs in the first four bytes.
func sumOfRest(content []byte) uint32 {
	return crc32.Checksum(content[4:], crc32.MakeTable(crc32.Castagnoli))
}

// padOffsets returns a copy that fills whole blocks and covers at least so many partitions.
func padOffsets(offsets []int64, partitions int) []int64 {
	blocks := (max(len(offsets), partitions) + offsetsPerBlock - 1) / offsetsPerBlock
	return extendOffsets(offsets, blocks*offsetsPerBlock)
}

// extendOffsets returns a copy of exactly this length, with no commit where offsets has none.
func extendOffsets(offsets []int64, length int) []int64 {
	extended := slices.Repeat([]int64{source.NoCommit}, length)
	copy(extended, offsets)
	return extended
}

// appendBlock encodes one block of padded offsets.
func appendBlock(dst []byte, offsets []int64, block int) []byte {
	start := len(dst)
	dst = binary.BigEndian.AppendUint32(dst, 0)
	dst = binary.BigEndian.AppendUint16(dst, uint16(block))
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(offsets)/offsetsPerBlock))
	for _, offset := range offsets[block*offsetsPerBlock:][:offsetsPerBlock] {
		dst = binary.BigEndian.AppendUint64(dst, uint64(offset))
	}
	binary.BigEndian.PutUint32(dst[start:], sumOfRest(dst[start:]))
	return append(dst, dst[start:]...)
}

func encodeGroup(offsets []int64) (content []byte) {
	for block := range len(offsets) / offsetsPerBlock {
		content = appendBlock(content, offsets, block)
	}
	return content
}

// decodeGroup takes each block from its first valid sector. Two valid ones differ
// only after a commit that was not synced, and then either will do.
func decodeGroup(path string, content []byte) (offsets []int64, err error) {
	for block, blocks := 0, 1; block < blocks; block++ {
		sector := validSector(content, block)
		if sector == nil {
			return nil, fault.Damaged.Errorf("%s: position %d: both copies of the offsets from partition %d on are damaged",
				path, block*blockBytes, block*offsetsPerBlock).Remedy("rmdir the group and make it again")
		}
		blocks = int(binary.BigEndian.Uint16(sector[6:]))
		for at := offsetsAt; at < sectorBytes; at += 8 {
			offsets = append(offsets, int64(binary.BigEndian.Uint64(sector[at:])))
		}
	}
	return offsets, nil
}

func validSector(content []byte, block int) []byte {
	for at := block * blockBytes; at < (block+1)*blockBytes && at+sectorBytes <= len(content); at += sectorBytes {
		sector := content[at : at+sectorBytes]
		if binary.BigEndian.Uint32(sector) == sumOfRest(sector) && int(binary.BigEndian.Uint16(sector[4:])) == block {
			return sector
		}
	}
	return nil
}

const (
	// nameSuffix ends the mirrored file that holds a name too long for a file's.
	nameSuffix = ".name"
	// hashedPrefix starts the stem of such a group. No escaped name starts so.
	hashedPrefix = "%~"
)

func hashOf(name string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(name))) }

// groupStem returns what the names of a group's files start with.
func groupStem(name string) string {
	if stem := url.PathEscape(name); len(stem)+len(groupSuffix) <= syscall.NAME_MAX {
		return stem
	}
	return hashedPrefix + hashOf(name)
}

// nameOf undoes groupStem. A group whose name is lost shows under its stem, so that its offsets can still be read.
func (gs *groups) nameOf(stem string) (string, error) {
	if !strings.HasPrefix(stem, hashedPrefix) {
		if name, err := url.PathUnescape(stem); err == nil {
			return name, nil
		}
		return stem, nil
	}
	name, err := disk.ReadMirrored(gs.topic.store.disk, filepath.Join(gs.dir, stem+nameSuffix))
	if isPermanent(err) {
		gs.topic.store.report(gs.topic.name, fmt.Errorf("the name of the group %s is lost: %w", stem, err))
		return stem, nil
	}
	return string(name), err
}
