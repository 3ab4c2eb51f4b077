package daemon

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
)

// scrapeTimeout keeps a silent cluster from hiding the counters.
const scrapeTimeout = 8 * time.Second

// Scraper returns a function that writes all metrics as they stand.
func Scraper(ctx context.Context, e *engine.Engine, m *metrics.Metrics) func(io.Writer) error {
	return func(w io.Writer) error {
		ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
		defer cancel()
		var s gauges
		names, err := e.Topics(ctx)
		s.succeeded(err)
		for _, name := range names {
			if topic, err := e.Topic(ctx, name); s.succeeded(err) {
				s.addPartitions(ctx, topic, e.Traits())
				s.addGroups(ctx, topic)
			}
		}
		return m.Write(w, s.State)
	}
}

// gauges gathers the state of a source, and goes on past whatever cannot be read.
type gauges struct{ metrics.State }

func (s *gauges) succeeded(err error) bool {
	if deleted := errors.Is(err, fault.NotFound) || errors.Is(err, fault.Stale); err != nil && !deleted {
		s.Unreadable++
	}
	return err == nil
}

func (s *gauges) addPartitions(ctx context.Context, topic *engine.Topic, traits engine.Traits) {
	info := topic.Info()
	for number := range info.Partitions {
		partition, err := topic.Partition(number)
		if !s.succeeded(err) {
			continue
		}
		status := engine.Status{Segments: -1, Bytes: -1}
		if traits.SegmentFiles {
			status, err = partition.Status(ctx)
		} else { // a cluster's status fetches records for their timestamps
			status.StartOffset, status.StableOffset, err = partition.Bounds(ctx)
		}
		if s.succeeded(err) {
			s.Partitions = append(s.Partitions, metrics.Partition{
				Topic: info.Name, Number: number,
				StartOffset: status.StartOffset, EndOffset: status.StableOffset, Segments: status.Segments, Bytes: status.Bytes,
			})
		}
	}
}

func (s *gauges) addGroups(ctx context.Context, topic *engine.Topic) {
	groups, err := topic.Groups(ctx)
	s.succeeded(err)
	for _, group := range groups {
		positions, err := topic.Positions(ctx, group, engine.AllPartitions)
		s.succeeded(err)
		for _, p := range positions {
			s.Positions = append(s.Positions, metrics.Position{Topic: topic.Info().Name, Group: group, Partition: p.Partition, Lag: p.End - p.Next})
		}
	}
}

func (s *server) listenForMetrics() (net.Listener, error) {
	return s.keptSocket(metricsName, func() (*net.TCPListener, error) {
		listener, err := net.Listen("tcp", s.MetricsAddress)
		if err != nil {
			return nil, err
		}
		s.log.Info(fmt.Sprintf("metrics are at http://%s/metrics", listener.Addr()))
		return listener.(*net.TCPListener), nil
	})
}

// serveMetrics answers GET /metrics until stop is called.
func (s *server) serveMetrics(scrape func(io.Writer) error) (stop func(), err error) {
	listener, err := s.listenForMetrics()
	if err != nil {
		return nil, fmt.Errorf("--metrics-listen: %w", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		var text bytes.Buffer
		if err := scrape(&text); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", metrics.ContentType)
		_, _ = text.WriteTo(w) // a scraper that has hung up needs no answer
	})
	web := &http.Server{
		Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelInfo),
	}
	go func() {
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.log.Warn("metrics are no longer served: " + err.Error())
		}
	}()
	return func() {
		// Long enough for a scrape that is under way, and short enough for those who wait on the mount.
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Millisecond)
		defer cancel()
		_ = web.Shutdown(ctx)
		_ = web.Close() // a scraper that is cut off tries again
	}, nil
}
