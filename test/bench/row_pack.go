package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"time"

	"topicfs/test/bench/report"
)

const (
	inBulk   = "topicfs, in bulk"
	unpacked = "topicfs, before packing"
	gzipped  = "the log gzipped"
)

func packRow(l *lab) error {
	lines := accessLog(max(l.scaled(200_000), 20_000))
	text := bytes.Join(lines, nil)
	m, err := l.mountSource(l.newPath("data"), "-X", "file.delete.delay.ms=0", "-X", "log.cleaner.backoff.ms=1h")
	if err != nil {
		return err
	}
	defer m.discard()
	speed := l.report.New(report.Metric{Title: "Packing with zstd", Unit: report.MBPerSecond, Note: "Bytes of text over the time that `clean` takes."})

	for _, codec := range []string{"zstd", "uncompressed"} {
		room := l.report.New(report.Metric{
			Title: "Disk for access-log lines written singly and packed, " + codec, Unit: report.MiB,
			Targets: []report.Target{report.Within(1.3, inBulk)},
			Note:    "The sizes of all the partition's files, indexes included.",
		})
		for name, writes := range map[string][][]byte{topicfs: lines, inBulk: {text}} {
			t, err := m.createTopic(spec{}, "compression.type="+codec)
			if err != nil {
				return err
			}
			before, after, took, err := writeAndPack(t, writes)
			if err := errors.Join(err, verify(expect(text), func(out io.Writer) error { return readFile(t.readFrom, out) })); err != nil {
				return err
			}
			if room.Add(name, after); name == topicfs {
				if room.Add(unpacked, before); codec == "zstd" {
					speed.Add(topicfs, perSecond(len(text), took)/1e6)
				}
			}
		}
		if codec == "zstd" {
			var zipped bytes.Buffer
			writer := gzip.NewWriter(&zipped)
			_, err := writer.Write(text)
			if err := errors.Join(err, writer.Close()); err != nil {
				return err
			}
			room.Add(gzipped, float64(zipped.Len())/mib)
			room.Targets = append(room.Targets, report.Within(0, gzipped))
		}
	}
	return nil
}

// writeAndPack returns the partition's size in MiB before and after `clean`, and the time that it took.
func writeAndPack(t *mountedTopic, writes [][]byte) (before, after float64, took time.Duration, err error) {
	writer, err := t.writer()
	if err != nil {
		return 0, 0, 0, err
	}
	for i := 0; i < len(writes) && err == nil; i++ {
		_, err = writer.Write(writes[i])
	}
	err = errors.Join(err, writer.Close(), t.tell("ctl", "roll", "flush"))
	before, beforeErr := folderMiB(t.onDisk)
	took, cleanErr := timed(func() error { return t.tell("ctl", "clean") })
	time.Sleep(2 * time.Second) // for the checkpoint that follows a roll, which writes the indexes
	after, afterErr := folderMiB(t.onDisk)
	return before, after, took, errors.Join(err, beforeErr, cleanErr, afterErr)
}

func folderMiB(dir string) (size float64, err error) {
	err = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				size += float64(info.Size()) / mib
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // a checkpoint has renamed it
		}
		return err
	})
	return size, err
}

// accessLog makes lines in the common log format.
func accessLog(count int) (lines [][]byte) {
	random := rand.New(rand.NewPCG(3, 4))
	visitors, pages := rand.NewZipf(random, 1.2, 8, 5000), rand.NewZipf(random, 1.2, 4, 2000)
	sections, statuses := []string{"api/v1/orders", "api/v1/users", "static/images", "products"}, []int{200, 200, 200, 200, 304, 404}
	at := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for range count {
		at = at.Add(time.Duration(random.IntN(200)) * time.Millisecond)
		visitor, page := visitors.Uint64(), pages.Uint64()
		lines = append(lines, fmt.Appendf(nil, "10.0.%d.%d - - [%s] \"GET /%s/%d HTTP/1.1\" %d %d\n", visitor/256, visitor%256,
			at.Format("02/Jan/2006:15:04:05 -0700"), sections[page%4], page, statuses[random.IntN(len(statuses))], 200+page*7919%30000))
	}
	return lines
}
