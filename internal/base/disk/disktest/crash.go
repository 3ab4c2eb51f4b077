package disktest

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"syscall"
)

// Killed returns the filesystem as the process's death would leave it: with all
// its content, and what was unsynced still unsynced, but no locks, descriptors or hook.
func (f *FS) Killed() *FS {
	f.mu.Lock()
	defer f.mu.Unlock()
	copies := nodeCopies{}
	clone := &FS{root: copies.of(f.root), capacity: f.capacity}
	for _, c := range f.unsynced {
		copied := change{}
		for at, n := range c {
			copied[place{copies.of(at.dir), at.name}] = copies.of(n)
		}
		clone.unsynced = append(clone.unsynced, copied)
	}
	clone.recount()
	return clone
}

type nodeCopies map[*node]*node

func (copies nodeCopies) of(n *node) *node {
	if n == nil || copies[n] != nil {
		return copies[n]
	}
	c := &node{data: bytes.Clone(n.data), syncedData: bytes.Clone(n.syncedData), dirty: maps.Clone(n.dirty), room: n.room, modified: n.modified}
	if n.isDir() {
		c = newDir()
	}
	copies[n] = c
	for name, child := range n.entries {
		c.entries[name] = copies.of(child)
	}
	for name, child := range n.syncedEntries {
		c.syncedEntries[name] = copies.of(child)
	}
	return c
}

func (f *FS) recount() {
	f.used = 0
	walk(f.root, "", func(_ string, n *node) {
		n.holders = 1
		f.used += n.room
	})
}

// walk visits n and all below it, in a fixed order. visit may change a folder's entries.
func walk(n *node, name string, visit func(path string, n *node)) {
	visit(name, n)
	for _, child := range slices.Sorted(maps.Keys(n.entries)) {
		walk(n.entries[child], path.Join(name, child), visit)
	}
}

// PowerCut returns the filesystem as a loss of power could leave it. The seed picks
// which unsynced sectors, sizes and names survive; with seed 0, none do. A rename is
// atomic, and the changes to any one name reach the disk in order.
func (f *FS) PowerCut(seed uint64) *FS {
	random := rand.New(rand.NewPCG(seed, 0))
	share := random.Float64()
	survives := func() bool { return seed != 0 && random.Float64() < share }

	clone := f.Killed()
	lost := map[place]bool{}
	for _, c := range clone.unsynced {
		kept := survives() && !c.touches(func(at place) bool { return lost[at] })
		for at, n := range c {
			if lost[at] = !kept; kept {
				setEntry(at.dir.syncedEntries, at.name, n)
			}
		}
	}
	clone.unsynced = nil
	walk(clone.root, "", func(_ string, n *node) {
		if n.isDir() {
			n.entries = maps.Clone(n.syncedEntries)
			return
		}
		if survives() {
			n.syncedData = resized(n.syncedData, len(n.data))
		} else if grown := len(n.data) - len(n.syncedData); grown > 0 && survives() {
			n.syncedData = resized(n.syncedData, len(n.syncedData)+random.IntN(grown))
		}
		for _, sector := range slices.Sorted(maps.Keys(n.dirty)) {
			if survives() {
				copySector(n.syncedData, n.data, sector)
			}
		}
		clear(n.dirty)
		n.data = bytes.Clone(n.syncedData)
		n.room = max(n.room, wholeBlocks(int64(len(n.data))))
	})
	clone.recount()
	return clone
}

// Files returns a copy of every file's content, by its path from the root.
func (f *FS) Files() map[string][]byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	files := map[string][]byte{}
	walk(f.root, "", func(name string, n *node) {
		if !n.isDir() {
			files[name] = append([]byte{}, n.data...)
		}
	})
	return files
}

// Flip inverts the bits of mask in one byte of a file, as a failing disk would.
// It is an operation named "flip".
func (f *FS) Flip(name string, position int, mask byte) error {
	return f.do(Op{Name: "flip", Path: name}, func(at place) error {
		n := at.node()
		if position >= len(n.data) {
			return syscall.ENXIO
		}
		n.write([]byte{n.data[position] ^ mask}, position)
		copySector(n.syncedData, n.data, position/sectorBytes)
		return nil
	})
}
