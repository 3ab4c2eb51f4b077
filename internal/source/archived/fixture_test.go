package archived

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/archive"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
	"topicfs/internal/source/local"
	"topicfs/segment"
)

const location = "s3://bucket/prefix"

func TestMain(m *testing.M) {
	// The codecs make channels at their first use, and one that is made under a fake clock serves no other test.
	opts := (&machine{world: &world{bucket: newBucket()}, disk: disktest.New(), dir: "data"}).options()
	store, err := local.Open(context.Background(), "data", opts)
	if err == nil {
		err = store.Close()
	}
	if err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func newBucket() *bucket { return &bucket{objects: map[string][]byte{}} }

// world is a bucket and the machines that use it, under a fake clock.
type world struct {
	*testing.T
	bucket   *bucket
	settings []string
	machines int
}

func inWorld(t *testing.T, settings []string, run func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for the requests that arrive late
		run(&world{T: t, bucket: newBucket(), settings: settings})
	})
}

// settle lets rounds, uploads and followers catch up.
func settle() {
	time.Sleep(8 * time.Second)
	synctest.Wait()
}

// machine is a data folder, and the process that writes it.
type machine struct {
	*local.Store
	world *world
	disk  *disktest.FS
	dir   string
	link  *link
	log   logText
	// clockOff is added to the machine's time.
	clockOff atomic.Int64
}

type logText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// take returns the text, and forgets it.
func (l *logText) take() string {
	defer func() { l.mu.Lock(); l.text.Reset(); l.mu.Unlock() }()
	return l.String()
}

func (w *world) newMachine(disk *disktest.FS) *machine {
	w.machines++
	return &machine{world: w, disk: disk, dir: fmt.Sprint("data", w.machines)}
}

func (m *machine) options() local.Options {
	mount, _, err := settings.ParseForFolder(nil, m.world.settings)
	if err != nil {
		panic(err)
	}
	m.link = cmp.Or(m.link, &link{bucket: m.world.bucket})
	return local.Options{
		Settings: mount, Disk: m.disk, Archive: location, ArchiveStore: m.link,
		Now: func() time.Time { return time.Now().Add(time.Duration(m.clockOff.Load())) },
		Log: slog.New(slog.NewTextHandler(&m.log, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
}

func (m *machine) tryOpen() error {
	store, err := local.Open(context.Background(), m.dir, m.options())
	if err == nil {
		m.Store = store
		m.world.Cleanup(func() { store.HandOver(); _ = store.Close() })
	}
	return err
}

func (m *machine) open() *machine {
	m.world.Helper()
	require.NoError(m.world, m.tryOpen())
	return m
}

func (w *world) start() *machine { return w.newMachine(disktest.New()).open() }

// die ends the process, of which nothing more reaches the store. It returns the folder as a power cut leaves it.
func (m *machine) die(seed uint64) *machine {
	m.link.always(refused)
	next := &machine{world: m.world, disk: m.disk.PowerCut(seed), dir: m.dir}
	m.HandOver()
	_ = m.Close()
	return next
}

// copyAs returns a copy of a closed folder under another name, which makes it another writer.
func (m *machine) copyAs(dir string) *machine {
	copied := &machine{world: m.world, disk: m.disk.Killed(), dir: dir}
	require.NoError(m.world, copied.disk.Rename(m.dir, dir))
	return copied
}

func (m *machine) tryRestore(r local.RestoreOptions) error {
	_, err := local.Restore(context.Background(), m.dir, m.options(), r)
	return err
}

func (w *world) restore(r local.RestoreOptions) *machine {
	w.Helper()
	m := w.newMachine(disktest.New())
	require.NoError(w, m.tryRestore(r))
	return m.open()
}

func (w *world) readerOptions() (archive.Options, *link) {
	reader := &machine{world: w}
	opts := reader.options()
	return opts.ForArchive(), reader.link
}

func (w *world) tryRead(asOf time.Time) (*Source, *link, error) {
	opts, link := w.readerOptions()
	s, err := Open(context.Background(), location, asOf, opts)
	if err == nil {
		w.Cleanup(func() { _ = s.Close() })
	}
	return s, link, err
}

func (w *world) read(asOf time.Time) (*Source, *link) {
	w.Helper()
	s, link, err := w.tryRead(asOf)
	require.NoError(w, err)
	return s, link
}

// contentAsOf leaves no follower behind.
func (w *world) contentAsOf(asOf time.Time) content {
	w.Helper()
	s, _ := w.read(asOf)
	defer s.Close()
	return w.contentOf(s)
}

func (w *world) problems() (found []error) {
	opts, _ := w.readerOptions()
	require.NoError(w, archive.Check(w.Context(), location, opts, segment.Checker{Progress: func(int64) {}, Problem: func(err error) { found = append(found, err) }}))
	return found
}

func (m *machine) status() archive.Status {
	status, _ := m.ArchiveStatus()
	return status
}

func (w *world) topic(s source.Source, name string) source.Topic {
	w.Helper()
	t, err := s.Topic(w.Context(), name)
	require.NoError(w, err)
	return t
}

// create takes settings as key=value.
func (m *machine) create(name string, partitions int, config ...string) source.Topic {
	m.world.Helper()
	own := map[string]string{}
	for _, line := range config {
		key, value, _ := strings.Cut(line, "=")
		own[key] = value
	}
	_, err := m.CreateConfigured(name, source.Access{UID: 7, Mode: 0o750}, partitions, own)
	require.NoError(m.world, err)
	return m.world.topic(m, name)
}

// encode takes records as key=value, or as a key alone for a tombstone.
func encode(records ...string) *batch.Set {
	var builder batch.Builder
	builder.Reset(batch.Shape{TargetBytes: 16 << 10}, 0)
	for _, text := range records {
		key, value, hasValue := strings.Cut(text, "=")
		rec := batch.Record{Timestamp: time.Now().UnixMilli(), Key: []byte(key)}
		if hasValue {
			rec.Value = []byte(value)
		}
		builder.Add(&rec)
	}
	return builder.Finish()
}

func tryAppend(t source.Topic, partition int, records ...string) error {
	writes := []source.Write{{Partition: partition, Batches: encode(records...)}}
	t.Append(context.Background(), writes, source.AppendOptions{})
	return writes[0].Err
}

func (m *machine) append(topic string, partition int, records ...string) {
	m.world.Helper()
	require.NoError(m.world, tryAppend(m.world.topic(m, topic), partition, records...))
}

// fill appends records of 1,000 bytes, twenty in each millisecond.
func (m *machine) fill(topic string, partition, count int) {
	for i := 0; i < count; i += 20 {
		records := make([]string, 20)
		for j := range records {
			records[j] = fmt.Sprintf("k=%0998d", i+j)
		}
		m.append(topic, partition, records...)
		time.Sleep(time.Millisecond)
	}
}

// content is all that a source shows, as lines under each path. Of a compacted topic it has each key's latest value.
type content map[string]string

func (w *world) contentOf(s source.Source) content {
	w.Helper()
	c, err := tryContent(w.Context(), s)
	require.NoError(w, err)
	return c
}

func tryContent(ctx context.Context, s source.Source) (content, error) {
	c := content{}
	names, err := s.Topics(ctx)
	for _, name := range names {
		t, err := s.Topic(ctx, name)
		if err == nil {
			err = c.addTopic(ctx, t)
		}
		if err != nil {
			return nil, err
		}
	}
	return c, err
}

func (c content) addTopic(ctx context.Context, t source.Topic) error {
	info := t.Info()
	rights := t.(source.OwnedTopic).Permissions("append").Over(info.Access)
	c[info.Name] = fmt.Sprint(info.ID, info.Partitions, info.Access, rights, *info.Settings)
	for number := range info.Partitions {
		path := source.PathOf(info.Name, number)
		var lines strings.Builder
		start, _, err := t.Partition(number).Bounds(ctx)
		if err != nil {
			return err
		}
		for rec, err := range source.Records(ctx, t.Partition(number), start, source.NoEnd) {
			if err != nil {
				return err
			}
			line := fmt.Sprintf("%d %d %s=%s\n", rec.Offset, rec.Timestamp, rec.Key, strings.TrimLeft(string(rec.Value), "0"))
			if !info.Settings.Compact {
				lines.WriteString(line)
			} else if c[path+"/"+string(rec.Key)] = line; rec.Value == nil {
				delete(c, path+"/"+string(rec.Key))
			}
		}
		c[path] = lines.String()
	}
	groups, err := t.GroupNames(ctx)
	for _, group := range groups {
		offsets, err := source.NextOffsets(ctx, t, group)
		if err != nil {
			return err
		}
		c[info.Name+"/groups/"+group] = fmt.Sprint(offsets)
	}
	return err
}

// skipUnderRace is for a long simulation whose goroutines the other tests race too. scripts/test.sh runs it without the detector.
func skipUnderRace(t *testing.T) {
	if sweepStride > 1 {
		t.Skip("too slow for the race detector")
	}
}
