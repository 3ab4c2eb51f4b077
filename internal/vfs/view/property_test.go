package view

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/internal/base/batch"
	"topicfs/internal/enginetest"
	"topicfs/internal/source"
	"topicfs/internal/vfs/format"
)

// world is a topic that grows and is cleaned at random.
type world struct {
	*enginetest.Fixture
	compacted bool
}

func drawWorld(t *rapid.T) world {
	config := []string{
		rapid.SampledFrom([]string{"segment.bytes=8KiB", "segment.bytes=1MiB"}).Draw(t, "segments"),
		rapid.SampledFrom([]string{"compression.type=producer", "compression.type=snappy"}).Draw(t, "codec"),
	}
	w := world{compacted: rapid.Bool().Draw(t, "compacted")}
	if w.compacted {
		config = append(config, "cleanup.policy=compact,delete")
	}
	partitions := rapid.IntRange(1, 4).Draw(t, "partitions")
	// The real disk is slow to sync, so it takes only some of the runs.
	if rapid.IntRange(0, 19).Draw(t, "disk") != 7 {
		w.Fixture = enginetest.InMemory(t, partitions, config...)
		return w
	}
	folder, err := os.MkdirTemp("", "view")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(folder)) })
	w.Fixture = enginetest.InFolder(t, folder, partitions, config...)
	return w
}

func (w world) drawPartition(t *rapid.T) int {
	return rapid.IntRange(0, w.Topic.Info().Partitions-1).Draw(t, "partition")
}

// grow appends odd records, or enough plain ones that a seek has to search.
func (w world) grow(t *rapid.T) {
	for range rapid.IntRange(0, 4).Draw(t, "appends") {
		records := rapid.SliceOfN(enginetest.Record(), 0, 4).Draw(t, "records")
		if rapid.Bool().Draw(t, "bulk") {
			step := rapid.Int64Range(0, 3).Draw(t, "step")
			records = numbered("bulk", rapid.SampledFrom([]int{30, 600}).Draw(t, "count"), enginetest.Epoch-rapid.Int64Range(0, 999).Draw(t, "age"), step)
			random, jitter := rand.New(rand.NewPCG(1, 2)), rapid.SampledFrom([]int64{1, 50, 5000}).Draw(t, "jitter")
			for i := range records {
				records[i].Timestamp -= random.Int64N(jitter)
				records[i].Key = fmt.Append(nil, random.IntN(400))
			}
		}
		if w.compacted {
			records = slices.DeleteFunc(records, func(rec batch.Record) bool { return rec.Key == nil })
		}
		w.Append(w.drawPartition(t), records...)
	}
}

func (w world) clean(t *rapid.T) {
	switch rapid.IntRange(0, 3).Draw(t, "cleaning") {
	case 1:
		w.Clean()
	case 2:
		number := w.drawPartition(t)
		_, end, err := w.Partition(number).Bounds(context.Background())
		require.NoError(t, err)
		require.NoError(t, w.Topic.DeleteBefore(context.Background(), number, rapid.Int64Range(0, end).Draw(t, "before")))
	}
}

func (w world) drawSpec(t *rapid.T) Spec {
	spec := wholeTopic(w.Fixture, rapid.SampledFrom([]format.Format{format.Lines, format.KV, format.JSONL, format.Raw}).Draw(t, "format"))
	if rapid.Bool().Draw(t, "whole") {
		return spec
	}
	spec.AllPartitions = false
	for i := range spec.Parts {
		spec.Parts[i].From = rapid.Int64Range(0, 200).Draw(t, "from")
		if rapid.Bool().Draw(t, "bounded") {
			spec.Parts[i].To = spec.Parts[i].From + rapid.Int64Range(0, 2000).Draw(t, "count")
		}
	}
	return spec
}

// arrivals follows a spec's parts, and renders the records that are new at each call.
type arrivals struct {
	world
	spec  Spec
	parts []Part
}

func (a *arrivals) next(t *rapid.T) []byte {
	a.parts = append(a.parts, a.spec.withAdded()[len(a.parts):]...)
	text := merged(a.Fixture, a.parts, a.spec.Topics[0].Format)
	for i, part := range a.parts {
		_, end, err := part.Partition.Bounds(context.Background())
		require.NoError(t, err)
		a.parts[i].From = max(part.From, end)
	}
	return text
}

func drawChunk(t *rapid.T) int {
	return rapid.SampledFrom([]int{128 << 10, 4096, 97}).Draw(t, "chunk")
}

func TestViewsMatchASortedModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		w.grow(t)
		w.grow(t)
		w.clean(t)
		spec := w.drawSpec(t)
		file, follower := openFile(t, spec)
		stream, seeker := openStream(t, spec), file.NewCursor(Limits{})
		defer seeker.Close()
		model := arrivals{world: w, spec: spec}
		var want []byte
		for range rapid.IntRange(1, 4).Draw(t, "rounds") {
			arrived := model.next(t)
			require.Equal(t, len(want)+len(arrived), sizeNow(t, file))
			sameAs(t, arrived)(readOn(follower, len(want), drawChunk(t)))
			sameAs(t, arrived)(drain(stream, drawChunk(t)))
			want = append(want, arrived...)
			if file.Current() {
				sameAs(t, merged(w.Fixture, wholeParts(spec, model.parts), spec.Topics[0].Format))(want, nil)
			}

			w.clean(t)
			checkSeeks(t, seeker, want)
			if rapid.IntRange(0, 5).Draw(t, "add") == 5 {
				w.Configure(fmt.Sprint("partitions=", w.Topic.Info().Partitions+1))
			}
			w.grow(t)
		}
		sameAs(t, want)(readOn(seeker, 0, drawChunk(t)))
	})
}

// wholeParts returns parts as they were before the model moved their starts.
func wholeParts(spec Spec, moved []Part) []Part {
	parts := slices.Clone(spec.Parts)
	for _, part := range moved[len(parts):] {
		parts = append(parts, Part{Number: part.Number, To: source.NoEnd})
	}
	return parts
}

func checkSeeks(t *rapid.T, c *Cursor, want []byte) {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seeks"), 0))
	position := 0
	for range 12 {
		p := make([]byte, 1+random.IntN(9000))
		switch random.IntN(4) {
		case 0:
			position = max(position-len(p), 0)
		case 1:
			c.release()
		default:
			position = random.IntN(len(want) + 2)
		}
		n, err := c.ReadAt(context.Background(), p, int64(position))
		sameAs(t, want[min(position, len(want)):min(position+len(p), len(want))])(p[:n], err)
		if random.IntN(2) == 0 {
			position += n
		}
	}
}

func TestOffsetsAreFoundOverGaps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		for range 2 {
			w.grow(t)
			w.clean(t)
		}
		ctx, p, records := context.Background(), w.Partition(0), w.Records(0)
		count := rapid.IntRange(0, len(records)+2).Draw(t, "count")
		_, end, err := p.Bounds(ctx)
		require.NoError(t, err)
		parts := []Part{{Partition: p, From: end}}
		require.NoError(t, MoveBack(ctx, parts, int64(count)))
		require.Len(t, enginetest.Between(records, parts[0].From, source.NoEnd), min(count, len(records)))
	})
}
