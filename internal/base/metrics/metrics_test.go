package metrics

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func countSome(m *Metrics) {
	m.Appended("orders", 3, 100, time.Millisecond)
	m.Read("orders", 2, 10)
	m.Synced(time.Second)
	m.Cleaned("orders", Compaction, 50, time.Second, errors.New("no space"))
	m.Refused(syscall.EINVAL)
}

func text(t *testing.T, m *Metrics, scrape *Scrape) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, m.Write(&out, scrape))
	return out.String()
}

func TestCountersAndGaugesAreWellFormed(t *testing.T) {
	m := New()
	countSome(m)
	countSome(m)
	scrape := NewScrape()
	scrape.Bounds("orders", 0, 5, 9)
	scrape.Size("orders", 0, 2, 700)
	scrape.Lag("orders", "billing", 0, 4)
	got := text(t, m, scrape)
	assert.Subset(t, strings.Split(got, "\n"), []string{
		`topicfs_records_in_total{topic="orders"} 6`,
		`topicfs_bytes_in_total{topic="orders"} 200`,
		`topicfs_records_out_total{topic="orders"} 4`,
		`topicfs_bytes_out_total{topic="orders"} 20`,
		`topicfs_append_seconds_count 2`,
		`topicfs_sync_seconds_sum 2`,
		`topicfs_cleaned_bytes_total{kind="compaction",topic="orders"} 100`,
		`topicfs_cleaning_failures_total{kind="compaction",topic="orders"} 2`,
		`topicfs_refusals_total{errno="EINVAL"} 2`,
		`topicfs_partition_start_offset{partition="0",topic="orders"} 5`,
		`topicfs_partition_bytes{partition="0",topic="orders"} 700`,
		`topicfs_group_lag{group="billing",partition="0",topic="orders"} 4`,
	})
	problems, err := promlint.New(strings.NewReader(got)).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)

	m.Forget("orders")
	assert.NotContains(t, text(t, m, NewScrape()), "orders")
}

func TestNilCountsNothing(t *testing.T) {
	var m *Metrics
	assert.NotPanics(t, func() {
		countSome(m)
		m.Forget("orders")
	})
}

func TestCountingAWriteOrAReadAllocatesNothing(t *testing.T) {
	m := New()
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		m.Appended("orders", 3, 100, time.Millisecond)
		m.Read("orders", 2, 10)
	}))
}
