package main

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

const serveIdleCommand = "serve-idle-fuse"

// serveIdleFUSE mounts, with topicfs's own options, a filesystem that does nothing: the cost of FUSE
// alone. Its path to a file is as deep as topicfs's. In any folder two levels down, the file named N
// has N bytes, whatever the buffer held before, and drops what is written to it.
func serveIdleFUSE(ctx context.Context, dir string) error {
	var never time.Duration
	mounted, err := fs.Mount(dir, &idleFolder{}, &fs.Options{
		EntryTimeout: &never,
		AttrTimeout:  &never,
		MountOptions: fuse.MountOptions{
			DirectMount:       true,
			MaxWrite:          mib,
			MaxBackground:     1024,
			DisableXAttrs:     true,
			ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_DIRECT_IO_ALLOW_MMAP,
		},
	})
	if err != nil {
		return err
	}
	<-ctx.Done()
	return mounted.Unmount()
}

type idleFolder struct {
	fs.Inode
	depth int
}

func (f *idleFolder) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if f.depth < 2 {
		out.Mode = 0o755
		out.SetEntryTimeout(time.Hour)
		out.SetAttrTimeout(time.Hour)
		return f.NewInode(ctx, &idleFolder{depth: f.depth + 1}, fs.StableAttr{Mode: fuse.S_IFDIR}), 0
	}
	size, err := strconv.ParseInt(name, 10, 64)
	if err != nil {
		return nil, syscall.ENOENT
	}
	file := &idleFile{size: size}
	file.describe(&out.Attr)
	return f.NewInode(ctx, file, fs.StableAttr{Mode: fuse.S_IFREG}), 0
}

type idleFile struct {
	fs.Inode
	size int64
}

var _ interface {
	fs.NodeGetattrer
	fs.NodeOpener
	fs.NodeReader
	fs.NodeWriter
} = (*idleFile)(nil)

func (f *idleFile) describe(attr *fuse.Attr) {
	attr.Mode, attr.Size, attr.Blksize = 0o644, uint64(f.size), mib
}

func (f *idleFile) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	f.describe(&out.Attr)
	return 0
}

func (f *idleFile) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_DIRECT_IO, 0
}

func (f *idleFile) Read(_ context.Context, _ fs.FileHandle, buffer []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	return fuse.ReadResultData(buffer[:min(int64(len(buffer)), max(f.size-offset, 0))]), 0
}

func (f *idleFile) Write(_ context.Context, _ fs.FileHandle, data []byte, _ int64) (uint32, syscall.Errno) {
	return uint32(len(data)), 0
}

func (l *lab) startIdleFUSE() (string, error) {
	dir := l.newPath("idle")
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	l.atClose(func() { detach(dir) })
	_, err := l.startServer(self(serveIdleCommand, dir), func() bool { return isFUSE(dir) })
	return filepath.Join(dir, "topic", "0"), err
}

func (l *lab) idleSystem() system {
	return system{idleFUSE, func(spec) (topic, error) {
		dir, err := l.idle()
		return idleTopic{&fileTopic{lab: l, copier: []string{"cat"}, appendTo: filepath.Join(dir, "0")}}, err
	}}
}

// An idleTopic keeps nothing, so there is nothing to check or remove.
type idleTopic struct{ *fileTopic }

func (t idleTopic) drain(in *dataset) (time.Duration, error) {
	t.readFrom = filepath.Join(filepath.Dir(t.appendTo), strconv.Itoa(len(in.data)))
	return t.fileTopic.drain(in)
}

func (idleTopic) check(*dataset, verifier) error { return nil }

func (idleTopic) remove() error { return nil }
