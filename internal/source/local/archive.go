package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/archive"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/mountdir"
	"topicfs/internal/base/watermark"
	"topicfs/partition"
	"topicfs/segment"
)

const (
	// linkName is a mirrored file, which says where the folder's archive is.
	linkName = "topicfs.archive"
	// catalogName is a copy of the archive's catalog, which only spares a start some requests.
	catalogName = "topicfs.catalog"
)

// archiving is a store's archive. Its methods do nothing for a store without one.
type archiving struct {
	store *Store
	opts  archive.Options
	// writer is nil unless the store writes to an archive. It is set before anything else uses the store.
	writer     *archive.Writer
	started    bool
	handedOver atomic.Bool
	erasures   erasures

	mu     sync.Mutex
	linked *archive.Linked
}

// readLink reports whether the folder has an archive. A link without writers is left from a try that has failed, and is only for the next.
func readLink(fsys disk.FS, dir string) (link archive.Link, hasArchive bool, err error) {
	switch err = readJSON(fsys, filepath.Join(dir, linkName), &link); {
	case errors.Is(err, fs.ErrNotExist):
		return link, false, nil
	case errors.Is(err, fault.Damaged):
		return link, false, fault.Damaged.Errorf("the folder's archive is not known: %v", err).Remedy("run topicfs restore into a new folder")
	}
	return link, len(link.Writers) > 0, err
}

func openLinked(fsys disk.FS, dir string, link archive.Link, opts archive.Options) *archive.Linked {
	saved, _ := disk.ReadFile(fsys, filepath.Join(dir, catalogName)) // without it, the store is asked
	return archive.OpenLinked(link, saved, opts)
}

// writerName tells a folder from every copy of it. A disk's image has the same inode, so the name also changes with each boot.
func writerName(fsys disk.FS, dir string) string {
	host, _ := os.Hostname() // the scope alone will do
	return archive.WriterName(host, dir, watermark.Scope(fsys, dir))
}

// open comes before any log is opened for writing. location is empty unless the user has named the archive.
func (a *archiving) open(ctx context.Context, location string) error {
	s := a.store
	link, hasArchive, err := readLink(s.disk, s.dir)
	switch {
	case err != nil:
		return err
	case !hasArchive && location == "":
		return a.checkSyncable(s.settings.ArchiveSync)
	case location != "" && mountdir.Within(location, s.dir):
		return fault.Invalid.Errorf("the archive %s lies in the data folder", location).Remedy("put it on another disk")
	case !hasArchive && location != link.Location:
		link = archive.NewLink(location)
	}
	if err := a.readErasures(); err != nil {
		return err
	}
	was := link.Location
	link.Location = cmp.Or(location, was)
	a.linked = openLinked(s.disk, s.dir, link, a.opts)
	a.writer = archive.NewWriter(a.linked, link, writerName(s.disk, s.dir), a)
	if !hasArchive {
		return a.writer.Connect(ctx)
	} else if link.Location == was {
		return nil
	}
	if err := a.linked.Verify(ctx); err != nil {
		return fault.Invalid.Errorf("the folder's archive is %s, and cannot be found at the new place: %v", was, err).
			Remedy("leave --archive out, or copy the archive there first")
	}
	return a.Remember(link)
}

// start comes once the logs are open.
func (a *archiving) start() {
	if a.writer != nil {
		a.started = true
		a.writer.Start()
	}
}

// finish waits for the archive, while the store is still open.
func (a *archiving) finish() error {
	if !a.started {
		return nil
	} else if a.handedOver.Load() {
		a.writer.Stop()
		return nil
	}
	// A command such as append has done what it was asked for. If it failed now, a script would store its records again.
	isCommand := !a.store.jobs.cleans
	err := a.writer.Finish(!isCommand)
	if errors.Is(err, fault.Timeout) {
		err = fault.Timeout.Errorf("%w", err).Remedy("they go there when the folder is next opened for writing")
		if isCommand {
			a.store.report(a.writer.Location(), err)
			return nil
		}
	} else if err != nil {
		err = fmt.Errorf("the last changes are on the disk, but not in the archive: %w", err)
	}
	return err
}

func (a *archiving) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.writer != nil {
		a.writer.Close()
	} else if a.linked != nil {
		a.linked.Close()
	}
}

func (s *Store) HandOver() { s.archive.handedOver.Store(true) }

// ArchiveStatus implements source.Archived. Only the folder's writer knows it.
func (s *Store) ArchiveStatus() (archive.Status, bool) {
	if s.archive.writer == nil {
		return archive.Status{}, false
	}
	return s.archive.writer.Status(), true
}

// segments is partition.Options.Archived.
func (a *archiving) segments(id archive.LogID) func(segment.Identity) segment.Archived {
	s := a.store
	if a.writer != nil {
		return a.writer.Segments(id)
	} else if !s.readOnly {
		return nil
	}
	// A follower looks only when it misses a file, since its writer may get an archive at any time.
	return func(identity segment.Identity) segment.Archived {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.linked == nil {
			link, found, _ := readLink(s.disk, s.dir) // the file then counts as lost
			if !found {
				return nil
			}
			a.linked = openLinked(s.disk, s.dir, link, a.opts)
		}
		return a.linked.Segments(id)(identity)
	}
}

// archivedTo is partition.Options.ArchivedTo.
func (a *archiving) archivedTo(id archive.LogID) func() int64 {
	if a.writer == nil {
		return nil
	}
	return func() int64 {
		if a.fenced() != nil {
			return 0 // the archive's offsets are now another folder's
		}
		return a.writer.Log(id).Stable()
	}
}

// watch has each append to a log that has just been opened ask for a round.
func (a *archiving) watch(log *partition.Log) {
	if a.writer != nil {
		log.Notify(func() bool { a.writer.Changed(); return false })
		a.writer.Changed()
	}
}

func (a *archiving) changed() {
	if a.writer != nil {
		a.writer.Changed()
	}
}

// fenced returns why the folder takes no more writes, or nil.
func (a *archiving) fenced() error {
	if a.writer == nil {
		return nil
	}
	return a.writer.Fenced()
}

func (a *archiving) checkSyncable(archiveSync bool) error {
	if archiveSync && a.writer == nil {
		return fault.Invalid.Errorf("archive.sync is true, but %s has no archive", a.store.dir).Remedy("mount with --archive, or set it to false")
	}
	return nil
}

// awaitArchive is what archive.sync adds to a sync that began at a time.
func (t *topic) awaitArchive(ctx context.Context, since time.Time) error {
	a := &t.store.archive
	if !t.Info().Settings.ArchiveSync {
		return nil
	}
	if err := a.checkSyncable(true); err != nil {
		return err
	}
	return a.writer.Await(ctx, since)
}

// awaitArchiveOfWrite is for a topic whose settings make each write a sync, which is all that a shell's echo can have.
func (t *topic) awaitArchiveOfWrite() error {
	if s := t.Info().Settings; !s.ArchiveSync || s.FlushMessages > 1 && s.FlushMs > 0 {
		return nil
	}
	return t.awaitArchive(t.store.life, time.Now())
}

// catchUp comes before work that a user has asked for, and that takes records away. It does not wait long,
// nor at all for a store that is known to be away, since that may be when the user must make room.
func (a *archiving) catchUp(ctx context.Context, parts ...*part) error {
	isBehind := func(p *part) bool {
		log := p.log.Load()
		return log != nil && log.Cleanable() < log.Stable()
	}
	if a.writer == nil || !slices.ContainsFunc(parts, isBehind) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return a.writer.AwaitUnlessFailing(ctx)
}
