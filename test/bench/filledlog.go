package main

import (
	"errors"
	"io"
	"os"
	"strconv"
	"time"
)

// A filledLog is a data folder with one partition that holds a dataset over and over, in segments of
// a thousandth of 10 GiB. It is not mounted between uses.
type filledLog struct {
	mount   *mount
	topic   *mountedTopic
	in      *dataset
	records int
	marks   []mark
	// peakMiB is the most anonymous memory that the daemon had while it was filled.
	peakMiB float64
}

// A mark is a time that all records before an offset are older than, and no later one.
type mark struct {
	at     time.Time
	offset int
}

// storedBytes is about what a 100-byte record takes on disk.
const storedBytes = 110

func (l *lab) fillLog(size int) (f *filledLog, err error) {
	f = &filledLog{records: max(l.scaled(size/storedBytes), 100)}
	if f.in, err = l.plainRecords(); err != nil {
		return nil, err
	}
	if f.mount, err = l.mountNew(); err != nil {
		return nil, err
	}
	if f.topic, err = f.mount.createTopic(spec{}, "segment.bytes="+strconv.Itoa(max(l.scaled(10*gib/1000), mib))); err != nil {
		return nil, err
	}
	f.peakMiB, err = peakAnonymousMiB(f.mount.pid(), f.fill)
	return f, errors.Join(err, f.mount.stop())
}

func (f *filledLog) fill() error {
	const marks = 32
	writer, err := f.topic.writer()
	if err != nil {
		return err
	}
	defer writer.Close()
	width := f.in.lineBytes()
	for part := range marks {
		offset, end := f.records*part/marks, f.records*(part+1)/marks
		time.Sleep(2 * time.Millisecond)
		f.marks = append(f.marks, mark{time.Now(), offset})
		for offset < end {
			from := offset % f.in.count
			count := min(end-offset, f.in.count-from, mib/width)
			if _, err := writer.Write(f.in.data[from*width : (from+count)*width]); err != nil {
				return err
			}
			offset += count
		}
	}
	return nil
}

// readRecord checks that a view starts with the record at an offset.
func (f *filledLog) readRecord(path string, offset int) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	line := make([]byte, f.in.lineBytes())
	if _, err := io.ReadFull(file, line); err != nil {
		return err
	}
	return same(line, f.in.line(offset))
}
