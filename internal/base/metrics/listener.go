package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Listener counts what Kafka's clients do.
type Listener struct {
	open                          prometheus.Gauge
	opened, refused               prometheus.Counter
	requests, requestTime, errors *prometheus.CounterVec
}

// NewListener adds those series, which only a process that serves clients shows. It is called at most once.
func (m *Metrics) NewListener() *Listener {
	var registry prometheus.Registerer // without one, the series are counted but never shown
	if m != nil {
		registry = m.registry
	}
	opts := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Name: "topicfs_kafka_" + name, Help: help}
	}
	add, byRequest := promauto.With(registry), []string{"request"}
	return &Listener{
		open:   add.NewGauge(prometheus.GaugeOpts(opts("connections", "Clients' connections that are open."))),
		opened: add.NewCounter(opts("connections_total", "Connections that clients have opened.")),
		refused: add.NewCounter(opts("connections_refused_total",
			"Connections that were closed for a bad request, a limit or a lack of rights.")),
		requests:    add.NewCounterVec(opts("requests_total", "Clients' requests that were handled."), byRequest),
		requestTime: add.NewCounterVec(opts("request_seconds_total", "Time spent on them, with their waits for records or members."), byRequest),
		errors: add.NewCounterVec(opts("errors_total", "Topics, partitions and other entries that were refused, by Kafka's error."),
			[]string{"error"}),
	}
}

// Connected counts a new connection.
func (l *Listener) Connected() {
	l.opened.Inc()
	l.open.Inc()
}

// Disconnected counts its end.
func (l *Listener) Disconnected(refused bool) {
	l.open.Dec()
	if refused {
		l.refused.Inc()
	}
}

// Handled counts a request, by Kafka's name for it.
func (l *Listener) Handled(request string, took time.Duration) {
	l.requests.WithLabelValues(request).Inc()
	l.requestTime.WithLabelValues(request).Add(took.Seconds())
}

// Refused counts an error in an answer, by Kafka's name for it.
func (l *Listener) Refused(name string) { l.errors.WithLabelValues(name).Inc() }
