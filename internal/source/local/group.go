package local

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"syscall"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// group is one consumer group's file. Its topic's groups.mu guards it.
type group struct {
	topic *topic
	path  string
	// metadata is loaded and stored with offsets.
	metadata commitMetadata

	offsets []int64 // padded to whole blocks; nil until loaded
	lost    error   // why it cannot be loaded, if the cause is permanent

	file     disk.File // kept open between commits while the store has a slot for it
	unsynced int64     // commits since the last sync
	inDoubt  bool      // whether a failure may have left the disk unlike offsets
	scratch  []byte
}

// isPermanent tells damage and absence from trouble that may pass.
func isPermanent(err error) bool {
	return errors.Is(err, fault.Damaged) || errors.Is(err, fs.ErrNotExist) ||
		errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EISDIR)
}

func (g *group) load() error {
	if g.offsets != nil || g.lost != nil {
		return g.lost
	}
	offsets, err := g.read()
	if err == nil {
		err = g.metadata.load(offsets)
	}
	if isPermanent(err) {
		g.lost = err
		g.topic.store.report(g.path, err)
	}
	if err == nil {
		g.offsets = offsets
	}
	return err
}

// read also writes what it returns back, durably: a copy may be damaged or behind,
// or lie only in the page cache after a failed sync. Otherwise an older commit could
// come back after the log had grown past it.
func (g *group) read() ([]int64, error) {
	content, err := disk.ReadFile(g.topic.store.disk, g.path)
	if err != nil {
		return nil, err
	}
	offsets, err := decodeGroup(g.path, content)
	if err != nil || g.topic.store.readOnly {
		return offsets, err
	}
	// Older files are padded with 0, which would pass for a commit in a partition that is added later.
	for number := g.topic.Info().Partitions; number < len(offsets); number++ {
		if offsets[number] == 0 {
			offsets[number] = source.NoCommit
		}
	}
	defer g.closeFile()
	return offsets, g.withFile(func(file disk.File) error {
		// A full disk that copies on write refuses even this, and the group must still be read.
		if _, err := file.WriteAt(encodeGroup(offsets), 0); err != nil && !disk.IsFull(err) {
			return err
		}
		return file.Sync()
	})
}

func (g *group) withFile(use func(disk.File) error) error {
	if g.file == nil {
		file, err := g.topic.store.disk.Open(g.path, disk.ReadWrite)
		if err != nil {
			return err
		}
		select {
		case g.topic.store.groupFiles <- struct{}{}:
			g.file = file
		default:
			return errors.Join(use(file), file.Close())
		}
	}
	return use(g.file)
}

func (g *group) closeFile() {
	if g.file != nil {
		_ = g.file.Close() // only Sync makes data durable
		g.file = nil
		<-g.topic.store.groupFiles
	}
}

// replace durably writes the whole file anew.
func (g *group) replace(offsets []int64) error {
	g.closeFile()
	err := disk.WriteAtomic(g.topic.store.disk, g.path, encodeGroup(offsets))
	g.inDoubt = err != nil
	if err == nil {
		g.offsets, g.unsynced = offsets, 0
	}
	return err
}

// set stores offsets, and the metadata of those that have any, by partition.
func (g *group) set(changes map[int]int64, metadata map[int]string) error {
	add := func() error { return g.metadata.add(g.offsets, changes, metadata) }
	err := add()
	if disk.IsFull(err) {
		// The second try rewrites the file without its old entries, so the reserve gets its room back.
		// Unlinking the trash too would take the partitions' locks, which a transaction may hold here.
		err = g.topic.store.reserve.lend(add)
		_ = g.topic.store.restoreReserve() // if it stays short, the next append tries again
	}
	if err != nil {
		return err
	}
	if err := g.setOffsets(changes); err != nil {
		return err
	}
	g.metadata.apply(changes, metadata)
	return nil
}

// setOffsets makes one write for each block that the offsets lie in.
func (g *group) setOffsets(changes map[int]int64) error {
	partitions := slices.Sorted(maps.Keys(changes))
	if len(partitions) == 0 {
		return nil
	}
	if last := partitions[len(partitions)-1]; last >= len(g.offsets) || g.inDoubt {
		offsets := padOffsets(g.offsets, last+1)
		for partition, offset := range changes {
			offsets[partition] = offset
		}
		return g.replace(offsets)
	}
	g.unsynced++
	for len(partitions) > 0 {
		block := partitions[0] / offsetsPerBlock
		inBlock, _ := slices.BinarySearch(partitions, (block+1)*offsetsPerBlock)
		if err := g.setBlock(block, partitions[:inBlock], changes); err != nil {
			return err
		}
		partitions = partitions[inBlock:]
	}
	return nil
}

func (g *group) setBlock(block int, partitions []int, changes map[int]int64) error {
	before := [offsetsPerBlock]int64(g.offsets[block*offsetsPerBlock:])
	for _, partition := range partitions {
		g.offsets[partition] = changes[partition]
	}
	g.scratch = appendBlock(g.scratch[:0], g.offsets, block)
	err := g.withFile(func(file disk.File) error {
		_, err := file.WriteAt(g.scratch, int64(block)*blockBytes)
		return err
	})
	if err != nil {
		copy(g.offsets[block*offsetsPerBlock:], before[:])
		g.inDoubt = true
	}
	return err
}

// sync never repeats a failed fsync, which may have dropped the pages: it writes a new file.
func (g *group) sync() error {
	if err := g.metadata.sync(g.offsets); err != nil {
		return err
	}
	if g.inDoubt {
		return g.replace(g.offsets)
	}
	if g.unsynced == 0 {
		return nil
	}
	err := g.withFile(disk.File.Sync)
	g.unsynced, g.inDoubt = 0, err != nil
	return err
}
