package local

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/archive"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/partition"
	"topicfs/segment"
)

// txnModel is one partition that three clients and a plain writer share, beside what it should hold.
type txnModel struct {
	*testing.T
	random   *rand.Rand
	disk     *disktest.FS
	r        *fixture
	compacts bool

	clients   []*client
	open      []map[int64]string // each client's records, by offset
	committed map[int64]string
	start     int64
	written   int

	// What was opened earlier must go on showing the same.
	follower *fixture
	pinned   []source.Range
}

func (m *txnModel) part() *part { return m.r.topic("t").parts()[0] }

func (m *txnModel) record(fate string) string {
	m.written++
	return fmt.Sprintf("k%d=%s%d.%s", m.random.IntN(8), fate, m.written, strings.Repeat("v", m.random.IntN(1500)))
}

// visible returns the committed records below the oldest open transaction.
func (m *txnModel) visible() map[int64]string {
	stable := int64(source.NoEnd)
	for _, records := range m.open {
		for offset := range records {
			stable = min(stable, offset)
		}
	}
	visible := maps.Clone(m.committed)
	maps.DeleteFunc(visible, func(offset int64, _ string) bool { return offset >= stable || offset < m.start })
	return visible
}

func (m *txnModel) end(i int, commit bool) {
	if len(m.open[i]) == 0 {
		return
	}
	require.NoError(m, m.clients[i].end(m.r, commit))
	if commit {
		maps.Copy(m.committed, m.open[i])
	}
	clear(m.open[i])
}

func (m *txnModel) step() {
	ctx, i := m.Context(), m.random.IntN(len(m.clients))
	switch n := m.random.IntN(100); {
	case n < 40:
		record := m.record("txn")
		m.open[i][must(m.clients[i].produce(m.r, "t", 0, record))] = record
	case n < 50:
		record := m.record("plain")
		m.committed[m.r.tryAppend(m.r.topic("t"), 0, record).FirstOffset] = record
	case n < 80:
		m.end(i, n < 68)
	case n < 84:
		m.r.checkpointAll()
	case n < 88:
		require.NoError(m, second(m.part().pack(ctx, 0)))
	case n < 90:
		require.NoError(m, m.part().compact(ctx, m.r.topic("t").Info().Settings))
	case n < 92:
		if err := m.part().dropAborted(ctx); !errors.Is(err, fault.Busy) {
			require.NoError(m, err)
		}
	case n < 94:
		m.r.emptyTrash()
	case n < 95:
		_, stable, end, _ := m.part().Offsets()
		if stable < end {
			require.ErrorIs(m, m.part().DeleteBefore(ctx, stable+1), fault.Busy)
		}
		m.start, m.pinned = max(m.start, stable/2), nil
		require.NoError(m, m.part().DeleteBefore(ctx, m.start))
	case n < 98:
		m.pinned = append(m.pinned, must(m.part().OpenRange(ctx, m.start, source.NoEnd, batch.Lines())))
	default:
		require.NoError(m, m.part().Sync(ctx))
		m.disk = m.disk.PowerCut(m.random.Uint64())
		_ = m.disk.Remove(dataDir + "/topicfs.watermarks")
		m.r, m.follower, m.pinned = must(openStill(m, m.disk, mountSettings(m))), newFollower(m.T, m.disk), nil
	}
}

// checkRecords allows compaction to have dropped all but the last record of each key.
func (m *txnModel) checkRecords(got map[int64]string) {
	want, last := m.visible(), map[string]int64{}
	for offset, record := range want {
		last[record[:2]] = max(last[record[:2]], offset)
	}
	maps.DeleteFunc(want, func(offset int64, record string) bool {
		return m.compacts && got[offset] == "" && offset < last[record[:2]]
	})
	require.Equal(m, slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(got)))
	require.True(m, maps.Equal(want, got))
}

// checkRange holds a range's size and positions to its records.
func (m *txnModel) checkRange(view source.Range, size func(key, value string) int) {
	ctx := m.Context()
	_, total, err := view.Grow(ctx)
	require.NoError(m, err)
	records := must(scanAll(view.Scan(view.Start()), view.Start()))
	m.checkRecords(records)
	var position int64
	for _, offset := range slices.Sorted(maps.Keys(records)) {
		key, value, _ := strings.Cut(records[offset], "=")
		next := position + int64(size(key, value))
		if m.random.IntN(8) == 0 {
			found, start, err := view.RecordAt(ctx, next-1)
			require.NoError(m, err)
			require.Equal(m, [3]int64{offset, position, position}, [3]int64{found, start, must(view.PositionOf(ctx, offset))})
		}
		position = next
	}
	require.Equal(m, position, total)
}

// fetchAll reads as a Kafka client does with read_committed, which knows of an aborted transaction for one response.
func (m *txnModel) fetchAll() map[int64]string {
	from, stable, _, _ := m.part().Offsets()
	records := map[int64]string{}
	for from < stable {
		extent, listed, err := m.part().Extent(m.Context(), from, stable, int64(m.random.IntN(20_000)), true)
		require.NoError(m, err)
		var set batch.Set
		for _, piece := range extent.Pieces {
			data := make([]byte, piece.Size)
			require.NoError(m, extent.WithFile(func(file io.ReaderAt) error { return second(file.ReadAt(data, piece.Position)) }))
			set.Data = append(append(set.Data, piece.Head...), data...)
		}
		aborting := map[int64]bool{}
		for _, b := range set.All() {
			for ; len(listed) > 0 && listed[0].First < b.NextOffset(); listed = listed[1:] {
				aborting[listed[0].ProducerID] = true
			}
			if _, aborts := b.Marker(); b.Control() && aborts {
				delete(aborting, b.ProducerID())
			}
			var reader batch.Reader
			var rec batch.Record
			for reader.Reset(b); !b.Control() && (!b.Transactional() || !aborting[b.ProducerID()]) && reader.Next(&rec); {
				if rec.Offset >= from {
					records[rec.Offset] = fmt.Sprintf("%s=%s", rec.Key, rec.Value)
				}
			}
		}
		from = extent.Next
	}
	return records
}

func (m *txnModel) check() {
	ctx, lines := m.Context(), func(_, value string) int { return len(value) + 1 }
	m.checkRecords(m.fetchAll())
	for _, r := range []*fixture{m.r, m.follower} {
		log := r.topic("t").Partition(0)
		m.checkRange(must(log.OpenRange(ctx, 0, source.NoEnd, batch.Lines())), lines)
		m.checkRange(must(log.OpenRange(ctx, 0, source.NoEnd, keysMeasure())), func(key, _ string) int { return len(key) + 1 })
	}
	if len(m.pinned) > 0 && !m.compacts {
		m.checkRange(m.pinned[m.random.IntN(len(m.pinned))], lines)
	}
}

// checkCleaned ends all transactions, and looks for aborted records on the disk.
func (m *txnModel) checkCleaned() {
	for i := range m.clients {
		m.end(i, i == 0)
	}
	require.NoError(m, m.part().Clean(m.Context()))
	m.check()
	require.NoError(m, m.r.Close())
	kept := 0
	for _, entry := range must(m.disk.ReadDir(m.part().dir)) {
		if strings.HasSuffix(entry.Name(), ".log") {
			kept += bytes.Count(must(disk.ReadFile(m.disk, m.part().dir+"/"+entry.Name())), []byte("txn"))
		}
	}
	shown := must(tryRead(newFollower(m.T, m.disk).topic("t").Partition(0)))
	require.Equal(m, strings.Count(fmt.Sprint(shown), "txn"), kept)

	opts := partition.Options{Pool: m.r.pool, Settings: m.r.topic("t").Info().Settings, Now: m.r.now}
	require.NoError(m, Check(m.Context(), dataDir, opts, archive.Options{}, segment.Checker{Progress: func(int64) {}, Problem: func(err error) { m.Error(err) }}))
}

func TestInterleavedTransactionsAgreeWithAModel(t *testing.T) {
	t.Parallel()
	for seed := 0; seed < quickOrSoak(24, 600); seed += min(stride(), 5) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &txnModel{T: t, random: rand.New(rand.NewPCG(uint64(seed), 0)), disk: disktest.New(), committed: map[int64]string{}}
			m.r, m.compacts = must(openStill(t, m.disk, mountSettings(t))), seed%3 == 2
			topic := m.r.create("t", fmt.Sprint("segment.bytes=", []int{4 << 10, 40 << 10}[seed%2]))
			if m.compacts {
				require.NoError(t, topic.Configure(t.Context(), "cleanup.policy", "compact"))
			}
			require.NoError(t, second(m.r.ClusterID()))
			m.follower = newFollower(t, m.disk)
			for i := range 3 {
				m.clients, m.open = append(m.clients, newClient(fmt.Sprint(i), i > 0)), append(m.open, map[int64]string{})
				require.NoError(t, m.clients[i].init(m.r))
			}
			for range 300 {
				if m.step(); m.random.IntN(6) == 0 {
					m.check()
				}
			}
			m.checkCleaned()
		})
	}
}
