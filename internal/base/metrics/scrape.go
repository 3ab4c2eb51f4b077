package metrics

import (
	"io"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/common/expfmt"
)

// ContentType is the media type of what Write writes.
const ContentType = "text/plain; version=0.0.4; charset=utf-8"

// Scrape is how a source stands at one moment. Its gauges are made afresh each time, so that
// what is deleted leaves nothing behind.
type Scrape struct {
	registry                                              *prometheus.Registry
	start, end, segments, size, lag, pending, transaction *prometheus.GaugeVec
	unreadable                                            prometheus.Gauge
}

// NewScrape returns one that shows no partition and no group yet.
func NewScrape() *Scrape {
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{Name: "topicfs_" + name, Help: help}, labels)
	}
	return &Scrape{
		registry: registry,
		start:    gauge("partition_start_offset", "The first retained offset.", "topic", "partition"),
		end:      gauge("partition_end_offset", "The offset after the last readable record.", "topic", "partition"),
		segments: gauge("partition_segments", "Segments in the log.", "topic", "partition"),
		size:     gauge("partition_bytes", "Bytes in the log's segments.", "topic", "partition"),
		lag:      gauge("group_lag", "Offsets that a group has yet to commit.", "topic", "group", "partition"),
		pending:  gauge("group_pending_age_seconds", "The age of the first record that a group has yet to commit, or 0.", "topic", "group", "partition"),
		transaction: gauge("transaction_age_seconds", "How long the transaction has been open that holds back a partition's readers.",
			"topic", "partition", "transactional_id"),
		unreadable: gauge("scrape_errors", "Listings, partitions and groups that this scrape could not read.").WithLabelValues(),
	}
}

// Bounds shows a partition's offsets.
func (s *Scrape) Bounds(topic string, partition int, start, end int64) {
	s.start.WithLabelValues(topic, strconv.Itoa(partition)).Set(float64(start))
	s.end.WithLabelValues(topic, strconv.Itoa(partition)).Set(float64(end))
}

// Size shows what a partition takes on this machine's disk.
func (s *Scrape) Size(topic string, partition, segments int, bytes int64) {
	s.segments.WithLabelValues(topic, strconv.Itoa(partition)).Set(float64(segments))
	s.size.WithLabelValues(topic, strconv.Itoa(partition)).Set(float64(bytes))
}

// Transaction shows a partition's oldest open transaction.
func (s *Scrape) Transaction(topic string, partition int, id string, age time.Duration) {
	s.transaction.WithLabelValues(topic, strconv.Itoa(partition), id).Set(max(age, 0).Seconds())
}

// Lag shows how far a group is behind in a partition.
func (s *Scrape) Lag(topic, group string, partition int, lag int64) {
	s.lag.WithLabelValues(topic, groupLabel(group), strconv.Itoa(partition)).Set(float64(lag))
}

// PendingAge shows how old the first record is that a group has yet to commit in a partition.
func (s *Scrape) PendingAge(topic, group string, partition int, age time.Duration) {
	s.pending.WithLabelValues(topic, groupLabel(group), strconv.Itoa(partition)).Set(max(age, 0).Seconds())
}

// Unreadable counts a listing, a partition or a group that could not be asked.
func (s *Scrape) Unreadable() { s.unreadable.Inc() }

// Write writes the counters and a scrape's gauges in Prometheus's text format.
func (m *Metrics) Write(w io.Writer, scrape *Scrape) error {
	families, err := prometheus.Gatherers{m.registry, scrape.registry}.Gather()
	if err != nil {
		return err
	}
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return nil
}
