// Package fragments keeps the bytes that were written and not stored, such as a refused
// line or one that its writer never ended, in a file that people can read.
package fragments

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"topicfs/internal/base/disk"
)

const (
	fileName  = "topicfs.unfinished"
	oldSuffix = ".old"
	// maxValueBytes is how much is kept of one fragment.
	maxValueBytes = 4 << 20
	// maxFileBytes is the size at which the file replaces the one before it.
	maxFileBytes = 32 << 20
)

// File is the file of fragments in a folder, and its older part. It is safe for concurrent use.
type File struct {
	disk disk.FS
	path string

	mu sync.Mutex
	// paths is those that may have fragments, so that removing many keys reads the file only once. It is nil until then.
	paths map[string]bool
}

// fragment is a line of the file.
type fragment struct {
	Time        string   `json:"time"`
	Path        string   `json:"path"`
	Cause       string   `json:"cause"`
	Size        int      `json:"size"`
	Value       utf8Text `json:"value,omitempty"`
	ValueBase64 []byte   `json:"value_base64,omitempty"`
}

// utf8Text is encoded as a string without being copied into one.
type utf8Text []byte

func (t utf8Text) MarshalText() ([]byte, error) { return t, nil }

// appender adds each write to a File as a line, which spares a copy of what a json.Encoder has made.
type appender struct{ *File }

func (a appender) Write(line []byte) (int, error) { return len(line), a.add(line) }

// In returns a folder's file. Neither need exist yet.
func In(fsys disk.FS, folder string) *File {
	return &File{disk: fsys, path: filepath.Join(folder, fileName)}
}

// Keep adds the start of so many bytes that were written to a path of the tree, and returns the name of the file.
func (f *File) Keep(at time.Time, path, cause string, start []byte, size int) (string, error) {
	entry := fragment{Time: at.UTC().Format("2006-01-02T15:04:05.000Z"), Path: path, Cause: cause, Size: size}
	if kept := start[:min(len(start), maxValueBytes)]; utf8.Valid(kept) {
		entry.Value = kept
	} else {
		entry.ValueBase64 = kept
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.paths != nil {
		f.paths[path] = true
	}
	return f.path, json.NewEncoder(appender{f}).Encode(entry)
}

func (f *File) add(line []byte) error {
	mode, size := disk.Create, int64(0)
	switch info, err := f.disk.Stat(f.path); {
	case errors.Is(err, fs.ErrNotExist):
		if err := disk.EnsureDirs(f.disk, filepath.Dir(f.path)); err != nil {
			return err
		}
	case err != nil:
		return err
	case info.Size()+int64(len(line)) > maxFileBytes:
		if err := f.disk.Rename(f.path, f.path+oldSuffix); err != nil {
			return err
		}
		f.paths = nil // or it would grow without end
	default:
		mode, size = disk.ReadWrite, info.Size()
	}
	file, err := f.disk.Open(f.path, mode)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(line, size); err != nil {
		// On a full disk, half a line would spoil the next one.
		err = errors.Join(err, file.Truncate(size))
	}
	return errors.Join(err, file.Close())
}

// ForgetTopic durably removes the fragments of all paths in a topic.
func (f *File) ForgetTopic(name string) error {
	inTopic := func(path string) bool { return strings.HasPrefix(path, name+"/") }
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.paths != nil && !slices.ContainsFunc(slices.Collect(maps.Keys(f.paths)), inTopic) {
		return nil
	}
	return f.forget(inTopic)
}

// Forget durably removes the fragments of one path.
func (f *File) Forget(path string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.paths != nil && !f.paths[path] {
		return nil
	}
	return f.forget(func(other string) bool { return other == path })
}

func (f *File) forget(chosen func(path string) bool) error {
	left := map[string]bool{}
	for _, name := range []string{f.path + oldSuffix, f.path} {
		text, err := disk.ReadFile(f.disk, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		var kept []byte
		for line := range bytes.Lines(text) {
			// A line that cannot be read was torn by a crash, and may be of the chosen ones.
			var entry struct{ Path string }
			if json.Unmarshal(line, &entry) == nil && !chosen(entry.Path) {
				kept, left[entry.Path] = append(kept, line...), true
			}
		}
		if len(kept) < len(text) {
			if err := f.overwrite(name, kept); err != nil {
				return err
			}
		}
	}
	f.paths = left
	return nil
}

// overwrite shortens a file in place, since a topic may be being deleted to free a full disk.
func (f *File) overwrite(name string, text []byte) error {
	file, err := f.disk.Open(name, disk.ReadWrite)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(text, 0); err == nil {
		err = file.Truncate(int64(len(text)))
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}
