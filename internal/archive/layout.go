package archive

import (
	"crypto/rand"
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"
)

// The folders of an archive.
const (
	pointsFolder    = "points/"
	snapshotsFolder = "snapshots/"
	packsFolder     = "packs/"
	segmentsFolder  = "segments/"
)

func pointKey(number int64) string { return fmt.Sprintf("%s%020d", pointsFolder, number) }

// snapshotKey counts down, so that a listing has the newest first.
func snapshotKey(number int64) string {
	return fmt.Sprintf("%s%020d", snapshotsFolder, math.MaxInt64-number)
}

// uniqueName starts with the number of the first point that could refer to the object.
func uniqueName(number int64) string {
	return fmt.Sprintf("%d-%s", number, strings.ToLower(rand.Text()[:12]))
}

func packKey(number int64) string { return packsFolder + uniqueName(number) }

// segmentKey is a name that Kafka's tools take for a segment's.
func segmentKey(name Name, number int64) string {
	return fmt.Sprintf("%s%s/%020d.%s.log", segmentsFolder, name.Log.Folder(), name.Base, uniqueName(number))
}

func blocksKey(segmentKey string) string { return strings.TrimSuffix(segmentKey, ".log") + ".blocks" }

// numberOf returns the number of the point that an object is named after. It reports false for an object that is not ours.
func numberOf(key string) (number int64, ok bool) {
	folder, _, _ := strings.Cut(key, "/")
	digits := path.Base(key)
	switch folder + "/" {
	case pointsFolder, snapshotsFolder:
	case segmentsFolder:
		_, digits, _ = strings.Cut(digits, ".")
		fallthrough
	case packsFolder:
		digits, _, _ = strings.Cut(digits, "-")
	default:
		return 0, false
	}
	unsigned, err := strconv.ParseUint(digits, 10, 63)
	if number = int64(unsigned); folder+"/" == snapshotsFolder {
		number = math.MaxInt64 - number
	}
	return number, err == nil
}
