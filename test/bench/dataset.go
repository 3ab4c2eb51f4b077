package main

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"
)

const (
	serialDigits = 10
	keyDigits    = 7
)

// A shape says what records to make: how many, how long each value is, and over how many keys.
type shape struct {
	count, valueBytes, keys int
}

// A dataset is a file of equally long lines, `VALUE` or `KEY<TAB>VALUE`. A value is its serial
// number and then words, so it compresses about as prose does. Keys recur in a fixed cycle.
type dataset struct {
	shape
	path string
	data []byte
}

// plainRecords are the usual input: 512 MiB of 100-byte records.
func (l *lab) plainRecords() (*dataset, error) {
	return l.dataset(shape{count: l.scaled(512 * mib / 100), valueBytes: 100})
}

// dataset makes a dataset, or returns the one that an earlier row made.
func (l *lab) dataset(s shape) (*dataset, error) {
	if d := l.datasets[s]; d != nil {
		return d, nil
	}
	d := &dataset{shape: s, path: l.newPath("input")}
	file, err := os.Create(d.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := errors.Join(s.generate(bufio.NewWriterSize(file, mib)), file.Sync()); err != nil {
		return nil, err
	}
	d.data, err = unix.Mmap(int(file.Fd()), 0, s.count*s.lineBytes(), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return nil, err
	}
	l.datasets[s] = d
	return d, nil
}

func (s shape) generate(out *bufio.Writer) error {
	random := rand.New(rand.NewPCG(1, 2))
	text := prose(random, 4*mib)
	textBytes := s.valueBytes - serialDigits
	var line []byte
	for serial := range s.count {
		line = line[:0]
		if s.keys > 0 {
			line = append(appendDigits(line, s.keyOf(serial), keyDigits), '\t')
		}
		from := random.IntN(len(text) - textBytes)
		line = append(appendDigits(line, serial, serialDigits), text[from:from+textBytes]...)
		if _, err := out.Write(append(line, '\n')); err != nil {
			return err
		}
	}
	return out.Flush()
}

// keyOf steps by a prime above any number of keys, so each run of that many records has every key once.
func (s shape) keyOf(serial int) int {
	return serial * 15_485_863 % s.keys
}

func (s shape) keyName(serial int) string {
	return fmt.Sprintf("%0*d", keyDigits, s.keyOf(serial))
}

func prose(random *rand.Rand, size int) []byte {
	words := make([][]byte, 5000)
	for i := range words {
		for range 2 + random.IntN(8) {
			words[i] = append(words[i], byte('a'+random.IntN(26)))
		}
	}
	frequency := rand.NewZipf(random, 1.1, 2, uint64(len(words)-1))
	var text []byte
	for len(text) < size {
		text = append(append(text, words[frequency.Uint64()]...), ' ')
	}
	return text
}

func appendDigits(line []byte, number, digits int) []byte {
	line = append(line, make([]byte, digits)...)
	for i := len(line) - 1; number > 0; i, number = i-1, number/10 {
		line[i] = byte(number % 10)
	}
	for i := len(line) - digits; i < len(line); i++ {
		line[i] += '0'
	}
	return line
}

func (s shape) lineBytes() int {
	if s.keys > 0 {
		return keyDigits + 1 + s.valueBytes + 1
	}
	return s.valueBytes + 1
}

// line returns a line with its newline. Past the end, the lines start over.
func (d *dataset) line(i int) []byte {
	from := i % d.count * d.lineBytes()
	return d.data[from : from+d.lineBytes()]
}

// first returns the first n records, or all if there are fewer. The file at its path still has all.
func (d *dataset) first(n int) *dataset {
	head := *d
	head.count = min(max(n, 1), d.count)
	head.data = d.data[:head.count*d.lineBytes()]
	return &head
}

// last returns the bytes of the last n lines.
func (d *dataset) last(n int) []byte {
	return d.data[(d.count-n)*d.lineBytes():]
}
