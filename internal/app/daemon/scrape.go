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
	"topicfs/internal/base/metrics"
	"topicfs/internal/groups"
	"topicfs/internal/source"
)

// scrapeTimeout keeps a silent cluster from hiding the counters.
const scrapeTimeout = 8 * time.Second

// Scraper returns a function that writes all metrics as they stand.
func Scraper(ctx context.Context, e *engine.Engine, m *metrics.Metrics) func(io.Writer) error {
	ages := new(pendingAges)
	return func(w io.Writer) error {
		ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
		defer cancel()
		s := gauges{metrics.NewScrape()}
		if e.Source().Traits().SegmentFiles {
			s.addStatuses(ctx, e)
		} else { // a cluster's status takes several requests for each partition
			s.addBounds(ctx, e)
		}
		ages.add(ctx, e, s.Scrape, s.addGroups(ctx, e))
		if status, hasArchive := source.ArchiveStatus(e.Source()); hasArchive {
			s.Archive(string(status.State), status.Lag)
		}
		return m.Write(w, s.Scrape)
	}
}

// gauges gathers the state of a source, and goes on past whatever cannot be read.
type gauges struct{ *metrics.Scrape }

func (s *gauges) succeeded(err error) bool {
	if source.UnlessGone(err) != nil {
		s.Unreadable()
	}
	return err == nil
}

func (s *gauges) addStatuses(ctx context.Context, e *engine.Engine) {
	names, err := e.Topics(ctx)
	s.succeeded(err)
	for _, name := range names {
		topic, err := e.Topic(ctx, name)
		if !s.succeeded(err) {
			continue
		}
		for number := range topic.Info().Partitions {
			partition, err := topic.Partition(number)
			if !s.succeeded(err) {
				continue
			}
			if status, err := partition.Status(ctx); s.succeeded(err) {
				s.Bounds(name, number, status.StartOffset, status.StableOffset)
				s.Size(name, number, status.Segments, status.Bytes)
				if open := status.Transactions; len(open) > 0 {
					s.Transaction(name, number, open[0].ID, e.Options().Now().Sub(open[0].Began))
				}
			}
		}
	}
}

func (s *gauges) addBounds(ctx context.Context, e *engine.Engine) {
	byTopic, err := e.Source().ListBounds(ctx, nil)
	s.succeeded(err)
	for name, partitions := range byTopic {
		for number, bounds := range partitions {
			if s.succeeded(bounds.Err) {
				s.Bounds(name, number, bounds.Start, bounds.End)
			}
		}
	}
}

func (s *gauges) addGroups(ctx context.Context, e *engine.Engine) []groups.Position {
	commits, err := groups.Of(e.Source()).Commits(ctx, nil)
	s.succeeded(err)
	positions, err := groups.Of(e.Source()).Positions(ctx, commits)
	s.succeeded(err)
	for _, p := range positions {
		if p.Missed > 0 {
			s.countMissed(ctx, e, p)
		}
		if p.End != groups.Unknown {
			s.Lag(p.Topic, p.Group, p.Partition, p.Lag())
		}
	}
	return positions
}

// countMissed asks the topic for the group's position, since that is where records that a group has missed are counted.
func (s *gauges) countMissed(ctx context.Context, e *engine.Engine, p groups.Position) {
	if topic, err := e.Topic(ctx, p.Topic); s.succeeded(err) {
		_, err = topic.Positions(ctx, p.Group, p.Partition)
		s.succeeded(err)
	}
}

// serveMetrics answers GET /metrics until stop is called.
func (s *server) serveMetrics(scrape func(io.Writer) error) (stop func(), err error) {
	listener, err := s.keptSocket(metricsName, func() (*net.TCPAddr, error) { return net.ResolveTCPAddr("tcp", s.MetricsAddress) })
	if err != nil {
		return nil, fmt.Errorf("--metrics-listen: %w", err)
	}
	if !s.session.Succeeds() {
		s.log.Info(fmt.Sprintf("metrics are at http://%s/metrics", listener.Addr()))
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
