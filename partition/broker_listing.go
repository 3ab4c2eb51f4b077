package partition

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

const swapSuffix = ".swap"

// brokerListing is the files that count in a broker's partition folder.
type brokerListing struct {
	logs      []brokerLog // by base, a .swap file before the one that it replaces
	indexed   map[int64]bool
	aborts    []string // the paths of the .txnindex files
	snapshots []brokerSnapshot
}

type brokerLog struct {
	base   int64
	suffix string
	file   fs.FileInfo
}

type brokerSnapshot struct {
	offset int64
	path   string
}

// listBrokerFolder lists until it sees the same names twice, because a listing that
// overlaps a rename may miss the file under both its names.
func listBrokerFolder(fsys disk.FS, dir string) (*brokerListing, error) {
	const tries = 20
	var last []fs.DirEntry
	for try := range tries {
		entries, err := fsys.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		if try > 0 && slices.EqualFunc(entries, last, func(a, b fs.DirEntry) bool { return a.Name() == b.Name() }) {
			if listing, err := classifyFiles(fsys, dir, entries); !errors.Is(err, fs.ErrNotExist) {
				return listing, err
			}
		}
		last = entries
	}
	return nil, fault.Busy.Errorf("%s changes faster than it can be listed", dir)
}

func classifyFiles(fsys disk.FS, dir string, entries []fs.DirEntry) (*brokerListing, error) {
	listing := &brokerListing{indexed: map[int64]bool{}}
	// The cleaner's output counts only once none of it is still named .cleaned.
	lowestCleaned := int64(math.MaxInt64)
	for _, entry := range entries {
		digits, ext, _ := strings.Cut(entry.Name(), ".")
		base, err := strconv.ParseInt(digits, 10, 64)
		if err != nil || base < 0 {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		switch ext {
		case "log", "log" + swapSuffix:
			file, err := fsys.Stat(path)
			if err != nil {
				return nil, err
			}
			listing.logs = append(listing.logs, brokerLog{base: base, suffix: ext[len("log"):], file: file})
		case "index", "index" + swapSuffix:
			listing.indexed[base] = true
		case "txnindex", "txnindex" + swapSuffix:
			listing.aborts = append(listing.aborts, path)
		case "snapshot":
			listing.snapshots = append(listing.snapshots, brokerSnapshot{offset: base, path: path})
		default:
			if strings.HasSuffix(ext, ".cleaned") {
				lowestCleaned = min(lowestCleaned, base)
			}
		}
	}
	listing.logs = slices.DeleteFunc(listing.logs, func(log brokerLog) bool {
		return log.suffix == swapSuffix && log.base >= lowestCleaned
	})
	slices.SortFunc(listing.logs, func(a, b brokerLog) int {
		return cmp.Or(cmp.Compare(a.base, b.base), cmp.Compare(b.suffix, a.suffix))
	})
	return listing, nil
}
