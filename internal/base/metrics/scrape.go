package metrics

import (
	"io"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
)

// ContentType is the media type of what Write writes.
const ContentType = "text/plain; version=0.0.4; charset=utf-8"

// State is how a source stands at the moment of a scrape.
type State struct {
	Partitions []Partition
	Positions  []Position
	// Unreadable counts the listings, partitions and groups that could not be asked.
	Unreadable int
}

// Partition is a partition's extent. Segments and Bytes are -1 where unknown.
type Partition struct {
	Topic                  string
	Number                 int
	StartOffset, EndOffset int64
	Segments               int
	Bytes                  int64
}

// Position is how far a group is behind in a partition.
type Position struct {
	Topic, Group string
	Partition    int
	Lag          int64
}

// Write writes the counters, and state as gauges, in Prometheus's text format.
func (m *Metrics) Write(w io.Writer, state State) error {
	families, err := prometheus.Gatherers{m.registry, state.gauges()}.Gather()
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

// gauges are made afresh for each scrape, so that what is deleted leaves nothing behind.
func (s State) gauges() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		vec := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "topicfs_" + name, Help: help}, labels)
		registry.MustRegister(vec)
		return vec
	}
	start := gauge("partition_start_offset", "The first retained offset.", "topic", "partition")
	end := gauge("partition_end_offset", "The offset after the last readable record.", "topic", "partition")
	segments := gauge("partition_segments", "Segments in the log.", "topic", "partition")
	size := gauge("partition_bytes", "Bytes in the log's segments.", "topic", "partition")
	for _, p := range s.Partitions {
		number := strconv.Itoa(p.Number)
		start.WithLabelValues(p.Topic, number).Set(float64(p.StartOffset))
		end.WithLabelValues(p.Topic, number).Set(float64(p.EndOffset))
		if p.Segments >= 0 {
			segments.WithLabelValues(p.Topic, number).Set(float64(p.Segments))
		}
		if p.Bytes >= 0 {
			size.WithLabelValues(p.Topic, number).Set(float64(p.Bytes))
		}
	}
	lag := gauge("group_lag", "Offsets that a group has yet to commit.", "topic", "group", "partition")
	for _, p := range s.Positions {
		lag.WithLabelValues(p.Topic, p.Group, strconv.Itoa(p.Partition)).Set(float64(p.Lag))
	}
	gauge("scrape_errors", "Listings, partitions and groups that this scrape could not read.").WithLabelValues().Set(float64(s.Unreadable))
	return registry
}
