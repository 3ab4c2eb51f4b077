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
	content, err := ReadFile(fsys, path)
	if err != nil {
		return nil, err
	}
	return validCopy(content, path)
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
	content, err := ReadFile(fsys, path)
	if err != nil {
		return false, err
	}
	payload, err := validCopy(content, path)
	if err != nil || bytes.Equal(content, bytes.Repeat(withChecksum(payload), 2)) {
		return false, err
	}
	if !repair {
		return false, fault.Damaged.Errorf("%s: one of its two copies fails its checksum", path)
	}
	err = WriteMirrored(fsys, path, payload)
	return err == nil, err
}

func validCopy(content []byte, path string) ([]byte, error) {
	middle := len(content) / 2
	for _, half := range [][]byte{content[:middle], content[middle:]} {
		if len(half) < checksumLineBytes {
			continue
		}
		if payload := half[:len(half)-checksumLineBytes]; bytes.Equal(half, withChecksum(payload)) {
			return payload, nil
		}
	}
	return nil, fault.Damaged.Errorf("%s: both copies fail their checksums", path).
		Remedy("unmount and run topicfs check --repair")
}
