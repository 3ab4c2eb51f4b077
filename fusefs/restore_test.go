package fusefs

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/base/ipc"
	"topicfs/internal/base/savestate"
	"topicfs/internal/keeper"
	"topicfs/internal/vfs/tree"
)

func stateOfVersion1(t *testing.T) *savestate.State {
	content, err := os.ReadFile("testdata/state-1/state")
	require.NoError(t, err)
	file, err := ipc.NewMemoryFile("state")
	require.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	_, err = file.Write(content)
	require.NoError(t, err)
	state, err := savestate.OpenState(file, func(err error) { t.Error(err) })
	require.NoError(t, err)
	return state
}

// No kernel knows the fixture's nodes any more, so the test speaks to the restored handles itself.
// make.py, beside the fixture, says what was open.
func TestTheStateOfVersion1IsTakenOver(t *testing.T) {
	ctx, box := t.Context(), t.TempDir()
	require.NoError(t, os.CopyFS(box, os.DirFS("testdata/state-1")))
	require.NoError(t, os.MkdirAll(filepath.Join(box, "data/w-1"), 0o700)) // git keeps no empty folder
	state := stateOfVersion1(t)
	e, err := engine.Open(ctx, filepath.Join(box, "data"), engine.Options{NoCleaning: true})
	require.NoError(t, err)
	defer e.Close()

	var mount savedMount
	require.NoError(t, mount.load(state.Record(savestate.Mount, 0)))
	assert.Equal(t, "mnt", filepath.Base(mount.mountpoint))
	f := newFilesystem(tree.New(e, tree.Options{}), &keeper.Session{Start: keeper.Start{Cause: keeper.Crash}}, mount.rootAccess, nil)
	f.nodes.state = state
	f.mountFlags = syscall.MS_RDONLY // so that nothing is watched
	f.restore()
	open := map[string]*handle{}
	for h := range f.handles.all() {
		open[h.node.Path()] = h
	}
	read := func(path string, offset int64) string {
		require.Contains(t, open, path)
		p := make([]byte, 100)
		n, err := open[path].Reader.Read(ctx, p, offset)
		require.NoError(t, err, path)
		return string(p[:n])
	}
	assert.Equal(t, "e\ntwo\n", read("t/log.follow", 2)+read("t/log.follow", 4))
	assert.Equal(t, "e\ntwo\n", read("t/log", 2))
	assert.Equal(t, "\ttwo\n", read("t/1/offset/0-0.kv", 0))
	assert.Equal(t, "2 0\n2 1\n", read("w/2/append.receipts", 0))
	assert.Equal(t, "new\n", read("kv/keys/k", 0))
	shared := flockOf(&handle{node: open["kv/keys/k"].node}, syscall.F_RDLCK)
	_, locked := f.locks.get(shared.key(), shared.conflictsWith)
	assert.True(t, locked)
	require.Contains(t, open, "w")
	assert.NotEmpty(t, open["w"].listing)

	topic, err := e.Topic(ctx, "w")
	require.NoError(t, err)
	values := func(partition int) (values []string) {
		for record, err := range topic.Records(ctx, partition, engine.ReadOptions{}) {
			require.NoError(t, err)
			values = append(values, string(record.Value))
		}
		return values
	}
	write := func(path, text string) error {
		require.Contains(t, open, path)
		if _, err := open[path].Writer.WriteAt(ctx, []byte(text), 0); err != nil {
			return err
		}
		return open[path].Writer.Sync(ctx)
	}
	require.NoError(t, write("w/0/append", " a line\n"))
	assert.Equal(t, []string{"whole", "half a line"}, values(0))
	require.NoError(t, write("w/1/append.raw", "bytes"))
	assert.Equal(t, []string{"raw\nbytes"}, values(1))
	require.NoError(t, write("w/3/append.at-0", "second\n"))
	require.NoError(t, topic.Append(ctx, 3, &engine.Record{Value: []byte("another's")}))
	require.ErrorIs(t, write("w/3/append.at-0", "third\n"), engine.ErrExists)
	assert.Equal(t, []string{"first", "second", "another's"}, values(3))
}

// A release must also write what its predecessor can read, since a failed reload brings that one back.
func TestRecordsAreWrittenAsVersion1HasThem(t *testing.T) {
	state := stateOfVersion1(t)
	for kind, fields := range map[savestate.Kind]func(savestate.Codec){
		savestate.Mount: new(savedMount).fields, savestate.Node: new(savedNode).fields,
		savestate.Handle: new(savedHandle).fields, savestate.Lock: new(fileLock).flockFields,
	} {
		records := state.Records(kind)
		require.NotEmpty(t, records, "kind %d", kind)
		for _, record := range records {
			rest, _ := record.Load()
			saved := []byte(*rest)
			fields(rest.Codec())
			var written savestate.Encoder
			fields(written.Codec())
			all := append([]byte(written), *rest...)
			if kind == savestate.Mount || kind == savestate.Node { // these have more fields at their ends than the fixture's
				all = all[:min(len(saved), len(all))]
			}
			assert.Equal(t, saved, all, "kind %d", kind)
			assert.True(t, kind == savestate.Handle || len(*rest) == 0, "only a handle's Reader or Writer adds fields")
		}
	}
}
