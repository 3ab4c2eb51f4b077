package tree

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"unicode/utf8"

	"topicfs/internal/base/fault"
)

const (
	// fragmentsName is a file at the data folder's root or, for a cluster, in the cache's folder.
	fragmentsName = "topicfs.unfinished"
	// maxFragmentBytes is how much is kept of one fragment.
	maxFragmentBytes = 4 << 20
	// maxFragmentsFileBytes is the size at which the file replaces the one before it.
	maxFragmentsFileBytes = 32 << 20
)

// fragmentsMu makes measuring, rotating and appending to the file one step.
var fragmentsMu sync.Mutex

// fragment is a line of that file.
type fragment struct {
	Time        string `json:"time"`
	Path        string `json:"path"`
	Cause       string `json:"cause"`
	Size        int    `json:"size"`
	Value       string `json:"value,omitempty"`
	ValueBase64 []byte `json:"value_base64,omitempty"`
}

// Drop sets aside, counts and reports the start of a line or a value that its writer never ended.
func (t *Tree) Drop(user uint32, at Node, unfinished []byte, cause string) {
	what := "line"
	if at.Flags().OneValue {
		what = "value"
	}
	entry := fragment{Time: t.opts.Now().UTC().Format(timeLayout), Path: at.Path(), Cause: cause, Size: len(unfinished)}
	if kept := unfinished[:min(len(unfinished), maxFragmentBytes)]; utf8.Valid(kept) {
		entry.Value = string(kept)
	} else {
		entry.ValueBase64 = kept
	}
	file, err := t.keepFragment(entry)
	remedy := "the bytes are in " + file
	if err != nil {
		remedy = fmt.Sprintf("write it again; the bytes could not be kept aside: %v", err)
	}
	at.Topic().Metrics().Dropped(at.Topic().Info().Name)
	t.ReportTo(user, at.Path(), fault.Invalid.Errorf("an unfinished %s of %d bytes was not stored: %s", what, len(unfinished), cause).Remedy("%s", remedy))
}

func (t *Tree) keepFragment(entry fragment) (path string, err error) {
	folder, err := t.fragmentsFolder()
	if err != nil {
		return "", err
	}
	line, err := json.Marshal(entry)
	if err != nil {
		return "", err
	}
	path, line = filepath.Join(folder, fragmentsName), append(line, '\n')
	fragmentsMu.Lock()
	defer fragmentsMu.Unlock()
	var size int64
	if info, err := os.Stat(path); err == nil {
		size = info.Size()
	}
	if size+int64(len(line)) > maxFragmentsFileBytes {
		if size, err = 0, os.Rename(path, path+".old"); err != nil {
			return "", err
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return "", err
	}
	if _, err = file.Write(line); err != nil {
		// On a full disk, half a line would spoil the next one.
		err = errors.Join(err, file.Truncate(size))
	}
	return path, errors.Join(err, file.Close())
}

func (t *Tree) fragmentsFolder() (string, error) {
	folder := cmp.Or(t.traits.Folder, t.opts.CacheDir)
	if folder == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		folder = filepath.Join(cache, "topicfs")
	}
	return folder, os.MkdirAll(folder, 0o700)
}
