package copy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/test/internal/harness"
)

func TestACopyIsNotCleanedUntilItIsPromoted(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	box.Sh(`printf 'cleanup.policy=compact,delete\nretention.ms=1d\n' | topicfs append --create data t/config
		printf '{"timestamp":1500000000000,"key":"k","value":"%s"}\n' 1 2 | topicfs append data t/append.jsonl 2> /dev/null
		topicfs append --create data t/groups/g < /dev/null`)
	assert.Empty(t, mustCopy(t, box, "data", "backup").Stderr)
	mustCopy(t, box, "--groups=false", "data", "bare")
	assert.Equal(t, "g\n", box.Sh(`topicfs ls backup t/groups; topicfs ls bare t/groups`))

	eager := []string{"-X", "log.retention.check.interval.ms=1", "-X", "log.cleaner.backoff.ms=1"}
	mount := box.Mount("backup", "mnt", eager...)
	box.Sh(`mkdir mnt/own; echo retention.ms=1 > mnt/own/config; echo x >> mnt/own/append; echo roll > mnt/t/ctl`)
	harness.Eventually(t, "retention has run", func() bool { return box.ReadFile("mnt/own/log") == "" })
	assert.Contains(t, box.Try(`/bin/echo clean > mnt/t/ctl`).Stderr, "not permitted")
	assert.Equal(t, "1\n2\n", box.ReadFile("mnt/t/log"))
	assert.Contains(t, box.ReadFile("mnt/t/status"), "awaits-promote")
	assert.Contains(t, mount.Log(), "promote")

	box.Sh(`echo promote > mnt/t/ctl`)
	harness.Eventually(t, "the copy is cleaned", func() bool { return box.ReadFile("mnt/t/log") == "" })
	mount.Restart()
	assert.NotContains(t, box.ReadFile("mnt/t/status"), "awaits-promote")
	mount.Stop()
	mustCopy(t, box, "data", "backup")
	assert.Contains(t, box.Sh(`topicfs cat backup t/status`), "awaits-promote")
}

func TestAListenerNeverKeepsLess(t *testing.T) {
	t.Parallel()
	neverKeepLess(t, listen(t, harness.New(t), "served").source())
}

func neverKeepLess(t *testing.T, dest string) {
	box := harness.New(t)
	copyWith := func(settings ...string) (kept, warnings string) {
		box.Sh(`printf '%s\n' "$@" | topicfs append --create data slips/config 2> /dev/null; printf 'k\tv\n' | topicfs append data slips/append.kv`, settings...)
		warnings = mustCopy(t, box, "data", dest).Stderr
		return box.Sh(`topicfs cat "$1" slips/config | grep -E '^(cleanup.policy|retention)' | sort | xargs`, dest), warnings
	}
	kept, _ := copyWith("retention.ms=30d")
	assert.Equal(t, "retention.ms=2592000000\n", kept)
	kept, warnings := copyWith("retention.ms=1h", "retention.bytes=1GB")
	assert.Equal(t, "retention.ms=2592000000\n", kept)
	assert.Contains(t, warnings, "retention.ms=3600000 is not carried over")
	kept, _ = copyWith("retention.ms=60d")
	assert.Equal(t, "retention.ms=5184000000\n", kept)
	// Compaction would take old values, and the destination's retention would take keys that the source keeps.
	kept, _ = copyWith("cleanup.policy=compact")
	assert.Equal(t, "retention.ms=-1\n", kept)

	box.WriteFile("shorter", "retention.ms=2d\n")
	mustCopy(t, box, "--dest-config", "shorter", "data", dest)
	assert.Contains(t, box.Sh(`topicfs cat "$1" slips/config`, dest), "\nretention.ms=172800000\n")
}

func TestAListenerTakesWhatItsSettingsWouldRefuse(t *testing.T) {
	t.Parallel()
	takeWhatSettingsRefuse(t, listen(t, harness.New(t), "served").source())
}

func takeWhatSettingsRefuse(t *testing.T, dest string) {
	box := harness.New(t)
	box.Sh(`add() { topicfs append --create -X message.timestamp.after.max.ms=2d data "$1" 2> /dev/null; }
		echo '{"timestamp":1500000000000,"value":"no key"}' | add keyless/append.jsonl
		echo cleanup.policy=compact | add keyless/config; printf 'k\tv\n' | add keyless/append.kv
		echo "{\"timestamp\":$(date -d tomorrow +%s000),\"value\":\"ahead\"}" | add future/append.jsonl
		{ echo small; head -c 3000 /dev/urandom | base64 -w 0; echo; } | add large/append; echo max.message.bytes=1000 | add large/config`)
	assert.Contains(t, mustCopy(t, box, "data", dest).Stderr, "keyless: the destination is not compacted")
	assert.Empty(t, mustCopy(t, box, "data", dest).Stderr)
	for _, topic := range []string{"keyless", "future", "large"} {
		requireSame(t, read(t, box, "data", topic+"/0/log.jsonl"), read(t, box, dest, topic+"/0/log.jsonl"), topic)
	}
	assert.Contains(t, box.Sh(`topicfs cat "$1" keyless/config`, dest), "\nretention.ms=-1\n")

	box.WriteFile("strict", "max.message.bytes=2000\n")
	refused := tryCopy(box, "--dest-config", "strict", "data", dest, "large:strict")
	assertRefused(t, refused, "a record among the offsets 0-1 is refused")
	assert.Contains(t, refused.Stderr, "change the max.message.bytes")

	// A folder may have got one of Kafka's own names from an earlier version, or hold it as a broker's does.
	box.Sh(`echo x | topicfs append --create own t/append; mkdir -p broker/__consumer_offsets-0; cp own/t-0/*.log broker/__consumer_offsets-0`)
	assertRefused(t, tryCopy(box, "broker", dest, "__consumer_offsets"), "is Kafka's own")
	assertRefused(t, tryCopy(box, "own", dest, "t:__transaction_state"), "is Kafka's own")
}

func TestADeletedKeyDoesNotComeBack(t *testing.T) {
	t.Parallel()
	t.Run("in a folder", func(t *testing.T) { keepKeysDeleted(t, "backup") })
	t.Run("in a listener", func(t *testing.T) { keepKeysDeleted(t, listen(t, harness.New(t), "served").source()) })
}

func keepKeysDeleted(t *testing.T, dest string) {
	box := harness.New(t)
	box.Mount("data", "mnt")
	box.Sh(`mkdir -p mnt/kv/{0,1}; echo cleanup.policy=compact > mnt/kv/config; seq 3000 | sed 's/$/\told/' >> mnt/kv/append.kv`)
	mustCopy(t, box, "data", dest)
	// The setting that lets the tombstones go is back as it was by the time of the next copy.
	const forget = `echo delete.retention.ms=0 > mnt/kv/config; printf 'clean\nclean\n' > mnt/kv/ctl; echo delete.retention.ms=$1 > mnt/kv/config
		! grep -q '"value":null' mnt/kv/log.jsonl`
	const keys = `topicfs cat --cache-dir cache "$1" kv/log.jsonl | jq -sc 'map({(.key): .value}) | add | with_entries(select(.value)) | to_entries | sort'`
	for round := range 3 {
		box.Sh(`for i in $(seq $1 100 3000); do rm mnt/kv/keys/$i; printf '%s\t%s\n' $((i + 50)) new$1 again $i >> mnt/kv/append.kv; done
			echo back > mnt/kv/keys/$1`, fmt.Sprint(round+1))
		box.Sh(forget, "1d")
		mustCopy(t, box, "data", dest)
		assert.True(t, box.Sh(keys, "data") == box.Sh(keys, dest), "round %d: the keys differ", round)
	}
	assert.Contains(t, mustCopy(t, box, "data", dest).Stdout, "copied no records")

	// Below the log's start, a key that was deleted looks like one that was only old.
	box.Sh(`rm mnt/kv/keys/{11..20}; for p in 0 1; do echo delete-before 500 > mnt/kv/$p/ctl; done`)
	box.Sh(forget, "0")
	unknown := tryCopy(box, "data", dest)
	assert.Equal(t, 3, unknown.Code)
	assert.True(t, strings.HasPrefix(unknown.Stderr, "topicfs: kv: ") && strings.Contains(unknown.Stderr, "may live on"), unknown.Stderr)
}

func TestANewTombstoneLeavesAKeysLaterValueInAnotherPartition(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	box.Mount("data", "mnt")
	box.Sh(`mkdir mnt/kv; printf 'cleanup.policy=compact\ndelete.retention.ms=0\n' > mnt/kv/config
		printf '%s\told\n' {a..h} kept >> mnt/kv/append.kv`)
	mustCopy(t, box, "data", "backup")
	box.Sh(`rm mnt/kv/keys/?; echo new > mnt/kv/keys/kept; printf 'clean\nclean\n' > mnt/kv/ctl
		mkdir mnt/kv/1; printf '%s\tnew\n' {a..h} >> mnt/kv/append.kv; test -n "$(< mnt/kv/1/log)"`)
	mustCopy(t, box, "data", "backup")
	assert.Contains(t, box.Sh(`topicfs cat backup kv/0/log.jsonl`), `"value":null`)
	assert.Equal(t, box.Sh(`topicfs ls data kv/keys`), box.Sh(`topicfs ls backup kv/keys`))
}

func TestNoKeyIsDeletedForASourceThatIsNotKnownToCompact(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	// Each record has a segment, and a broker's folder without its metadata does not say what may be missing.
	box.Sh(`echo segment.bytes=1024 | topicfs append --create own t/config
		for key in {a..f}; do printf '%s\t%0900d\n' $key 0 | topicfs append own t/append.kv; done
		mkdir -p broker/t-0; cp own/t-0/*[012].log broker/t-0`)
	mustCopy(t, box, "broker", "backup")
	box.Sh(`rm broker/t-0/*1.log; cp own/t-0/*[35].log broker/t-0`)
	result := tryCopy(box, "broker", "backup")
	assert.NotContains(t, box.Sh(`topicfs cat backup t/log.jsonl`), `"value":null`)
	assert.Equal(t, "a\nb\nc\nd\nf\n", box.Sh(`topicfs cat backup t/log.kv | cut -f 1`))
	assert.Equal(t, 3, result.Code)
	assert.Contains(t, result.Stderr, "not known to be compacted")

	mustCopy(t, box, "broker", "told")
	box.Sh(`rm broker/t-0/*2.log; printf 'g\t%0900d\nh\t%0900d\n' 0 0 | topicfs append own t/append.kv; cp own/t-0/*7.log broker/t-0`)
	mustCopy(t, box, "-X", "log.cleanup.policy=compact", "broker", "told")
	assert.Contains(t, box.Sh(`topicfs cat told t/log.jsonl`), `"key":"c","value":null`)
}

func TestOnlyARetentionThatWouldStartToDeleteRefusesRecordsWithoutAKey(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	dest := listen(t, box, "served").source()
	box.Sh(`for policy in compact compact,delete; do
			t=${policy/,/-}; echo 'no key' | topicfs append --create data $t/append
			echo cleanup.policy=$policy | topicfs append data $t/config; printf 'k\tv\n' | topicfs append data $t/append.kv
		done
		printf 'retention.ms=-1\nretention.bytes=-1\n' > forever; echo retention.ms=2d > limited`)
	restore := func(config, from, to string) string {
		mustCopy(t, box, "--dest-config", config, "data", dest, from+":"+to)
		return box.Sh(`topicfs cat --cache-dir cache "$1" $2/log; topicfs cat "$1" $2/config | grep -E '^(cleanup.policy=compact|retention.ms)'`, dest, to)
	}
	assert.Equal(t, "no key\nv\nretention.ms=-1\n", restore("forever", "compact", "a"))
	assert.Equal(t, "no key\nv\nretention.ms=172800000\n", restore("limited", "compact-delete", "b"))
	assertRefused(t, tryCopy(box, "--dest-config", "limited", "data", dest, "compact:c"), "change the retention.ms")
}
