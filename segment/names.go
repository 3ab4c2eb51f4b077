package segment

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	logExt       = ".log"
	indexExt     = ".index"
	timeIndexExt = ".timeindex"
	txnIndexExt  = ".txnindex"

	// Kafka removes files with either ending when it starts.
	stagedEnding  = ".cleaned"
	retiredEnding = ".deleted"

	asideExt   = ".torn"
	baseDigits = 20
)

// kafkaExts is the files that a segment may have. The first is made only when it is needed,
// and the log is the last to be renamed or removed.
var kafkaExts = [...]string{txnIndexExt, indexExt, timeIndexExt, logExt}

// Name is what a file's name in a partition's folder says.
type Name struct {
	Base int64
	// Log says that it holds batches, and Index that it is one of the two indexes that each segment has.
	Log, Index bool
	// Staged files are a rewrite's output, and Retired ones wait to be unlinked.
	Staged, Retired bool
	Generation      uint32
}

// ParseName reads the name of a .log, .index, .timeindex or .txnindex file.
func ParseName(file string) (Name, bool) {
	if len(file) <= baseDigits {
		return Name{}, false
	}
	base, err := strconv.ParseUint(file[:baseDigits], 10, 63)
	if err != nil {
		return Name{}, false
	}
	name := Name{Base: int64(base)}
	rest := file[baseDigits:]
	rest, name.Retired = strings.CutSuffix(rest, retiredEnding)
	rest, name.Staged = strings.CutSuffix(rest, stagedEnding)
	if name.Retired || name.Staged {
		last := filepath.Ext(rest)
		if generation, err := strconv.ParseUint(strings.TrimPrefix(last, "."), 10, 32); err == nil {
			name.Generation, rest = uint32(generation), strings.TrimSuffix(rest, last)
		}
	}
	name.Log, name.Index = rest == logExt, rest == indexExt || rest == timeIndexExt
	return name, name.Log || name.Index || rest == txnIndexExt
}

// Identity tells a segment from all others that its folder has held.
type Identity struct {
	Base       int64
	Generation uint32
}

// Identity returns the segment's identity.
func (s *Segment) Identity() Identity { return Identity{s.base, s.generation} }

// IsTornName reports whether a file in the extras folder holds bytes that were set aside.
func IsTornName(file string) bool { return strings.HasSuffix(file, asideExt) }

// ParseExtraName says which segment an index in the extras folder belongs to.
func ParseExtraName(file string) (Identity, bool) {
	parts := strings.Split(file, ".")
	if len(parts) != 3 || len(parts[0]) != baseDigits || IsTornName(file) {
		return Identity{}, false
	}
	base, baseErr := strconv.ParseInt(parts[0], 10, 64)
	generation, generationErr := strconv.ParseUint(parts[1], 10, 32)
	return Identity{base, uint32(generation)}, baseErr == nil && generationErr == nil
}

// suffixFor keeps the files of segments that had the same base apart.
func (s *Segment) suffixFor(ending string) string {
	if s.generation == 0 {
		return ending
	}
	return fmt.Sprintf(".%d%s", s.generation, ending)
}

func (s *Segment) pathWith(ext, suffix string) string {
	return filepath.Join(s.folder.Path, fmt.Sprintf("%020d%s%s", s.base, ext, suffix))
}

// path needs mu or flushMu.
func (s *Segment) path(ext string) string { return s.pathWith(ext, s.suffix) }

// Path is where the .log file lies now.
func (s *Segment) Path() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.path(logExt)
}

func (s *Segment) positionsPath(measure string) string {
	return filepath.Join(s.folder.ExtrasPath, fmt.Sprintf("%020d.%d.%s", s.base, s.generation, measure))
}
