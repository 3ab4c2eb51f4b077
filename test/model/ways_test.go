package model

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// A way reads all of a newly opened file, of which fstat gave the size.
type way struct {
	name string
	read func(file *os.File, size int64) ([]byte, error)
}

func ways() []way {
	return []way{
		{"read", byRead}, {"pread", byPread}, {"sendfile", bySendfile}, {"splice", bySplice},
		{"copy_file_range", byCopyFileRange}, {"a private mmap", byMmap(unix.MAP_PRIVATE)}, {"a shared mmap", byMmap(unix.MAP_SHARED)},
	}
}

func byRead(file *os.File, _ int64) ([]byte, error) { return io.ReadAll(file) }

// byPread goes from the end to the start.
func byPread(file *os.File, size int64) ([]byte, error) {
	text := make([]byte, size)
	for end := size; end > 0; {
		start := max(end-5000, 0)
		if _, err := file.ReadAt(text[start:end], start); err != nil {
			return nil, err
		}
		end = start
	}
	return text, nil
}

// copyOut repeats a system call that copies to a file in memory until it copies nothing.
func copyOut(step func(target int) (int, error)) ([]byte, error) {
	fd, err := unix.MemfdCreate("copy", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	target := os.NewFile(uintptr(fd), "copy")
	defer target.Close()
	for total := int64(0); ; {
		n, err := step(fd)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, err
		case n == 0:
			return io.ReadAll(io.NewSectionReader(target, 0, total))
		default:
			total += int64(n)
		}
	}
}

func bySendfile(file *os.File, _ int64) ([]byte, error) {
	return copyOut(func(target int) (int, error) { return unix.Sendfile(target, int(file.Fd()), nil, 1<<20) })
}

// bySplice looks at the file while its pages wait in the pipe, which must not change them.
func bySplice(file *os.File, _ int64) ([]byte, error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	defer unix.Close(pipe[0])
	defer unix.Close(pipe[1])
	looks := 3 // each may move the end
	return copyOut(func(target int) (int, error) {
		n, err := unix.Splice(int(file.Fd()), nil, pipe[1], nil, 1<<20, 0)
		if err != nil || n == 0 {
			return 0, err
		}
		if looks--; looks >= 0 {
			if _, err := file.Stat(); err != nil {
				return 0, err
			}
		}
		text := make([]byte, n)
		if _, err := unix.Read(pipe[0], text); err != nil {
			return 0, err
		}
		return unix.Write(target, text)
	})
}

// byCopyFileRange falls back on read(2) for the errors that make cp do so.
func byCopyFileRange(file *os.File, size int64) ([]byte, error) {
	text, err := copyOut(func(target int) (int, error) { return unix.CopyFileRange(int(file.Fd()), nil, target, nil, 1<<20, 0) })
	if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EINVAL) {
		return byRead(file, size)
	}
	return text, err
}

// byMmap maps the file, and then again at the size that it has grown to.
func byMmap(flags int) func(*os.File, int64) ([]byte, error) {
	return func(file *os.File, size int64) ([]byte, error) {
		first, err := mapped(file, size, flags)
		if err != nil {
			return nil, err
		}
		info, err := file.Stat()
		if err != nil {
			return nil, err
		}
		second, err := mapped(file, info.Size(), flags)
		if err == nil && !bytes.HasPrefix(second, first) {
			err = fmt.Errorf("a mapping of %d bytes does not start with the earlier one of %d", len(second), len(first))
		}
		return second, err
	}
}

func mapped(file *os.File, size int64, flags int) (text []byte, err error) {
	if size == 0 {
		return nil, nil
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, flags)
	if err != nil {
		return nil, err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("SIGBUS in a mapping of %d bytes: %v", size, fault)
		}
		err = errors.Join(err, unix.Munmap(mapping))
	}()
	return bytes.Clone(mapping), nil
}
