package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"topicfs/test/bench/report"
)

const (
	archivePartitions = 100
	// A paced writer stores 100 records of 100 bytes each millisecond, which is 10 MB a second.
	pacedRecords = 100
	unarchived   = "topicfs without an archive"
)

// archiveRow fills one archive with 10 GiB: half in one partition's whole segments, and half in the open segments of 100 partitions.
func archiveRow(l *lab) error {
	store, stop, err := l.startObjectStore()
	if err != nil {
		return err
	}
	defer stop()
	in, err := l.plainRecords()
	if err != nil {
		return err
	}
	const location = "s3://bucket/bench"
	m, err := l.mountSource(l.newPath("data"), "--archive", location)
	if err != nil {
		return err
	}
	defer m.discard()
	wide, wideErr := m.createTopic(spec{partitions: archivePartitions})
	long, longErr := m.createTopic(spec{})
	if err := errors.Join(wideErr, longErr); err != nil {
		return err
	}
	if err := l.watchMemory(m, "while 10 GiB are written and archived", func() error { return l.fillArchive(m, in, wide, long) }); err != nil {
		return err
	}
	if err := l.watchMemory(m, "at 10 MB/s", func() error { return l.writePaced(m, in, wide) }); err != nil {
		return err
	}
	sizes := map[string]int64{}
	keys, err := store.segments("bench", filepath.Base(long.onDisk))
	for _, key := range keys {
		base, _, _ := strings.Cut(filepath.Base(key), ".")
		info, statErr := os.Stat(filepath.Join(long.onDisk, base+".log"))
		if err = errors.Join(err, statErr); statErr == nil {
			sizes[key] = info.Size()
		}
	}
	if err != nil {
		return err
	}
	// The last minutes are still in points, each of which a restore must read.
	m.halt()
	detach(m.dir)
	if err := errors.Join(os.RemoveAll(m.source), l.settle()); err != nil {
		return err
	}
	return l.measureRestored(store, location, filepath.Base(wide.dir), filepath.Base(long.dir), sizes)
}

func (l *lab) watchMemory(m *mount, when string, work func() error) error {
	peak, err := peakAnonymousMiB(m.pid(), work)
	l.bounded("The daemon's peak anonymous memory with an archive, "+when, report.MiB, 256).Add(topicfs, peak)
	return err
}

var lagPattern = regexp.MustCompile(`lag_ms=(\d+)\n(?s:.*)trouble=(.*)`)

func (m *mount) archiveLagMs() (float64, error) {
	text, err := os.ReadFile(filepath.Join(m.dir, ".topicfs", "archive"))
	found := lagPattern.FindSubmatch(text)
	if err != nil || found == nil || len(found[2]) > 0 {
		return 0, errors.Join(err, fmt.Errorf("the archive's status: %s", text))
	}
	return strconv.ParseFloat(string(found[1]), 64)
}

func (m *mount) awaitArchive() error {
	for range 6000 {
		if lag, err := m.archiveLagMs(); err != nil || lag == 0 {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
	return errors.New("the archive has not caught up in ten minutes")
}

func (m *mount) archiveRequests(request string) (float64, error) {
	text, err := os.ReadFile(filepath.Join(m.dir, ".topicfs", "metrics"))
	found := regexp.MustCompile(`topicfs_archive_requests_total\{request="` + request + `"\} (\S+)`).FindSubmatch(text)
	if found == nil {
		return 0, err
	}
	return strconv.ParseFloat(string(found[1]), 64)
}

func (l *lab) fillArchive(m *mount, in *dataset, wide, long *mountedTopic) error {
	const copies = 10 // of 512 MiB, to each
	for range copies {
		if err := errors.Join(wide.appendFile(in.path), long.appendFile(in.path)); err != nil {
			return err
		}
	}
	if err := errors.Join(long.tell("ctl", "roll"), m.awaitArchive()); err != nil {
		return err
	}
	return l.await("the upload of whole segments", func() (bool, error) {
		before, err := m.archiveRequests("put")
		time.Sleep(l.scaledTime(10 * time.Second))
		after, afterErr := m.archiveRequests("put")
		return before == after, errors.Join(err, afterErr)
	})
}

// writePaced takes turns with a mount that has no archive. A writer's speed is its bytes over the time that its writes take.
func (l *lab) writePaced(m *mount, in *dataset, wide *mountedTopic) error {
	plain, err := l.createLocal(spec{partitions: archivePartitions})
	if err != nil {
		return err
	}
	defer func() { warn(plain.remove()) }()
	speed := l.report.New(report.Metric{
		Title: "A writer's speed at 10 MB/s over 100 partitions, with an archive", Unit: report.MBPerSecond, Targets: []report.Target{report.Times(0.9, unarchived)},
		Note: "Its bytes over the time that its writes take. MinIO shares the two cores and the disk.",
	})
	lag := l.bounded("How far the archive is behind meanwhile, at p99", report.Milliseconds, 2000)
	puts := l.bounded("Its PUTs in a second", report.Requests, 2)
	duration := l.scaledTime(20 * time.Second)
	for range l.rounds {
		rate, _, err := pace(plain, in, duration, func() (float64, error) { return 0, nil })
		if err != nil {
			return err
		}
		speed.Add(unarchived, rate)
		if err := l.settle(); err != nil {
			return err
		}
		before, beforeErr := m.archiveRequests("put")
		rate, lags, err := pace(wide, in, duration, m.archiveLagMs)
		after, afterErr := m.archiveRequests("put")
		if err := errors.Join(err, beforeErr, afterErr, m.awaitArchive(), l.settle()); err != nil {
			return err
		}
		speed.Add(topicfs, rate)
		lag.Add(topicfs, lags[len(lags)*99/100])
		puts.Add(topicfs, (after-before)/duration.Seconds())
	}
	return nil
}

// pace writes to each partition in turn, and returns the writes' MB/s and some sorted samples.
func pace(t *mountedTopic, in *dataset, duration time.Duration, sample func() (float64, error)) (rate float64, samples []float64, err error) {
	var files []*rawFile
	for number := range archivePartitions {
		file, err := openRaw(t.path("%d/append", number), os.O_WRONLY)
		if err != nil {
			return 0, nil, err
		}
		defer file.Close()
		files = append(files, file)
	}
	var chunk []byte
	for i := range pacedRecords {
		chunk = append(chunk, in.line(i)...)
	}
	var busy time.Duration
	began, count := time.Now(), int(duration.Milliseconds())
	for i := 0; i < count && err == nil; i++ {
		time.Sleep(time.Until(began.Add(time.Duration(i) * time.Millisecond)))
		var took time.Duration
		took, err = timed(func() error { _, err := files[i%len(files)].Write(chunk); return err })
		if busy += took; err == nil && i%23 == 0 {
			var value float64
			value, err = sample()
			samples = append(samples, value)
		}
	}
	slices.Sort(samples)
	return float64(count*len(chunk)) / 1e6 / busy.Seconds(), samples, err
}

func (l *lab) measureRestored(store *objectStore, location, wide, long string, sizes map[string]int64) error {
	// A reader comes first, since a restored folder soon packs what the points hold.
	if err := l.countColdRequests(location, wide, long); err != nil {
		return err
	}
	if err := l.raceColdRead(store, location, long, sizes); err != nil {
		return err
	}
	ready := l.bounded("From topicfs restore to the first synced write, with 10 GiB archived", report.Milliseconds, 3000)
	ready.Note = "One run: a second restore would start from the first one's snapshot."
	data, m := l.newPath("data"), (*mount)(nil)
	took, err := timed(func() (err error) {
		if err = l.command(nil, l.topicfs, "restore", location, data); err == nil {
			m, err = l.mountSource(data)
		}
		if err != nil {
			return err
		}
		return l.command(nil, "sh", "-c", `echo first >> "$0" && sync "$0"`, filepath.Join(m.dir, wide, "0", "append"))
	})
	if err != nil {
		return err
	}
	ready.Add(topicfs, micros(took)/1000)
	m.discard()
	return nil
}

func (l *lab) countColdRequests(location, wide, long string) error {
	requests := l.bounded("The most requests for a cold record by offset", report.Requests, 3)
	random, most := rand.New(rand.NewPCG(1, 1)), 0.0
	// As of a time, the mount does not poll.
	m, err := l.mountSource(location, "--as-of", "0s")
	if err != nil {
		return err
	}
	defer func() { warn(m.stop()) }()
	for i := range 40 {
		folder := filepath.Join(m.dir, wide, strconv.Itoa(i))
		if i < 4 {
			folder = filepath.Join(m.dir, long, "0")
		}
		info, err := os.Stat(filepath.Join(folder, "log"))
		if err != nil {
			return err
		}
		records := info.Size() / 101
		offset := random.Int64N(records)
		if i%2 == 1 { // where the points are
			offset = records - 1 - offset/100
		}
		before, beforeErr := m.archiveRequests("get")
		record, err := os.ReadFile(filepath.Join(folder, "offset", strconv.FormatInt(offset, 10)))
		after, afterErr := m.archiveRequests("get")
		if err := errors.Join(err, beforeErr, afterErr); err != nil || bytes.Count(record, []byte("\n")) != 1 {
			return errors.Join(err, fmt.Errorf("offset %d gave %q", offset, record))
		}
		most = max(most, after-before)
	}
	requests.Add(topicfs, most)
	return nil
}

func (l *lab) raceColdRead(store *objectStore, location, long string, sizes map[string]int64) error {
	const plain = "curl, ten ranges at a time"
	reads := l.report.New(report.Metric{
		Title: "Cold bulk read from an archive", Unit: report.MBPerSecond, Targets: []report.Target{report.Times(0.7, plain)},
		Note: "Both are in bytes of the segments. cat gets the records as lines, with every checksum verified.",
	})
	var megabytes float64
	for _, size := range sizes {
		megabytes += float64(size) / 1e6
	}
	m, err := l.mountSource(location)
	if err != nil {
		return err
	}
	defer func() { warn(m.stop()) }()
	return l.watchMemory(m, "in that read", func() error {
		for range l.fewRounds() {
			took, err := l.download(store, sizes)
			if err != nil {
				return err
			}
			reads.Add(plain, megabytes/took.Seconds())
			if took, err = timed(func() error { return l.command(nil, "cat", filepath.Join(m.dir, long, "0", "log")) }); err != nil {
				return err
			}
			reads.Add(topicfs, megabytes/took.Seconds())
		}
		return nil
	})
}
