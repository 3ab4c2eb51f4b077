// Package metrics counts what a mount does, and gives it as Prometheus text.
package metrics

import (
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sys/unix"

	"topicfs/internal/base/budget"
)

// Metrics is safe for concurrent use. A nil one counts nothing, so that callers
// need no checks. Each call takes a lock and a map lookup but allocates nothing:
// make it once for each write or read, never for each record.
type Metrics struct {
	registry *prometheus.Registry

	recordsIn, bytesIn, recordsOut, bytesOut         *prometheus.CounterVec
	cleanings, cleaningFailures, cleaningTime, freed *prometheus.CounterVec
	dropped, truncated, missed                       *prometheus.CounterVec
	refusals                                         *prometheus.CounterVec
	appendTime, syncTime                             prometheus.Histogram

	archiveOnce sync.Once
	archive     *Archive
}

// New returns metrics at zero, with those of the process itself.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	add := promauto.With(registry)
	for _, pool := range budget.Pools() {
		gauge := func(name, help string, value func(held, waiting int) int) {
			opts := prometheus.GaugeOpts{Name: "topicfs_" + name, Help: help, ConstLabels: prometheus.Labels{"pool": pool.Name()}}
			add.NewGaugeFunc(opts, func() float64 { return float64(value(pool.Usage())) })
		}
		gauge("memory_held_bytes", "Memory that callers make the server hold.", func(held, _ int) int { return held })
		gauge("memory_waiters", "Calls that wait for memory.", func(_, waiting int) int { return waiting })
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return add.NewCounterVec(prometheus.CounterOpts{Name: "topicfs_" + name, Help: help}, labels)
	}
	latency := func(name, help string) prometheus.Histogram {
		return add.NewHistogram(prometheus.HistogramOpts{
			Name: "topicfs_" + name, Help: help,
			Buckets: prometheus.ExponentialBuckets(10e-6, 2, 21), // from a page-cache write to a cluster's timeout
		})
	}
	return &Metrics{
		registry:         registry,
		recordsIn:        counter("records_in_total", "Records stored.", "topic"),
		bytesIn:          counter("bytes_in_total", "Bytes of record batches stored.", "topic"),
		recordsOut:       counter("records_out_total", "Records rendered for readers, or fetched by Kafka's clients.", "topic"),
		bytesOut:         counter("bytes_out_total", "Bytes of text given to readers, and of batches fetched by Kafka's clients.", "topic"),
		cleanings:        counter("cleanings_total", "Runs of retention, compaction, packing or erasing that had work to do.", "topic", "kind"),
		cleaningFailures: counter("cleaning_failures_total", "Runs of retention, compaction, packing or erasing that failed.", "topic", "kind"),
		cleaningTime:     counter("cleaning_seconds_total", "Time spent on retention, compaction, packing or erasing.", "topic", "kind"),
		freed:            counter("cleaned_bytes_total", "Bytes that retention, compaction, packing or erasing took out of the log.", "topic", "kind"),
		dropped:          counter("fragments_dropped_total", "Refused or unfinished lines and values that were set aside.", "topic"),
		truncated:        counter("lines_truncated_total", "Lines that were cut to fit max.message.bytes.", "topic"),
		missed:           counter("group_missed_total", "Offsets that were deleted before a group had committed them.", "topic", "group"),
		refusals:         counter("refusals_total", "Requests that were answered with an error.", "errno"),
		appendTime:       latency("append_seconds", "Time to store the records of one write."),
		syncTime:         latency("sync_seconds", "Time to make acknowledged records durable, on request."),
	}
}

// TookOver shows how often the daemon has replaced its server. The other counters start anew each time.
func (m *Metrics) TookOver(restarts, reloads int) {
	show := func(name, help string, count int) {
		promauto.With(m.registry).NewCounter(prometheus.CounterOpts{Name: "topicfs_" + name, Help: help}).Add(float64(count))
	}
	show("server_restarts_total", "Servers that were started because one had crashed.", restarts)
	show("server_reloads_total", "Servers that were started by topicfs reload.", reloads)
}

// Appended counts one write's stored records and the bytes of their batches.
func (m *Metrics) Appended(topic string, records, bytes int, took time.Duration) {
	if m == nil {
		return
	}
	m.recordsIn.WithLabelValues(topic).Add(float64(records))
	m.bytesIn.WithLabelValues(topic).Add(float64(bytes))
	m.appendTime.Observe(took.Seconds())
}

// Read counts records rendered for a reader, and the bytes that it was given.
func (m *Metrics) Read(topic string, records, bytes int) {
	if m == nil {
		return
	}
	m.recordsOut.WithLabelValues(topic).Add(float64(records))
	m.bytesOut.WithLabelValues(topic).Add(float64(bytes))
}

// Synced counts one request to make records durable.
func (m *Metrics) Synced(took time.Duration) {
	if m != nil {
		m.syncTime.Observe(took.Seconds())
	}
}

// Cleaning is a way in which records leave a log.
type Cleaning string

const (
	Retention  Cleaning = "retention"
	Compaction Cleaning = "compaction"
	Packing    Cleaning = "packing"
	Erasure    Cleaning = "erasure"
)

// Cleaned counts one run over one partition.
func (m *Metrics) Cleaned(topic string, kind Cleaning, freedBytes int64, took time.Duration, err error) {
	if m == nil {
		return
	}
	m.cleanings.WithLabelValues(topic, string(kind)).Inc()
	m.cleaningTime.WithLabelValues(topic, string(kind)).Add(max(took.Seconds(), 0))
	m.freed.WithLabelValues(topic, string(kind)).Add(float64(max(freedBytes, 0)))
	failures := m.cleaningFailures.WithLabelValues(topic, string(kind))
	if err != nil {
		failures.Inc()
	}
}

// Dropped counts a refused or unfinished line or value that was set aside.
func (m *Metrics) Dropped(topic string) {
	if m != nil {
		m.dropped.WithLabelValues(topic).Inc()
	}
}

// Truncated counts a line that was cut to fit.
func (m *Metrics) Truncated(topic string) {
	if m != nil {
		m.truncated.WithLabelValues(topic).Inc()
	}
}

// Missed counts offsets that were deleted before a group had committed them.
func (m *Metrics) Missed(topic, group string, offsets int64) {
	if m != nil {
		m.missed.WithLabelValues(topic, groupLabel(group)).Add(float64(offsets))
	}
}

// groupLabel mends a name that is not UTF-8, since Prometheus refuses such a label.
func groupLabel(group string) string { return strings.ToValidUTF8(group, "\uFFFD") }

// Refused counts a request that was answered with an error.
func (m *Metrics) Refused(errno syscall.Errno) {
	if m != nil {
		m.refusals.WithLabelValues(unix.ErrnoName(errno)).Inc()
	}
}

// Forget drops a deleted topic's series, so that they do not pile up.
func (m *Metrics) Forget(topic string) {
	if m == nil {
		return
	}
	for _, vec := range []*prometheus.CounterVec{
		m.recordsIn, m.bytesIn, m.recordsOut, m.bytesOut, m.cleanings, m.cleaningFailures, m.cleaningTime, m.freed,
		m.dropped, m.truncated, m.missed,
	} {
		vec.DeletePartialMatch(prometheus.Labels{"topic": topic})
	}
}
