package main

import (
	"bufio"
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"topicfs/test/bench/report"
)

// threeTopics is a data folder whose topics take turns to get a dataset's records, at a steady rate. It is not mounted between uses.
type threeTopics struct {
	mount   *mount
	topics  []*mountedTopic
	in      *dataset
	records int
}

const recordsPerSecond = 300

func timestampOf(serial int) int64 {
	const startOf2026 = 1_767_225_600_000
	return startOf2026 + int64(serial)*1000/recordsPerSecond
}

func (l *lab) fillThreeTopics(size int) (f *threeTopics, err error) {
	f = &threeTopics{records: max(l.scaled(size/storedBytes), 600*recordsPerSecond)}
	if f.in, err = l.plainRecords(); err != nil {
		return nil, err
	}
	if f.mount, err = l.mountNew(); err != nil {
		return nil, err
	}
	for turn := 0; turn < 3 && err == nil; turn++ {
		err = f.addTopic(turn)
	}
	return f, errors.Join(err, f.mount.stop())
}

func (f *threeTopics) addTopic(turn int) error {
	t, err := f.mount.createTopic(spec{})
	if err != nil {
		return err
	}
	f.topics = append(f.topics, t)
	file, err := os.OpenFile(t.path("append.jsonl"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(file, mib)
	for serial := turn; serial < f.records; serial += 3 {
		line := strconv.AppendInt(append(out.AvailableBuffer(), `{"timestamp":`...), timestampOf(serial), 10)
		_, _ = out.Write(append(append(append(line, `,"value":"`...), withoutNewline(f.in.line(serial))...), "\"}\n"...)) // Flush has the error
	}
	return errors.Join(out.Flush(), file.Close())
}

func (f *threeTopics) whileMounted(work func() (time.Duration, error)) (time.Duration, error) {
	if err := f.mount.start(); err != nil {
		return 0, err
	}
	took, err := work()
	return took, errors.Join(err, f.mount.stop())
}

func (f *threeTopics) readFiveMinutes() (time.Duration, error) {
	const count = 300 * recordsPerSecond
	var names []string
	for _, t := range f.topics {
		names = append(names, filepath.Base(t.dir))
	}
	first := rand.N(f.records - count)
	var want []byte
	for serial := first; serial < first+count; serial++ {
		want = append(want, f.in.line(serial)...)
	}
	view := filepath.Join(f.mount.dir, strings.Join(names, ","), "time", strconv.FormatInt(timestampOf(first), 10)+"..+5m")
	read := expect(want)
	took, err := timed(func() error { return readFile(view, read) })
	return took, errors.Join(err, read.finish())
}

// fileStates returns each file of the data folder, by its path.
func (f *threeTopics) fileStates() (map[string]fs.FileInfo, error) {
	files := map[string]fs.FileInfo{}
	return files, filepath.WalkDir(f.mount.source, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path], err = entry.Info()
		}
		return err
	})
}

// eraseOne erases a record of the first segment, and counts the bytes of that and of all files that are new or have changed.
func (f *threeTopics) eraseOne(written *report.Metric, segment string) (time.Duration, error) {
	t, offset := f.topics[rand.N(3)], strconv.Itoa(rand.N(1000))
	before, err := f.fileStates()
	if err != nil {
		return 0, err
	}
	took, err := timed(func() error { return t.tell("0/ctl", "erase "+offset) })
	after, failure := f.fileStates()
	if _, found := os.Stat(t.path("0/offset/%s", offset)); !errors.Is(found, fs.ErrNotExist) {
		failure = errors.New("the record is still there")
	}
	var changed int64
	for path, now := range after {
		if was := before[path]; was == nil || !os.SameFile(was, now) || !was.ModTime().Equal(now.ModTime()) {
			changed += now.Size()
		}
	}
	written.Add(topicfs, float64(changed)/mib)
	written.Add(segment, float64(before[filepath.Join(t.onDisk, "00000000000000000000.log")].Size())/mib)
	return took, errors.Join(err, failure)
}

func incidentRow(l *lab) error {
	const smallName, segment = "topicfs, 100 MiB", "its segment"
	big, err := l.fillThreeTopics(10 * gib)
	if err != nil {
		return err
	}
	defer big.mount.discard()
	small, err := l.fillThreeTopics(100 * mib)
	if err != nil {
		return err
	}
	defer small.mount.discard()

	times := l.growth("Five minutes out of 10 GiB in three topics, straight after a mount", report.Within(2, smallName))
	times.Note = "They hold 90,000 records in both."
	l.interleave(3*l.rounds,
		sample(times, topicfs, func() (time.Duration, error) { return big.whileMounted(big.readFiveMinutes) }),
		sample(times, smallName, func() (time.Duration, error) { return small.whileMounted(small.readFiveMinutes) }),
	)
	written := l.report.New(report.Metric{Title: "Files that erasing one record in 10 GiB writes", Unit: report.MiB, Targets: []report.Target{report.Within(1.05, segment)}})
	erasing := l.report.New(report.Metric{Title: "Erasing that record", Unit: report.Microseconds})
	l.interleave(min(l.rounds, 3), sample(erasing, topicfs, func() (time.Duration, error) {
		return big.whileMounted(func() (time.Duration, error) { return big.eraseOne(written, segment) })
	}))
	return nil
}

// historyRow gives each search as the rate at which it gets through the whole topic.
func historyRow(l *lab) error {
	const again, bulk = "topicfs, another key afterwards", "`cat log.kv`"
	in, err := l.dataset(shape{count: l.scaled(5_000_000), valueBytes: 100, keys: l.scaled(500_000)})
	if err != nil {
		return err
	}
	rates := l.rate("The first `history/KEY` in 5 million records", report.Times(1, bulk))
	rates.Note = "The key has ten records. The first search makes the index that later ones use."
	search := func(t *mountedTopic, name string) error {
		first := rand.N(in.keys)
		var want, got bytes.Buffer
		for serial := first; serial < in.count; serial += in.keys {
			want.Write(in.line(serial))
		}
		took, err := timed(func() error { return readFile(t.path("history/%s.kv", in.keyName(first)), &got) })
		rates.Add(name, perSecond(in.count, took))
		return errors.Join(err, same(got.Bytes(), want.Bytes()))
	}
	onNewTopic := func(name string, work func(*mountedTopic) error) contender {
		return contender{name, func() error {
			t, err := l.createLocal(spec{keyed: true})
			if err != nil {
				return err
			}
			if _, err = t.load(in); err == nil {
				err = errors.Join(t.tell("ctl", "flush"), work(t))
			}
			return errors.Join(err, t.remove())
		}}
	}
	l.interleave(l.rounds,
		onNewTopic(topicfs, func(t *mountedTopic) error { return errors.Join(search(t, topicfs), search(t, again)) }),
		onNewTopic(bulk, func(t *mountedTopic) error {
			_, err := t.drain(in) // which measures the view
			took, failure := t.drain(in)
			rates.Add(bulk, perSecond(in.count, took))
			return errors.Join(err, failure)
		}),
	)
	return nil
}
