package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"topicfs/test/bench/report"
)

// everydayRecords are 64 MB of 100-byte lines, which programs with small buffers get through in a moment.
func (l *lab) everydayRecords() (*dataset, error) {
	return l.dataset(shape{count: l.scaled(640_000), valueBytes: 100})
}

// A program is a shell command with a name. It takes its paths as $1 and $2.
type program struct{ name, script string }

func lineCounters() []program {
	return []program{
		{"`wc -l`", `exec wc -l < "$1"`},
		{"mawk", `exec mawk 'END {print NR}' "$1"`},
		// It times itself, since starting Python would take longer than the reading.
		{"Python", `exec python3 -c 'import sys, time; t = time.perf_counter(); print(sum(1 for _ in open(sys.argv[1])), time.perf_counter() - t)' "$1"`},
	}
}

func (l *lab) countLines(p program, path string, want int) (time.Duration, error) {
	var out bytes.Buffer
	took, err := timed(func() error { return l.command(&out, "sh", "-c", p.script, p.name, path) })
	count, seconds, selfTimed := strings.Cut(strings.TrimSpace(out.String()), " ")
	if err == nil && count != strconv.Itoa(want) {
		err = fmt.Errorf("%s counted %s lines of %d", p.name, count, want)
	}
	if err == nil && selfTimed {
		return time.ParseDuration(seconds + "s")
	}
	return took, err
}

func millis(d time.Duration) float64 { return micros(d) / 1000 }

func rereadRow(l *lab) error {
	in, err := l.everydayRecords()
	if err != nil {
		return err
	}
	t, err := l.createLocal(spec{})
	if err != nil {
		return err
	}
	defer func() { warn(t.remove()) }()
	if _, err := t.load(in); err != nil {
		return err
	}
	if err := t.tell("ctl", "roll"); err != nil {
		return err
	}
	// Each change comes before a read, and returns the number of lines that the view then has.
	lines, deleted := in.count, 0
	unchanged := func() (int, error) { return in.count, nil }
	grown := func() (int, error) {
		const more = 100
		lines += more
		return lines, t.tell("0/append", slices.Repeat([]string{strings.Repeat("x", in.valueBytes)}, more)...)
	}
	trimmed := func() (int, error) {
		lines, deleted = lines-1, deleted+1
		return lines, errors.Join(t.tell("0/ctl", fmt.Sprint("delete-before ", deleted)), l.primeMemory(len(in.data)))
	}
	// The targets are in the order of lineCounters.
	within := func(limit, aim float64) report.Target { return report.Within(limit, plainFile).Aim(aim) }
	closed := slices.Repeat([]report.Target{within(1.5, 1)}, 3)
	growing := []report.Target{within(4, 1.5), within(3, 1.5), within(1.5, 1.5)}
	for _, view := range []struct {
		name, path string
		change     func() (int, error)
		targets    []report.Target
	}{
		{"a closed range, read again", t.path("0/offset/0-%d", in.count-1), unchanged, closed},
		{"a closed part, read again", t.path("0/parts/%020d.txt", 0), unchanged, closed},
		{"`log`, which has grown since its last read", t.path("0/log"), grown, growing},
		{"`log`, with nothing cached after retention", t.path("0/log"), trimmed, growing},
	} {
		for i, p := range lineCounters() {
			changeAndCount := func() (time.Duration, error) {
				want, err := view.change()
				if err != nil {
					return 0, err
				}
				return l.countLines(p, view.path, want)
			}
			if _, err := changeAndCount(); err != nil {
				return err
			}
			times := l.report.New(report.Metric{Title: p.name + " on " + view.name, Unit: report.Milliseconds, Targets: view.targets[i : i+1]})
			reader := func(name string, count func() (time.Duration, error)) contender {
				return contender{name, func() error {
					took, err := count()
					if err == nil {
						times.Add(name, millis(took))
					}
					return err
				}}
			}
			countPlain := func() (time.Duration, error) { return l.countLines(p, in.path, in.count) }
			l.interleave(l.rounds, reader(topicfs, changeAndCount), reader(plainFile, countPlain))
		}
	}
	return nil
}

func filtersRow(l *lab) error {
	in, err := l.everydayRecords()
	if err != nil {
		return err
	}
	m, err := l.local()
	if err != nil {
		return err
	}
	for _, p := range []program{
		{"mawk", `exec mawk '{print}' "$1" >> "$2"`},
		{"`sed`", `exec sed -n p "$1" >> "$2"`},
		{"`grep`", `exec grep 0 "$1" >> "$2"`},
	} {
		used := l.report.New(report.Metric{
			Title: "CPU of " + p.name + " writing to `append`", Unit: report.Milliseconds,
			Targets: []report.Target{report.Within(3, plainFile).Aim(2)}, Note: "The program's and the daemon's together.",
		})
		l.interleave(l.rounds, l.field([]system{l.topicfsSystem(), l.plainSystem()}, func(s system) error {
			return s.withTopic(spec{}, func(t topic) error {
				if err := l.primeMemory(len(in.data)); err != nil {
					return err
				}
				cpu, err := cpuWithDaemon(exec.CommandContext(l.ctx, "sh", "-c", p.script, p.name, in.path, t.(appendFile).appendPath()), m)
				if err := errors.Join(err, t.check(in, expect(in.data))); err != nil {
					return err
				}
				used.Add(s.name, millis(cpu))
				return nil
			})
		})...)
	}
	return nil
}

func cpuWithDaemon(cmd *exec.Cmd, m *mount) (time.Duration, error) {
	daemon := family(m.pid())
	before, err := cpuTime(daemon)
	if err := errors.Join(err, runQuietly(cmd)); err != nil {
		return 0, err
	}
	after, err := cpuTime(daemon)
	return after - before + cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), err
}

// requestsRow counts the server's write calls, of which each reply takes one.
func requestsRow(l *lab) error {
	const reads = 100
	m, err := l.local()
	if err != nil {
		return err
	}
	t, err := m.createTopic(spec{keyed: true}, "cleanup.policy=compact")
	if err != nil {
		return err
	}
	defer func() { warn(t.remove()) }()
	server, err := os.ReadFile(m.dir + "/.topicfs/server.pid")
	if err := errors.Join(err, t.tell("append.kv", "K\tv")); err != nil {
		return err
	}
	written := func() (int, error) {
		return strconv.Atoi(procField(fmt.Sprintf("/proc/%s/io", bytes.TrimSpace(server)), "syscw"))
	}
	requests := l.report.New(report.Metric{
		Title: "Requests for `cat keys/K`", Unit: report.PerRecord, Targets: []report.Target{report.Limit(5).Aim(4)},
		Note: "Replies and notifications, by the server's count of write calls.",
	})
	var counts []float64
	for range reads {
		var out bytes.Buffer
		before, err := written()
		if err := errors.Join(err, l.command(&out, "cat", t.path("keys/K")), same(out.Bytes(), []byte("v"))); err != nil {
			return err
		}
		time.Sleep(5 * time.Millisecond) // RELEASE comes after the close has returned
		after, err := written()
		if err != nil {
			return err
		}
		counts = append(counts, float64(after-before))
	}
	requests.Add(topicfs, report.Quantile(counts, 0.5))
	return nil
}
