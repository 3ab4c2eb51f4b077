package disk

import (
	"bytes"
	"fmt"
	"hash/crc32"

	"topicfs/internal/base/fault"
)

// A mirrored file holds its payload twice, each copy followed by a line with its
// CRC-32C. It is for small files that cannot be derived again: damage to either
// half loses nothing.
const (
	checksumLine      = "\ncrc32c %08x\n"
	checksumLineBytes = len("\ncrc32c 01234567\n")
)

func withChecksum(payload []byte) []byte {
	sum := crc32.Checksum(payload, crc32.MakeTable(crc32.Castagnoli))
	return fmt.Appendf(bytes.Clone(payload), checksumLine, sum)
}

// WriteMirrored replaces a mirrored file, as WriteAtomic does.
func WriteMirrored(fsys FS, path string, payload []byte) error {
	return WriteAtomic(fsys, path, bytes.Repeat(withChecksum(payload), 2))
}

// ReadMirrored returns the payload of a mirrored file from either valid copy.
func ReadMirrored(fsys FS, path string) ([]byte, error) {
	payload, _, err := readCopies(fsys, path)
	return payload, err
}

// MirroredVersion tells one content of a mirrored file from another, by its size and its checksum.
type MirroredVersion struct {
	size     int64
	lastLine [checksumLineBytes]byte
}

// VersionOf returns the version of a file with this payload.
func VersionOf(payload []byte) MirroredVersion {
	half := withChecksum(payload)
	return MirroredVersion{2 * int64(len(half)), [checksumLineBytes]byte(half[len(payload):])}
}

// IsAt reports whether a file has this version. It reads only the last line, and is false after any error.
func (v MirroredVersion) IsAt(fsys FS, path string) bool {
	file, err := fsys.Open(path, ReadOnly)
	if err != nil {
		return false
	}
	defer file.Close()
	var found MirroredVersion
	if found.size, err = file.Size(); err == nil && found.size == v.size {
		_, err = file.ReadAt(found.lastLine[:], found.size-int64(checksumLineBytes))
	}
	return err == nil && found == v
}

// CheckMirrored fails unless both copies are valid. With repair it first replaces
// a bad copy with the good one, and reports whether it did.
func CheckMirrored(fsys FS, path string, repair bool) (repaired bool, err error) {
	payload, bothValid, err := readCopies(fsys, path)
	if err != nil || bothValid {
		return false, err
	}
	if !repair {
		return false, fault.Damaged.Errorf("%s: one of its two copies fails its checksum", path)
	}
	err = WriteMirrored(fsys, path, payload)
	return err == nil, err
}

func readCopies(fsys FS, path string) (payload []byte, bothValid bool, err error) {
	content, err := ReadFile(fsys, path)
	if err != nil {
		return nil, false, err
	}
	first, second := content[:len(content)/2], content[len(content)/2:]
	for _, half := range [][]byte{first, second} {
		payload = half[:max(len(half)-checksumLineBytes, 0)]
		if bytes.Equal(half, withChecksum(payload)) {
			return payload, bytes.Equal(first, second), nil
		}
	}
	return nil, false, fault.Damaged.Errorf("%s: both copies fail their checksums", path).
		Remedy("unmount and run topicfs check --repair")
}
