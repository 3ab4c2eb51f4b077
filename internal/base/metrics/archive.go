package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Archive counts what is asked of an archive's store.
type Archive struct {
	requests, failures, bytes *prometheus.CounterVec
}

// NewArchive adds those series, which only a process with an archive shows.
func (m *Metrics) NewArchive() *Archive {
	if m == nil {
		return newArchive(nil) // whose series are counted but never shown
	}
	m.archiveOnce.Do(func() { m.archive = newArchive(m.registry) })
	return m.archive
}

func newArchive(registry prometheus.Registerer) *Archive {
	counter := func(name, help string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: "topicfs_archive_" + name, Help: help}, []string{"request"})
	}
	return &Archive{
		requests: counter("requests_total", "Requests to the archive's store. A listing counts once, however many pages it has."),
		failures: counter("failures_total", "Those that failed."),
		bytes:    counter("bytes_total", "Bytes that those which succeeded have sent or received."),
	}
}

// Requested counts a put, get, list or delete.
func (a *Archive) Requested(request string, bytes int64, failed bool) {
	a.requests.WithLabelValues(request).Inc()
	if failures := a.failures.WithLabelValues(request); failed {
		failures.Inc()
	} else {
		a.bytes.WithLabelValues(request).Add(float64(bytes))
	}
}

// Received counts bytes of the answer to a get.
func (a *Archive) Received(bytes int) { a.bytes.WithLabelValues("get").Add(float64(bytes)) }

// Archive shows an archive's state, and how far it is behind.
func (s *Scrape) Archive(state string, lag time.Duration) {
	add := promauto.With(s.registry)
	add.NewGauge(prometheus.GaugeOpts{Name: "topicfs_archive_lag_seconds", Help: "The age of the oldest change that is not archived."}).Set(lag.Seconds())
	add.NewGauge(prometheus.GaugeOpts{
		Name: "topicfs_archive_state", Help: "1, with the state as a label.", ConstLabels: prometheus.Labels{"state": state},
	}).Set(1)
}
