package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
	"topicfs/internal/source"
)

// format1Disk holds a folder that a released topicfs wrote, and that was killed in the middle of a transaction.
func format1Disk(t *testing.T, fixture string) *disktest.FS {
	fsys, stored := disktest.New(), os.DirFS("../../../test/durability/testdata/"+fixture+"/data")
	require.NoError(t, fs.WalkDir(stored, ".", func(name string, entry fs.DirEntry, err error) error {
		to := path.Join(dataDir, name)
		if err != nil || entry.IsDir() {
			return errors.Join(err, disk.EnsureDirs(fsys, to), fsys.SyncDir(path.Dir(to)), fsys.SyncDir("."))
		}
		return disk.WriteAtomic(fsys, to, must(fs.ReadFile(stored, name)))
	}))
	return fsys.PowerCut(0)
}

// held describes the groups and the output of that folder.
func (r *fixture) held() (text string) {
	for _, c := range must(groups.Of(r).Commits(r.t.Context(), nil)) {
		text += fmt.Sprintf("%.8s(%d) %s/%d=%d %q\n", c.Group, len(c.Group), c.Topic, c.Partition, c.Offset, c.Metadata)
	}
	return text + fmt.Sprint(r.read(r.topic("totals"), 0), r.read(r.topic("totals"), 1))
}

const heldInFormat1 = `a/b long(324) orders/0=3 "checked by the auditor"
a/b long(324) totals/1=0 ""
billing(7) orders/0=3 "checked by the auditor"
billing(7) totals/1=0 ""
summing(7) orders/0=2 ""
summing(7) orders/1=0 ""
map[0:=kept 0] map[0:=kept 2]`

func filesOf(fsys disk.FS, dir string) (paths []string) {
	for _, entry := range must(fsys.ReadDir(dir)) {
		if name := path.Join(dir, entry.Name()); entry.IsDir() {
			paths = append(paths, filesOf(fsys, name)...)
		} else {
			paths = append(paths, name)
		}
	}
	return paths
}

// checkMigrates also holds a read-only store to showing the same, and to changing nothing.
func checkMigrates(t *testing.T, fsys *disktest.FS) {
	t.Helper()
	fsys.Hook(func(op disktest.Op) error {
		require.False(t, op.Changes(), "%v", op)
		return nil
	})
	follower := newFollower(t, fsys)
	require.Equal(t, heldInFormat1, follower.held())
	fsys.Hook(nil)

	r := must(openStill(t, fsys, mountSettings(t)))
	defer r.Close()
	require.Equal(t, heldInFormat1, r.held())
	require.Equal(t, formatVersion, must(readFormat(fsys, dataDir)))
	for _, name := range filesOf(fsys, dataDir) {
		require.NotContains(t, []string{".group", ".meta", ".name", ".undo", ".migrating"}, filepath.Ext(name))
	}
	// No leftover of the migration may undo what comes after it.
	r.append(r.topic("totals"), 0, "new=1")
	require.NoError(t, errors.Join(r.topic("totals").Partition(0).Sync(t.Context()), r.topic("orders").DeleteGroup(t.Context(), "summing")))
	require.NotContains(t, r.held(), "summing")
	require.Equal(t, r.held(), newFixture(t, fsys.PowerCut(0)).held())
	require.Equal(t, r.held(), follower.held())
}

func TestAMigrationIsSafeAfterACrashAtEveryStep(t *testing.T) {
	t.Parallel()
	fsys := format1Disk(t, "format-1-killed")
	crashes := crashesDuring(fsys, uint64(quickOrSoak(2, 30)), func() { startAndStop(t, fsys, mountSettings(t)) })
	for i := 0; i < len(crashes); i += stride() {
		checkMigrates(t, crashes[i])
	}
}

func TestAMigrationIsSafeAfterAFailureAtEveryStep(t *testing.T) {
	t.Parallel()
	original := format1Disk(t, "format-1-killed")
	for _, fault := range faults() {
		for struck := true; struck; fault.At += stride() {
			fsys := original.Killed()
			hasStruck := fsys.Fail(fault)
			startAndStop(t, fsys, mountSettings(t))
			struck = hasStruck()
			checkMigrates(t, fsys.Killed())
		}
	}
}

func TestAMigratedFolderKnowsItsProducersAndRights(t *testing.T) {
	r := newFixture(t, format1Disk(t, "format-1-killed"))
	orders := r.topic("orders")
	states := must(orders.parts()[0].Producers())
	require.Len(t, states, 1)
	require.EqualValues(t, 3, states[0].LastSequence)
	require.EqualValues(t, 1234, *orders.Permissions("groups/billing").UID)
	require.True(t, must(r.topic("copied").AwaitsPromotion()))
}

func TestTheFirstReleasesPaddingIsNoCommit(t *testing.T) {
	r := newFixture(t, format1Disk(t, "format-1"))
	orders := r.topic("orders")
	name, count := must(orders.GroupNames(t.Context()))[0], orders.Info().Partitions
	require.NoError(t, orders.Grow(t.Context(), count+1))
	require.EqualValues(t, source.NoCommit, r.commits("orders", name)[count])
}

func TestADamagedGroupStaysAnErrorThroughAMigration(t *testing.T) {
	fsys, file := format1Disk(t, "format-1-killed"), dataDir+"/orders-0/topicfs/billing.group"
	require.NoError(t, errors.Join(fsys.Flip(file, 9, 1), fsys.Flip(file, 512+9, 1)))
	r := newFixture(t, fsys)
	require.Contains(t, r.reports.String(), file)
	require.ErrorIs(t, second(source.NextOffsets(t.Context(), r.topic("orders"), "billing")), fault.Damaged)
	require.Contains(t, filesOf(fsys, dataDir), strings.TrimSuffix(file, "group")+"bad")
	require.Equal(t, []int64{2, 0}, r.commits("orders", "summing"))
	require.NoError(t, r.topic("orders").DeleteGroup(t.Context(), "billing"))
}

func TestGroupsThatWereAwayAtTheMigrationComeBackWithTheirFolder(t *testing.T) {
	fsys := format1Disk(t, "format-1-killed")
	require.NoError(t, fsys.Rename(dataDir+"/orders-0", "away"))
	require.NoError(t, newFixture(t, fsys).Close())
	require.NoError(t, fsys.Rename("away", dataDir+"/orders-0"))
	require.Equal(t, heldInFormat1, newFixture(t, fsys).held())
}

func TestPuttingTheOldMarkerBackLosesNoGroup(t *testing.T) {
	fsys := format1Disk(t, "format-1-killed")
	require.NoError(t, newFixture(t, fsys).Close())
	require.NoError(t, disk.WriteAtomic(fsys, dataDir+"/"+markerName, []byte(markerPrefix+"1\n")))
	require.Equal(t, heldInFormat1, newFixture(t, fsys).held())
}
