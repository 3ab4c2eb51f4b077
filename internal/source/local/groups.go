package local

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

const (
	groupSuffix = ".group"
	// maxGroups bounds what commits under ever new names can make one topic hold.
	maxGroups = 100_000
)

// groups is a topic's consumer groups. They lie in its first partition's folder,
// and so are deleted with it.
type groups struct {
	topic *topic
	dir   string

	mu     sync.Mutex
	byName map[string]*group // nil until listed
	lost   error             // why they cannot be listed, if the cause is permanent
	listed disk.Listed       // of a follower
}

// locked runs use on the listed groups.
func (gs *groups) locked(use func() error) error {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if err := gs.topic.alive(); err != nil {
		return err
	}
	if gs.lost != nil {
		return gs.lost
	}
	if listed, stale := gs.needsListing(); stale {
		if err := gs.list(); err != nil {
			gs.topic.store.groupIndex.add(gs.topic, anyGroup)
			if isPermanent(err) {
				gs.lost = fault.Damaged.Errorf("the groups of %s cannot be read: %v", gs.topic.name, err).
					Remedy("unmount and put the folder back")
			}
			return cmp.Or(gs.lost, err)
		}
		gs.listed = listed
	}
	return gs.topic.store.explainFull(use())
}

// needsListing is true at first, and in a follower whenever the writer may have changed the folder.
func (gs *groups) needsListing() (next disk.Listed, stale bool) {
	if !gs.topic.store.readOnly {
		return next, gs.byName == nil
	}
	folder, err := gs.topic.store.disk.Stat(gs.dir)
	if err != nil {
		return next, true
	}
	return gs.listed.Next(folder.ModTime()), !gs.listed.Covers(folder.ModTime())
}

func (gs *groups) list() error {
	store := gs.topic.store
	entries, err := store.disk.ReadDir(gs.dir)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = store.disk.Stat(filepath.Dir(gs.dir))
	}
	if err != nil {
		return err
	}
	found := map[string]*group{}
	for _, entry := range entries {
		if stem, isGroup := strings.CutSuffix(entry.Name(), groupSuffix); isGroup {
			name, err := gs.nameOf(stem)
			if err != nil {
				return err
			}
			found[name] = gs.newGroup(stem)
		}
	}
	if len(found) > 0 && !store.readOnly {
		// A killed process may have left names that are visible but not yet durable.
		if err := store.disk.SyncDir(gs.dir); err != nil {
			return err
		}
	}
	gs.replaceAll(found)
	return nil
}

// replaceAll adds to the index before it removes, so that a group which stays is never missing there.
func (gs *groups) replaceAll(byName map[string]*group) {
	index := &gs.topic.store.groupIndex
	for name := range byName {
		index.add(gs.topic, name)
	}
	for name := range gs.byName {
		if byName[name] == nil {
			index.remove(gs.topic, name)
		}
	}
	index.remove(gs.topic, anyGroup)
	gs.byName = byName
}

func (gs *groups) newGroup(stem string) *group {
	return &group{
		topic: gs.topic, path: filepath.Join(gs.dir, stem+groupSuffix),
		metadata: commitMetadata{disk: gs.topic.store.disk, path: filepath.Join(gs.dir, stem+metadataSuffix)},
	}
}

func (gs *groups) withGroup(name string, use func(*group) error) error {
	if err := gs.topic.store.refresh(); err != nil {
		return err
	}
	return gs.locked(func() error {
		g := gs.byName[name]
		if g == nil {
			return gs.unknown(name)
		}
		if gs.topic.store.readOnly { // the writer commits in place, which only reading the files again can show
			g.offsets, g.lost, g.metadata.texts = nil, nil, nil
		}
		if err := g.load(); err != nil {
			return err
		}
		gs.hideUnfinished(name, g.offsets)
		return use(g)
	})
}

func (gs *groups) unknown(name string) error {
	return fault.NotFound.Errorf("%s has no group %q", gs.topic.name, name)
}

func (gs *groups) GroupNames(context.Context) (names []string, err error) {
	err = gs.locked(func() error {
		names = slices.Sorted(maps.Keys(gs.byName))
		return nil
	})
	return names, err
}

func (gs *groups) hasGroup(name string) (exists bool, err error) {
	err = gs.locked(func() error {
		exists = gs.byName[name] != nil
		return nil
	})
	return exists, err
}

func (gs *groups) CreateGroup(_ context.Context, name string, offsets []int64) error {
	return gs.makeOrRemove(name, func() error {
		if gs.byName[name] != nil {
			return fault.Exists.Errorf("%s has a group %q already", gs.topic.name, name)
		}
		return gs.create(name, offsets, nil)
	})
}

// create writes the offsets last, since a group exists exactly while their file does.
func (gs *groups) create(name string, offsets []int64, metadata map[int]string) error {
	if len(gs.byName) >= maxGroups {
		return fault.OverLimit.Errorf("%s has %d groups, and takes no more", gs.topic.name, maxGroups).
			Remedy("remove those that are no longer used")
	}
	stem := groupStem(name)
	fsys, g := gs.topic.store.disk, gs.newGroup(stem)
	if err := disk.EnsureDir(fsys, gs.dir); err != nil {
		return err
	}
	if err := fsys.SyncDir(filepath.Dir(gs.dir)); err != nil {
		return err
	}
	if strings.HasPrefix(stem, hashedPrefix) {
		if err := disk.WriteMirrored(fsys, filepath.Join(gs.dir, stem+nameSuffix), []byte(name)); err != nil {
			return err
		}
	}
	g.metadata.texts = metadata
	if err := g.metadata.rewrite(offsets); err != nil {
		return err
	}
	if err := g.replace(padOffsets(offsets, 1)); err != nil {
		return errors.Join(err, disk.RemoveIfPresent(fsys, g.path))
	}
	gs.byName[name] = g
	gs.topic.store.groupIndex.add(gs.topic, name)
	return nil
}

func (gs *groups) DeleteGroup(_ context.Context, name string) error {
	return gs.makeOrRemove(name, func() error { return gs.remove(name) })
}

func (gs *groups) remove(name string) error {
	fsys, g := gs.topic.store.disk, gs.byName[name]
	if g == nil {
		return gs.unknown(name)
	}
	if err := disk.RemoveIfPresent(fsys, g.path); err != nil {
		return err
	}
	g.closeFile()
	delete(gs.byName, name)
	gs.topic.store.groupIndex.remove(gs.topic, name)
	if err := fsys.SyncDir(gs.dir); err != nil {
		return err
	}
	// Whatever is left of these does no harm, since create replaces them.
	_ = disk.RemoveIfPresent(fsys, g.metadata.path)
	_ = disk.RemoveIfPresent(fsys, strings.TrimSuffix(g.path, groupSuffix)+nameSuffix)
	return nil
}

func (gs *groups) GroupOffsets(_ context.Context, name string) (offsets []int64, err error) {
	err = gs.withGroup(name, func(g *group) error {
		offsets = extendOffsets(g.offsets, gs.topic.Info().Partitions)
		return nil
	})
	return offsets, err
}

func (gs *groups) GroupOffset(_ context.Context, name string, partition int) (int64, error) {
	offset := int64(source.NoCommit)
	err := gs.withGroup(name, func(g *group) error {
		if partition < len(g.offsets) {
			offset = g.offsets[partition]
		}
		return nil
	})
	return offset, err
}

func (gs *groups) GroupCommits(_ context.Context, name string) (commits []source.Commit, err error) {
	err = gs.withGroup(name, func(g *group) error {
		for number, offset := range g.offsets[:min(len(g.offsets), gs.topic.Info().Partitions)] {
			if offset != source.NoCommit {
				commits = append(commits, withText(source.Commit{
					Group: name, Topic: gs.topic.name, Partition: number, Offset: offset,
				}, g.metadata.texts[number]))
			}
		}
		return nil
	})
	return commits, err
}

func (gs *groups) SetGroupOffsets(_ context.Context, name string, offsets map[int]int64) error {
	return gs.withGroup(name, func(g *group) error { return gs.commit(g, offsets, nil) })
}

func (gs *groups) StoreCommits(_ context.Context, name string, commits []source.Commit) error {
	changes, metadata := map[int]int64{}, map[int]string{}
	for _, c := range commits {
		changes[c.Partition], metadata[c.Partition] = c.Offset, textOf(c)
	}
	maps.DeleteFunc(metadata, func(_ int, text string) bool { return text == "" })
	return gs.makeOrRemove(name, func() error {
		var stored []int64
		g := gs.byName[name]
		if g != nil {
			if err := g.load(); err != nil {
				return err
			}
			stored = g.offsets
		}
		after := extendOffsets(stored, gs.topic.Info().Partitions)
		for partition, offset := range changes {
			after[partition] = offset
		}
		switch anyLeft := slices.ContainsFunc(after, func(offset int64) bool { return offset != source.NoCommit }); {
		case g != nil && anyLeft:
			return gs.commit(g, changes, metadata)
		case g != nil:
			return gs.remove(name)
		case anyLeft:
			return gs.create(name, after, metadata)
		}
		return nil
	})
}

func (gs *groups) commit(g *group, offsets map[int]int64, metadata map[int]string) error {
	defer gs.topic.noteUnflushed()
	if g.unsynced == 0 {
		defer gs.topic.store.jobs.checkpoint.within(checkpointInterval)
	}
	if err := g.set(offsets, metadata); err != nil {
		return err
	}
	if now := gs.topic.Info().Settings; g.unsynced >= now.FlushMessages || now.FlushMs == 0 {
		return g.sync()
	}
	return nil
}

func (gs *groups) SyncGroup(_ context.Context, name string) error {
	return gs.withGroup(name, (*group).sync)
}

// lowerTo durably brings back every commit that lies past a partition's end, which
// power loss can leave. It must succeed before the partition takes writes, or the
// group would skip them. A group that can never be read again does not keep it from that.
func (gs *groups) lowerTo(p *part, end int64) error {
	err := gs.locked(func() error {
		for name, g := range gs.byName {
			if err := g.load(); err != nil && g.lost == nil {
				return err
			}
			if p.number < len(g.offsets) && g.offsets[p.number] > end {
				was := g.offsets[p.number]
				if err := g.set(map[int]int64{p.number: end}, nil); err != nil {
					return err
				}
				p.report(fault.Stale.Errorf("the group %s stood at %d, past the log's end, and was lowered to %d: "+
					"records that it had read were lost before they were synced, or a client had committed ahead", name, was, end).
					Remedy("sync records before they are consumed, or set flush.messages=1"))
			}
			if err := g.sync(); err != nil {
				return err
			}
		}
		return nil
	})
	if errors.Is(err, fault.Damaged) {
		return nil
	}
	return err
}

// flush makes every commit durable and closes the files.
func (gs *groups) flush() (err error) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for _, g := range gs.byName {
		err = errors.Join(err, g.sync())
		g.closeFile()
	}
	return err
}

// discard forgets the groups of a deleted topic.
func (gs *groups) discard() {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for _, g := range gs.byName {
		g.closeFile()
	}
	gs.replaceAll(nil)
}
