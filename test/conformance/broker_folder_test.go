package conformance

import (
	"encoding/binary"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

const fingerprint = `cd "$1"; find . -printf '%p %s %T@\n' | sort; find . -type f -print0 | sort -z | xargs -0 cksum`

// describeParts also checks that each partition's parts add up to its log.
const describeParts = `for parts in mnt/*/*/parts; do
	cat $parts/* | cmp - $parts/../log
	stat -c '%n %i %s %y' $parts/*
done`

func TestABrokersFolderGivesWhatItsConsumerGives(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fuse", "kafka", "kcat", "jq")
	cluster, box := startBroker(t), harness.New(t)
	runOracle(t, box, cluster, "fill")
	awaitCheckpoint(t, cluster, "cleaner-offset-checkpoint", "compacted 0 492")
	awaitCheckpoint(t, cluster, "log-start-offset-checkpoint", "trimmed 0 233")
	want := askKafka(t, box, cluster, "codecs", "transactions", "trimmed", "stamped", "preallocated", "compacted", "placed")
	data := cluster.DataDir(1)

	// check mounts a folder that nothing else writes, and wants it left as it was.
	check := func(t *testing.T, box *harness.Box, dir string, only ...string) {
		before := box.Sh(fingerprint, dir)
		var parts [2]string
		for i := range parts { // the second time with the position indexes of the first
			mount := box.Mount(dir, "mnt", "--cache-dir", box.Path("cache"))
			want.agrees(t, mount, only...)
			parts[i] = box.Sh(describeParts)
			mount.Stop()
		}
		assert.Equal(t, parts[0], parts[1])
		assert.NotEmpty(t, box.Sh(`find cache -type f`))
		assert.Contains(t, box.Sh(`topicfs check "$1"`, dir), "no problems")
		assert.Equal(t, before, box.Sh(fingerprint, dir))
	}

	t.Run("keys land where Kafka's producer puts them", func(t *testing.T) { keysLandAlike(t, data, want) })
	t.Run("running", func(t *testing.T) { followRunningBroker(t, cluster, want) })

	cluster.Kill(t)
	t.Run("crashed", func(t *testing.T) {
		box := harness.New(t)
		assert.NotEmpty(t, box.Sh(`ls -d "$1"/doomed-0.*-delete; find "$1" -name '*.index' -size +1M`, data))
		check(t, box, data)
	})

	cluster.Restart(t)
	cluster.Stop(t)
	t.Run("stopped", func(t *testing.T) { check(t, harness.New(t), data) })
	t.Run("through the tree", func(t *testing.T) { browse(t, data, want) })
	t.Run("logs alone", func(t *testing.T) {
		box := harness.New(t)
		box.Sh(`mkdir copy; cp -r "$1"/{transactions-0,compacted-0,codecs-3} copy; find copy -type f ! -name '*.log' -delete`, data)
		check(t, box, "copy", "transactions/0", "compacted/0", "codecs/3")
		assert.Equal(t, "3\n", box.Sh(`topicfs ls copy codecs | grep '^[0-9]'`), "only the partitions that are there")
	})
	t.Run("a swap that a crash cut short", func(t *testing.T) {
		box := harness.New(t)
		box.Sh(`mkdir copy; cp -r "$1"/codecs-[01] copy
			set -- copy/codecs-0/*.log; cat $1 $2 > $1.swap; echo junk > $1; rm ${1%.log}.*index
			set -- copy/codecs-1/*.log; echo junk > $1.swap; echo junk > ${1%.log}.index.cleaned`, data)
		check(t, box, "copy", "codecs/0", "codecs/1")
	})
	for field, at := range map[string]int{"base offset": 4, "length": 10, "record": 100} {
		t.Run("a flipped bit in a "+field, func(t *testing.T) { readAroundDamage(t, data, want, at) })
	}
}

func keysLandAlike(t *testing.T, data string, want verdict) {
	box := harness.New(t)
	mount := box.Mount("data", "mnt", "-X", "num.partitions=12")
	box.Sh(`mkdir mnt/placed; topicfs cat "$1" placed/log.jsonl >> mnt/placed/append.jsonl`, data)
	placed := 0
	for partition := range 12 {
		path := "placed/" + strconv.Itoa(partition)
		assert.Equal(t, want.records[path], readView(t, mount.Path(path+"/log.jsonl")))
		placed += len(want.records[path])
	}
	assert.Equal(t, 1000, placed)
}

func followRunningBroker(t *testing.T, cluster *kafka.Cluster, want verdict) {
	box := harness.New(t)
	mount := box.Mount(cluster.DataDir(1), "mnt", "--cache-dir", box.Path("cache"))
	want.agrees(t, mount)

	createTopic(t, cluster, "live", "internal.segment.bytes=2000")
	harness.Eventually(t, "the new topic appears", func() bool { return box.Try(`cat mnt/live/0/log`).Code == 0 })
	blocking, polling := box.Start(`cat mnt/live/0/log.follow`), box.Start(`tail -s 0.05 -n +1 -f mnt/live/0/log`)
	lines := box.Sh(`seq 300 | tee >(kcat -P -b "$1" -t live -X batch.num.messages=10); wait $!`, cluster.Address)
	harness.Eventually(t, "followers get every record", func() bool { return blocking.Stdout() == lines && polling.Stdout() == lines })
	assert.NotEqual(t, "1\n", box.Sh(`ls mnt/live/0/segments/*.log | wc -l`), "the broker rolled meanwhile")
	blocking.Kill()
	polling.Kill()
}

func browse(t *testing.T, data string, want verdict) {
	box := harness.New(t)
	box.Mount(data, "mnt", "--cache-dir", box.Path("cache"))
	assert.Equal(t, "codecs compacted live placed preallocated stamped transactions trimmed\n", box.Sh(`echo $(ls mnt)`))
	assert.Equal(t, "word", box.Sh(`cat mnt/compacted/keys/last`))
	assert.Equal(t, "732 1037\n", box.Sh(`jq -r '"\(.stable_offset) \(.end_offset)"' mnt/transactions/0/status.jsonl`))
	assert.Equal(t, want.records["transactions/0"], parseRecords(t, box.Sh(`topicfs cat "$1" transactions/0/log.jsonl`, data)))
	assert.Len(t, parseRecords(t, box.Sh(`topicfs cat -X isolation.level=read_uncommitted "$1" transactions/0/log.jsonl`, data)), 6*120+305)
	assert.Contains(t, box.Sh(`cat mnt/transactions/0/segments/*.log > all.log; topicfs dump all.log`), "transactional control")

	// A range that ends in markers, or past an open transaction, neither waits nor fails.
	assert.Len(t, parseRecords(t, box.Sh(`cat mnt/transactions/0/offset/728-9999.jsonl`)), 2)
	assert.Contains(t, box.Try(`cat mnt/transactions/0/offset/731`).Stderr, "No such file")

	box.Sh(`cmp mnt/codecs/log <(topicfs cat "$1" codecs/log); cmp <(tac mnt/codecs/log) <(cat mnt/codecs/log | tac)`, data)
	for _, change := range []string{`echo x >> mnt/codecs/0/append`, `mkdir mnt/new`, `rmdir mnt/codecs`, `mkdir mnt/codecs/groups/g`} {
		assert.Contains(t, box.Try(change).Stderr, "Read-only file system", change)
	}
}

// readAroundDamage flips a bit so far into the third batch of the second segment.
func readAroundDamage(t *testing.T, data string, want verdict, at int) {
	box := harness.New(t)
	log := strings.TrimSpace(box.Sh(`mkdir copy; cp -r "$1"/codecs-0 copy; ls copy/codecs-0/*.log | sed -n 2p`, data))
	content, err := os.ReadFile(box.Path(log))
	require.NoError(t, err)
	third := 0
	for range 2 {
		third += 12 + int(binary.BigEndian.Uint32(content[third+8:]))
	}
	content[third+at] ^= 1
	require.NoError(t, os.WriteFile(box.Path(log), content, 0o600))

	mount := box.Mount("copy", "mnt", "--cache-dir", box.Path("cache"))
	result := box.Try(`cat mnt/codecs/0/log.jsonl`)
	assert.Contains(t, result.Stderr, "Input/output error")
	before, all := parseRecords(t, result.Stdout), want.records["codecs/0"]
	assert.Equal(t, all[:len(before)], before)

	last := strings.TrimSpace(box.Sh(`sed -n "s|.*$1: position [0-9]*, offsets $2-\([0-9]*\):.*|\1|p" mnt/.topicfs/errors | tail -n 1`,
		log, strconv.Itoa(len(before))))
	lost, err := strconv.Atoi(last)
	require.NoError(t, err, "the message names the file and the offsets")
	assert.Equal(t, all[lost+1:], readView(t, mount.Path("codecs/0/offset/"+strconv.Itoa(lost+1)+"-.jsonl")))
	assert.Equal(t, 1, box.Try(`topicfs check copy`).Code)
	assert.Contains(t, box.Try(`topicfs check --repair copy`).Stderr, "never changes")
}
