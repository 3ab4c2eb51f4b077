package archive

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"topicfs/internal/base/fault"
)

// This file is how a Writer comes to own its archive, and learns that it no longer does.

// connect checks that the archive is still the folder's, or makes it if the folder is new to it. It needs the turn.
func (w *Writer) connect(ctx context.Context) error {
	w.connections.Add(1)
	err := w.load(ctx)
	if errors.Is(err, errNoMarker) && len(w.link.Writers) == 0 {
		if err = w.begin(ctx); err == nil {
			err = w.load(ctx)
		}
	}
	if err != nil {
		return err
	}
	if err := w.checkOwner(); err != nil {
		return err
	}
	for id, archived := range w.catalog.Image.Logs {
		if log := w.folder.Log(id); log != nil && log.End() < archived.End() {
			return w.fenceAsOlder(fmt.Sprintf("%s ends at offset %d here, and at %d there", id.Folder(), log.End(), archived.End()))
		}
	}
	w.lastID.Store(max(w.lastID.Load(), w.catalog.LastID))
	if w.catalog.Point == 0 {
		return w.claim(ctx, fewTries())
	}
	return nil
}

// begin makes a new archive.
func (w *Writer) begin(ctx context.Context) error {
	for object, err := range w.store.List(ctx, "") {
		if err != nil || object.Key == MarkerName {
			return err
		}
		return fault.Invalid.Errorf("%s is no archive, and holds %q", w.location, object.Key).Remedy("give a new or empty prefix or folder")
	}
	if err := w.folder.Remember(w.link); err != nil {
		return err
	}
	if err := w.createMarker(ctx); err != nil && !errors.Is(err, fault.Exists) {
		return err
	}
	err := w.checkConditions(ctx)
	if errors.Is(err, errNoConditions) {
		w.isMarked = false
		return errors.Join(err, w.store.Delete(ctx, MarkerName))
	}
	return err
}

func (w *Writer) checkOwner() error {
	switch c := w.catalog; {
	case c.Point > 0 && !slices.Contains(w.link.Writers, c.Writer):
		return w.fence(fmt.Sprintf("%s has taken over the archive %s", c.Writer, w.location))
	case c.FilesPoint > w.link.FilesPoint:
		return w.fenceAsOlder("topics were made, changed or deleted since")
	}
	return w.Fenced()
}

// WriterName names a folder at a path on a host. scope must differ for each copy of it that may run at the same time.
func WriterName(host, path, scope string) string {
	sum := sha256.Sum256([]byte(scope))
	return fmt.Sprintf("%s:%s (%x)", host, path, sum[:8])
}

// isElsewhere reports whether the last writer was on another host, or at another path. The folder may then be a
// copy that someone only looks at, and its upkeep must not take the archive from the original. Only a write does that.
func (w *Writer) isElsewhere() (elsewhere bool) {
	placeOf := func(name string) string { return name[:max(strings.LastIndex(name, " ("), 0)] }
	w.view(func(c *Catalog) { elsewhere = placeOf(c.Writer) != placeOf(w.self) })
	return elsewhere
}

// claim makes this writer the last, so that a copy of the folder which still runs elsewhere is fenced.
func (w *Writer) claim(ctx context.Context, persists func(error) bool) error {
	next := w.link
	next.Writers = []string{w.catalog.Writer, w.self}
	err := w.checkConditions(ctx)
	if err == nil {
		err = w.remember(next)
	}
	if err == nil {
		err = w.createClaim(ctx, w.catalog.Point+1, w.self, persists)
	}
	if err == nil || errors.Is(err, errOvertaken) {
		err = w.load(ctx)
	}
	if err == nil && w.catalog.Writer != w.self {
		return errOvertaken
	}
	return err
}

func (w *Writer) remember(link Link) error {
	err := w.folder.Remember(link)
	if err == nil {
		w.link = link
	}
	return err
}

func (w *Writer) fenceAsOlder(evidence string) error {
	return w.fence(fmt.Sprintf("the archive %s has what this folder lacks: %s", w.location, evidence))
}

// fence stops the folder's writes for good. It needs the turn.
func (w *Writer) fence(reason string) error {
	if w.fenced.CompareAndSwap(nil, new(errFenced(reason))) {
		w.report(w.Fenced())
		next := w.link
		next.Fenced = reason
		if err := w.remember(next); err != nil {
			w.report(err) // the next start asks the store
		}
		w.progress.note(func() {})
	}
	return w.Fenced()
}

func errFenced(reason string) error {
	return fault.ReadOnly.Errorf("this folder takes no more writes, since %s", reason).
		Remedy("it can still be read; to write again, run topicfs restore into a new folder")
}

// Fenced returns why the folder must take no writes, or nil.
func (w *Writer) Fenced() error {
	if err := w.fenced.Load(); err != nil {
		return *err
	}
	return nil
}

// commit lets build fill in the next point, and stores that unless build reports false. It keeps trying until the store answers.
func (w *Writer) commit(ctx context.Context, data []byte, build func(*Catalog, *Point) bool) error {
	began, isEarly := time.Now(), fewTries()
	persists := func(err error) bool {
		if !isEarly(err) || time.Since(began) > time.Second {
			w.noteTrouble(err)
			send(w.wake) // since only a round says that the trouble is over
		}
		return !errors.Is(err, fault.NoSpace) // only a checkpoint can make room, and it needs the turn
	}
	return w.inTurn(ctx, func() (err error) {
		p := w.nextPoint(w.self)
		if err := w.checkOwner(); err != nil || !build(w.catalog, p) {
			return err
		}
		if w.catalog.Writer != w.self {
			err = w.claim(ctx, persists)
			p.Number = w.catalog.Point + 1
		}
		if err == nil && p.Image != nil && len(p.Image.Files) > 0 {
			next := w.link
			next.FilesPoint = p.Number
			err = w.remember(next)
		}
		if err == nil {
			err = w.put(ctx, p, data, persists)
		}
		if errors.Is(err, errOvertaken) {
			// That is another writer's claim, or a point that was on its way when our last process died.
			if err := w.connect(ctx); err != nil {
				return err
			}
		}
		return err
	})
}
