package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A mount is a topicfs daemon and its source.
type mount struct {
	*server
	lab         *lab
	source, dir string
	flags       []string
}

// mountNew mounts a new data folder. The one change to the defaults frees a deleted topic's disk at once.
func (l *lab) mountNew() (*mount, error) {
	return l.mountSource(l.newPath("data"), "-X", "file.delete.delay.ms=0")
}

func (l *lab) mountSource(source string, flags ...string) (*mount, error) {
	m := &mount{lab: l, source: source, dir: l.newPath("mnt"), flags: flags}
	l.atClose(func() { detach(m.dir) })
	return m, m.start()
}

func (m *mount) start() (err error) {
	cmd := exec.Command(m.lab.topicfs, append([]string{"mount", m.source, m.dir}, m.flags...)...)
	m.server, err = m.lab.startServer(cmd, func() bool { return isFUSE(m.dir) })
	return err
}

// discard unmounts and deletes the data.
func (m *mount) discard() {
	warn(errors.Join(m.stop(), os.RemoveAll(m.source)))
}

func isFUSE(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && stat.Type == unix.FUSE_SUPER_MAGIC
}

// detach clears the mount of a daemon that died. Usually there is none, so errors are expected.
func detach(dir string) {
	if errors.Is(unix.Unmount(dir, unix.MNT_DETACH), unix.EPERM) {
		_ = exec.Command("fusermount3", "-u", "-z", dir).Run()
	}
}

// A mountedTopic is a topic in a mount. With one partition it is used through that partition's
// files, and otherwise through its own.
type mountedTopic struct {
	*fileTopic
	dir string
}

func (m *mount) createTopic(need spec, settings ...string) (*mountedTopic, error) {
	name := m.lab.newName("topic")
	dir := filepath.Join(m.dir, name)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	folder, suffix := filepath.Join(dir, "0"), ""
	if need.partitions > 1 {
		folder, settings = dir, append(settings, "partitions="+strconv.Itoa(need.partitions))
	}
	if need.keyed {
		suffix = ".kv"
	}
	if need.zstd {
		settings = append(settings, "compression.type=zstd")
	}
	t := &mountedTopic{dir: dir, fileTopic: &fileTopic{
		lab: m.lab, copier: []string{"cat"}, synced: need.synced,
		appendTo: filepath.Join(folder, "append"+suffix),
		readFrom: filepath.Join(folder, "log"+suffix),
		await:    filepath.Join(folder, "log.follow"),
		onDisk:   filepath.Join(m.source, name+"-0"),
	}}
	if len(settings) == 0 {
		return t, nil
	}
	return t, t.tell("config", settings...)
}

func (t *mountedTopic) path(format string, args ...any) string {
	return filepath.Join(t.dir, fmt.Sprintf(format, args...))
}

// tell writes lines to one of the topic's control files.
func (t *mountedTopic) tell(file string, lines ...string) error {
	return os.WriteFile(filepath.Join(t.dir, file), []byte(strings.Join(lines, "\n")+"\n"), 0o644)
}

func (t *mountedTopic) remove() error { return t.tell("ctl", "delete") }

// createLocal makes a topic in the mount that the rows share.
func (l *lab) createLocal(need spec, settings ...string) (*mountedTopic, error) {
	m, err := l.local()
	if err != nil {
		return nil, err
	}
	return m.createTopic(need, settings...)
}

func (l *lab) topicfsSystem() system {
	return system{topicfs, func(need spec) (topic, error) { return l.createLocal(need) }}
}
