package retention

import (
	"context"
	"errors"

	"topicfs/internal/base/disk"
	"topicfs/partition"
	"topicfs/segment"
)

// A commit writes the whole manifest. So that this cannot outweigh the work, however many
// segments there are, rewrites are gathered until they replace several times its size.
const (
	manifestBytesPerSegment = 168
	workPerManifestByte     = 4
	// minSegmentWork is what even an empty segment counts for: a block of the disk.
	minSegmentWork = 4 << 10
)

// commits is the rewrites that are written, and wait to be swapped in together.
type commits struct {
	log       *partition.Log
	result    *Result
	segments  int // of the log
	work      int64
	rewrites  []*partition.Rewrite
	outcomes  []Result
	cleanedTo []int64 // with each rewrite and those before it
}

func (c *commits) add(rewrite *partition.Rewrite, originals []segment.Summary, written, cleanedTo int64) {
	for _, s := range originals {
		c.work += max(s.Bytes, minSegmentWork)
	}
	c.rewrites, c.cleanedTo = append(c.rewrites, rewrite), append(c.cleanedTo, cleanedTo)
	c.outcomes = append(c.outcomes, retiring(originals, written))
}

func (c *commits) due() bool {
	return c.work >= int64(c.segments)*manifestBytesPerSegment*workPerManifestByte
}

// commit swaps the rewrites in. If they have left no room for the manifest, it gives up
// the later ones for the sake of the first, and still reports the full disk.
func (c *commits) commit(ctx context.Context) (err error) {
	count := len(c.rewrites)
	for ; count > 0; count /= 2 {
		failure := c.log.CommitRewrites(ctx, c.rewrites[:count], c.cleanedTo[count-1])
		if failure == nil {
			break
		}
		err = failure
		if !disk.IsFull(failure) || c.log.WriteError() != nil {
			count = 0
			break
		}
		for _, given := range c.rewrites[count/2 : count] {
			err = errors.Join(err, given.Abort())
		}
	}
	for _, outcome := range c.outcomes[:count] {
		c.result.add(outcome)
	}
	for _, rewrite := range c.rewrites {
		err = errors.Join(err, rewrite.Abort())
	}
	c.work, c.rewrites, c.outcomes, c.cleanedTo = 0, nil, nil, nil
	return err
}
