package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"topicfs/test/bench/report"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30

	// patience turns a server that hangs into a failure.
	patience = 2 * time.Minute
	// rowPatience does the same for a whole row.
	rowPatience = 15 * time.Minute
)

// A lab is one run of the benchmark: its scratch folder, its results, and what its rows share.
type lab struct {
	options
	ctx    context.Context
	dir    string
	row    string
	report report.Report
	names  int

	peerVersions []string

	datasets map[shape]*dataset
	// These start on first use and last to the end of the run.
	local      func() (*mount, error)
	idle       func() (string, error)
	kafka      func() (*kafkaBroker, error)
	kafkaTools func() (*toolRunner, error)
	redis      func() (*redisServer, error)
	nats       func() (*natsServer, error)
	bigLog     func() (*filledLog, error)

	mu       sync.Mutex
	cleanups []func()
}

func newLab(ctx context.Context, opts options) (*lab, error) {
	scratch, err := filepath.Abs(opts.scratch)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(scratch, "topicfs-bench-")
	if err != nil {
		return nil, err
	}
	l := &lab{options: opts, ctx: ctx, dir: dir, datasets: map[shape]*dataset{}}
	l.local = sync.OnceValues(func() (*mount, error) { return l.mountNew() })
	l.idle = sync.OnceValues(l.startIdleFUSE)
	l.kafka = sync.OnceValues(l.startWarmKafka)
	l.kafkaTools = sync.OnceValues(l.startToolRunner)
	l.redis = sync.OnceValues(l.startRedis)
	l.nats = sync.OnceValues(func() (*natsServer, error) { return l.startNATS(false) })
	l.bigLog = sync.OnceValues(func() (*filledLog, error) { return l.fillLog(10 * gib) })
	l.atClose(func() { warn(os.RemoveAll(dir)) })
	return l, nil
}

func (l *lab) atClose(cleanup func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cleanups = append(l.cleanups, cleanup)
}

func (l *lab) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, cleanup := range slices.Backward(l.cleanups) {
		cleanup()
	}
}

// runRow notes a row's failure in the report. It returns an error only if the run cannot go on.
func (l *lab) runRow(r row) error {
	l.row = r.name
	started, first := time.Now(), len(l.report.Metrics)
	done := make(chan error, 1)
	go func() { done <- r.run(l) }()
	select {
	case err := <-done:
		l.note(err)
	case <-time.After(rowPatience):
		return fmt.Errorf("row %s hangs", r.name)
	case <-l.ctx.Done():
	}
	if l.ctx.Err() != nil {
		return errors.New("interrupted")
	}
	log.Printf("%s took %.0f s", r.name, time.Since(started).Seconds())
	for _, metric := range l.report.Metrics[first:] {
		log.Print("  ", metric.Summary())
	}
	return nil
}

func (l *lab) note(failure error) {
	if failure != nil && l.ctx.Err() == nil {
		log.Printf("FAILED %s: %v", l.row, failure)
		l.report.Failures = append(l.report.Failures, fmt.Sprintf("%s: %v", l.row, failure))
	}
}

// A contender is one party to a comparison. Each call of run adds one sample to the row's metrics.
type contender struct {
	name string
	run  func() error
}

// interleave gives each contender a turn in each round, starting each round with the next one. A
// contender that fails is out, and the others go on.
func (l *lab) interleave(rounds int, contenders ...contender) {
	failed := make([]bool, len(contenders))
	for round := range rounds {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			if failed[i] || l.ctx.Err() != nil {
				continue
			}
			if err := errors.Join(l.settle(), contenders[i].run()); err != nil {
				failed[i] = true
				l.note(fmt.Errorf("%s: %w", contenders[i].name, err))
			}
		}
	}
}

// newName returns a name that no topic or file of this run has had.
func (l *lab) newName(prefix string) string {
	l.names++
	return fmt.Sprintf("%s%d", prefix, l.names)
}

func (l *lab) newPath(prefix string) string {
	return filepath.Join(l.dir, l.newName(prefix))
}

func (l *lab) scaled(n int) int {
	return max(int(float64(n)*l.scale), 1)
}

func (l *lab) scaledTime(d time.Duration) time.Duration {
	return max(time.Duration(float64(d)*l.scale), d/20)
}

// await polls often enough to time a mount by.
func (l *lab) await(what string, done func() (bool, error)) error {
	started := time.Now()
	for time.Since(started) < patience && l.ctx.Err() == nil {
		if ok, err := done(); ok || err != nil {
			return err
		}
		time.Sleep(max(200*time.Microsecond, time.Since(started)/50))
	}
	return fmt.Errorf("gave up waiting for %s", what)
}

func timed(work func() error) (time.Duration, error) {
	started := time.Now()
	err := work()
	return time.Since(started), err
}

func perSecond(count int, elapsed time.Duration) float64 {
	return float64(count) / elapsed.Seconds()
}

func micros(d time.Duration) float64 {
	return float64(d) / float64(time.Microsecond)
}

// warn is for errors in cleaning up, which spoil no figure.
func warn(err error) {
	if err != nil {
		log.Print("warning: ", err)
	}
}
