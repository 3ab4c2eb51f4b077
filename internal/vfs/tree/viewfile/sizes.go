package viewfile

import (
	"context"
	"errors"
	"io"
	"math"

	"topicfs/internal/base/batch"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/view"
)

// A program that takes a size from stat and then reads that much, as Python's tarfile
// does, silently loses records if it is too low, and fails if it is too high. So an
// estimate is the stored size times all that compression and .jsonl can plausibly add.
const (
	// maxCheapBytes is how much of a broker's folder stat reads for one view's true size.
	maxCheapBytes = 64 << 20
	// maxExpansion is about the most that gzip can reach.
	maxExpansion = 1024
	// spareBytes covers a few offsets whose records are far larger than the log's average.
	spareBytes = 8 << 20
	// maxEstimate leaves room for programs to add sizes up.
	maxEstimate = 1 << 50
)

// newContent picks how a view finds its size. text is nil unless the view is restored.
func (v *viewFile) newContent(ctx context.Context, spec view.Spec, text *view.File) (vfs.Content, error) {
	s := &seekable{file: v, spec: spec}
	s.text.Store(text)
	switch traits := v.Env.Traits; {
	case !traits.CostlySizes, v.files.exactSizes && !traits.Remote:
		return s, nil
	case !traits.Remote:
		if stored, err := sum(ctx, spec.Parts, storedBytes); err != nil {
			s.Close()
			return nil, err
		} else if stored <= maxCheapBytes {
			return s, nil
		}
	}
	return &estimated{seekable: s}, nil
}

func sum(ctx context.Context, parts []view.Part, size func(context.Context, view.Part) (int64, error)) (total int64, err error) {
	for _, part := range parts {
		if part.From < part.To {
			bytes, err := size(ctx, part)
			if err != nil {
				return 0, err
			}
			total += bytes
		}
	}
	return total, nil
}

func storedBytes(ctx context.Context, part view.Part) (int64, error) {
	return part.Partition.EstimateBytes(ctx, part.From, part.To)
}

// overestimate returns 0 for a view without offsets, since that is its true size.
func overestimate(stored, expansion int64) int64 {
	if stored == 0 {
		return 0
	}
	return min(stored, maxEstimate/expansion)*expansion + spareBytes
}

// sampleExpansion guesses the ratio of text to stored bytes from the first batches of a few partitions, with a margin.
func sampleExpansion(ctx context.Context, spec view.Spec) (int64, error) {
	const margin, maxPartitions, sampleBytes = 4, 4, 64 << 10
	spec, err := asOfNow(ctx, spec)
	if err != nil {
		return 0, err
	}
	ratio, sampled := 1.0, 0
	for _, part := range spec.Parts {
		if part.From == part.To || sampled == maxPartitions {
			continue
		}
		sampled++
		part.Filter.Key = "" // or the sample would be a search of the whole partition
		sample, err := readSizes(ctx, part, spec.Measure(part), sampleBytes)
		if err != nil {
			return 0, err
		}
		// A cluster that does not tell a log's size leaves a guess, which may be below what is stored.
		part.To = sample.next
		guess, err := storedBytes(ctx, part)
		if err != nil {
			return 0, err
		}
		ratio = max(ratio, float64(sample.text)/float64(max(min(sample.stored, guess), 1)))
	}
	return int64(math.Ceil(margin * ratio)), nil
}

// sizes is what reading some batches found.
type sizes struct {
	text, stored int64
	next         int64 // the offset after them
}

// readSizes streams a part's batches, past any cache, until it has read maxStored bytes of them.
func readSizes(ctx context.Context, part view.Part, measure batch.Measure, maxStored int64) (sizes, error) {
	found := sizes{next: part.From}
	scanner, err := part.Records().Stream(ctx, part.From, nil)
	if err != nil {
		return found, err
	}
	defer scanner.Close()
	var records batch.Reader
	var rec batch.Record
	for found.next < part.To && found.stored < maxStored && records.Err() == nil {
		b, err := scanner.Next(ctx, part.To)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return found, err
		}
		for records.Reset(b); records.Next(&rec); {
			if part.From <= rec.Offset && rec.Offset < part.To {
				size, err := measure.Of(ctx, &rec)
				if err != nil {
					return found, err
				}
				found.text += size
			}
		}
		found.stored, found.next = found.stored+int64(len(b)), b.NextOffset()
	}
	return found, records.Err()
}
