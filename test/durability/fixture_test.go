package durability

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// A folder that a released topicfs wrote must open whole, for good. If this fails,
// mend the code and not the fixture.
func TestStoredFoldersOpenWhole(t *testing.T) {
	t.Parallel()
	testdata, err := filepath.Abs("testdata")
	require.NoError(t, err)
	for _, fixture := range []string{"format-1", "format-1-killed", "format-2"} {
		t.Run(fixture, func(t *testing.T) {
			box := harness.New(t)
			require.NoError(t, os.CopyFS(box.Path("fixture"), os.DirFS(filepath.Join(testdata, fixture))))
			box.Sh(`topicfs check fixture/data`)
			for _, flags := range [][]string{{"--read-only"}, nil, nil} {
				m := box.Mount("fixture/data", "mnt", flags...)
				require.Equal(t, box.ReadFile("fixture/described.txt"), box.Sh(`bash "$1/describe.sh" mnt`, testdata))
				// In format 2 a client has left a transaction open, which is reported.
				require.Empty(t, box.Sh(`sed '/open since offset 6\|"sleeper" was aborted/d' mnt/.topicfs/errors`))
				if flags != nil {
					box.Sh(`flock -w 5 fixture/data true`) // looking for that transaction's writer must not lock one out
				}
				m.Stop()
				if flags != nil {
					box.Sh(`diff -r "$1" fixture`, filepath.Join(testdata, fixture))
				}
			}
			box.Sh(`topicfs check fixture/data`)
			box.Mount("fixture/data", "mnt")
			require.Equal(t, "next\n", box.Sh(`echo next >> mnt/orders/0/append.at-$(jq .end_offset mnt/orders/0/status.jsonl); cat mnt/orders/0/offset/-1`))
		})
	}
}

// The fixture is a copy of two topics, of which one is promoted, with the time index that a range has made.
// Each has a record stamped 2026-01-01 00:00:0N at the offset N, but for the offset 2, whose clock was a day fast.
func TestAStoredCopyKeepsItsPromotionAndItsTimeIndex(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	require.NoError(t, os.CopyFS(box.Path("data"), os.DirFS("testdata/copy-1")))
	box.Sh(`topicfs check data`)
	box.Mount("data", "mnt")
	require.Equal(t, "mnt/waiting/status\n", box.Sh(`grep -l awaits-promote mnt/*/status`))
	require.Equal(t, "1\n3\n", box.Sh(`cat mnt/promoted/time/1767225601000..1767225603500`))
	require.Empty(t, box.Sh(`cat mnt/.topicfs/errors`))
}

// The fixture's data folder was restored from its archive, and so has most of its segments only there.
func TestAStoredArchiveOpensWhole(t *testing.T) {
	t.Parallel()
	testdata, err := filepath.Abs("testdata")
	require.NoError(t, err)
	box := harness.New(t)
	require.NoError(t, os.CopyFS(box.Path("."), os.DirFS(filepath.Join(testdata, "archive-1"))))
	then := strings.TrimSpace(box.ReadFile("then.txt"))
	shows := func(described, source string, flags ...string) {
		t.Helper()
		m := box.Mount(source, "mnt", flags...)
		require.Equal(t, box.ReadFile(described), box.Sh(`bash "$1/describe.sh" mnt | cut -c 1-200`, testdata))

		require.Empty(t, box.Sh(`cat mnt/.topicfs/errors`))
		m.Stop()
	}
	box.Sh(`topicfs check archive`)
	shows("described.txt", "archive")
	shows("described-then.txt", "archive", "--as-of", then)
	box.Sh(`diff -r "$1/archive-1/archive" archive`, testdata)

	shows("described.txt", "data", "--archive", "archive")
	box.Sh(`topicfs check data && echo next | topicfs append data orders/0/append.at-61`)
	require.Equal(t, "next\n", box.Sh(`topicfs cat archive orders/0/offset/-1`))

	box.Sh(`topicfs restore --all --as-of "$1" archive earlier && topicfs check earlier && topicfs check archive`, then)
	shows("described-then.txt", "earlier")
	box.Mount("earlier", "mnt")
	require.Equal(t, "600\n", box.Sh(`stat -c %a mnt/orders/append`))
}

// The fixture's archive has followed one erasure, and is yet to follow another.
func TestStoredErasuresKeyIndexesAndAttemptsHold(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	require.NoError(t, os.CopyFS(box.Path("."), os.DirFS("testdata/erasure-1")))
	const then = `topicfs cat --as-of $(cat then.txt) archive logins/log.kv`
	require.Equal(t, "ann\t1\nbob\t2\npending\tsecret\n", box.Sh(`topicfs check archive > /dev/null; `+then))

	box.Mount("data", "mnt", "--archive", "archive")
	harness.Eventually(t, "the archive to follow", func() bool { return box.Try(`grep -qx erasures=0 mnt/.topicfs/archive`).Code == 0 })
	require.Equal(t, "ann\t1\nbob\t2\n", box.Sh(`grep -rl secret archive data || `+then))
	require.Equal(t, "0\n2\n4\n", box.Sh(`cut -f 4 mnt/logins/log.long`))

	index := box.ReadFile("data/keyed-0/topicfs/00000000000000000000.0.keys1")
	require.Equal(t, "7 407 807\n", box.Sh(`sed 's/^0*//' mnt/keyed/history/k7 | xargs`))
	require.Equal(t, index, box.ReadFile("data/keyed-0/topicfs/00000000000000000000.0.keys1"))

	require.Equal(t, "1:3 2:1 4:1\n", box.Sh(`topicfs consume --jobs 1 mnt/jobs/groups/g -- sh -c 'echo $(cat):$TOPICFS_ATTEMPT' | xargs`))
	require.Empty(t, box.Sh(`cat mnt/.topicfs/errors`))
}
