package archive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"topicfs/internal/base/fault"
)

// MarkerName is the object that makes a prefix or a folder an archive.
const MarkerName = "topicfs-archive.json"

const formatVersion = 1

// marker is that object's content.
type marker struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	CRC    uint32 `json:"crc32c"`
}

func newMarker(format int, id string) marker {
	return marker{format, id, crc32.Checksum(fmt.Appendf(nil, "%d %s", format, id), castagnoli)}
}

var (
	errNoMarker = errors.New("there is no archive")
	// errNoConditions says that a store makes an object although there is one.
	errNoConditions = errors.New("ignores If-None-Match, so it could not keep a second writer from damaging the archive")
)

// checkMarker fails unless the archive is of a known format, and the catalog's if that has an id. It needs the turn.
func (a *Archive) checkMarker(ctx context.Context) error {
	found, err := a.readMarker(ctx)
	if a.lacksMarker = errors.Is(err, fault.NotFound); a.lacksMarker {
		found, err = a.deriveMarker(ctx)
	}
	switch {
	case err != nil:
		return err
	case found.Format > formatVersion:
		return fault.Invalid.Errorf("the archive %s has format %d, which is newer than this topicfs's %d", a.location, found.Format, formatVersion).
			Remedy("use a newer topicfs")
	case a.catalog.ArchiveID != "" && a.catalog.ArchiveID != found.ID:
		return fault.Exists.Errorf("%s is the archive of another data folder", a.location).
			Remedy("give a new prefix or folder; to go on with that archive's topics, use topicfs restore")
	}
	a.isMarked = true
	a.change(func() { a.catalog.ArchiveID = found.ID })
	return nil
}

func (a *Archive) readMarker(ctx context.Context) (found marker, err error) {
	for range readTries {
		var content []byte
		if content, err = a.get(ctx, MarkerName, 0, firstReadBytes); err != nil && !errors.Is(err, errCutOff) {
			break
		} else if err != nil {
			continue
		}
		if json.Unmarshal(content, &found) == nil && found == newMarker(found.Format, found.ID) {
			break
		}
		err = a.errDamaged(MarkerName, errChecksum)
	}
	return found, err
}

// deriveMarker takes the id from the newest snapshot. The marker is an archive's oldest object, and so the first that a lifecycle rule deletes.
func (a *Archive) deriveMarker(ctx context.Context) (marker, error) {
	newest, err := a.newestSnapshot(ctx)
	if err == nil && newest == 0 {
		err = fault.NotFound.Errorf("%w at %s", errNoMarker, a.location).Remedy("check the address or, for a folder, that its disk is mounted")
	}
	if err != nil {
		return marker{}, err
	}
	catalog, _, err := fetch[Catalog](ctx, a, snapshotKey(newest))
	if err != nil {
		return marker{}, err
	}
	a.needsCheckpoint.Store(true)
	return newMarker(formatVersion, catalog.ArchiveID), nil
}

// createMarker needs the turn.
func (a *Archive) createMarker(ctx context.Context) error {
	content, _ := json.Marshal(newMarker(formatVersion, a.catalog.ArchiveID)) // such a struct always encodes
	return a.store.Create(ctx, MarkerName, bodyOf(content, []byte("\n")))
}

// checkConditions makes the marker again, which the store must refuse. It first reads that
// again, or it could make one where a folder's disk has been unmounted. It needs the turn.
func (a *Archive) checkConditions(ctx context.Context) error {
	if err := a.checkMarker(ctx); err != nil {
		return err
	}
	err := a.createMarker(ctx)
	if err == nil && a.lacksMarker {
		err = a.createMarker(ctx)
	}
	if err == nil {
		return fault.Invalid.Errorf("the store of %s %w", a.location, errNoConditions).Remedy("use a server that has conditional writes")
	} else if errors.Is(err, fault.Exists) {
		return nil
	}
	return err
}
