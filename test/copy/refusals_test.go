package copy_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/test/internal/harness"
)

func TestAFolderThatHoldsOtherRecordsIsRefused(t *testing.T) {
	t.Parallel()
	refuseOthersRecords(t, "backup")
}

func refuseOthersRecords(t *testing.T, dest string) {
	box := harness.New(t)
	const add = `seq $3 | topicfs append --create "$1" $2/0/append`
	holds := func(topic string) string { return box.Sh(`topicfs cat "$1" $2/0/log | xargs`, dest, topic) }

	box.Sh(add, "data", "t", "3")
	box.Sh(add, dest, "taken", "7 8")
	assertRefused(t, tryCopy(box, "data", dest, "t:taken"), "topic taken holds other records")
	assert.Equal(t, "7 8\n", holds("taken"))

	mustCopy(t, box, "data", dest, "t:shared")
	box.Sh(add, dest, "shared", "9 9")
	assertRefused(t, tryCopy(box, "data", dest, "t:shared"), "topic shared holds other records")
	box.Sh(`cp -a data short`)
	box.Sh(add, "data", "t", "4 5")
	assertRefused(t, tryCopy(box, "data", dest, "t:shared"), "topic shared holds other records")
	assert.Equal(t, "1 2 3 9\n", holds("shared"))

	mustCopy(t, box, "data", dest, "t")
	assertRefused(t, tryCopy(box, "short", dest, "t"), "the source was truncated: it ends at offset 3, and was copied up to 5")
	box.Sh(add, "short", "t", "40 49")
	assertRefused(t, tryCopy(box, "short", dest, "t"), "the source was truncated: its offset 4 no longer holds")
	box.Sh(add, "anew", "t", "9")
	assertRefused(t, tryCopy(box, "anew", dest, "t"), "it was deleted and made anew")
	assertRefused(t, tryCopy(box, dest, dest, "t"), "the same topic")

	// Without its checkpoint, the copy is found again by its records. So is a source that was restored under a new id.
	box.Sh(`rm -rf state backup/t-0/topicfs/copy`)
	box.Sh(add, "data", "t", "6 6")
	assert.Contains(t, mustCopy(t, box, "data", dest, "t").Stdout, "copied 1 record ")
	mustCopy(t, box, "data", "restored", "t")
	box.Sh(add, "restored", "t", "7 7")
	assert.Contains(t, mustCopy(t, box, "restored", dest, "t").Stdout, "copied 1 record ")
	assert.Equal(t, "1 2 3 4 5 6 7\n", holds("t"))

	box.Sh(add, "restored", "t", "8 12")
	box.Sh(`echo delete-before 9 | topicfs append restored t/0/ctl`)
	late := tryCopy(box, "restored", dest, "t")
	assert.Equal(t, 3, late.Code)
	assert.Contains(t, late.Stderr, "t/0: retention took the offsets 7-8 before they were copied")
	assert.Contains(t, late.Stdout, "2 offsets lost to retention")
	assert.Equal(t, "1 2 3 4 5 6 7 10 11 12\n", holds("t"))
	mustCopy(t, box, "restored", dest, "t")

	// An erasure of the last record that was copied is no truncation, and hides none.
	const erase = `echo erase $2 | topicfs append "$1" secrets/0/ctl 2> /dev/null`
	box.Sh(add, "data", "secrets", "2")
	box.Sh(`cp -a data fork`)
	box.Sh(add, "data", "secrets", "3 200")
	mustCopy(t, box, "data", dest, "secrets")
	box.Sh(add, "fork", "secrets", "1003 1200")
	box.Sh(erase, "fork", "100-199")
	assertRefused(t, tryCopy(box, "fork", dest, "secrets"), "the source was truncated: its offset 99 no longer holds")
	box.Sh(erase, "data", "100-199")
	box.Sh(add, "data", "secrets", "201 201")
	assert.Contains(t, mustCopy(t, box, "data", dest, "secrets").Stdout, "copied 1 record ")

	box.Sh(`echo '{"timestamp":1500000000000,"value":"old"}' | topicfs append --create data old/append.jsonl`)
	assert.Empty(t, mustCopy(t, box, "data", dest, "old").Stderr)
	box.Sh(`echo retention.ms=7d | topicfs append data old/config 2> /dev/null`)
	warned := strings.Contains(mustCopy(t, box, "data", dest, "old:week").Stderr, "retention.ms of 604800000 will delete records that arrive")
	assert.Equal(t, strings.HasPrefix(dest, "kafka://"), warned, "a folder waits for its promotion")
	box.WriteFile("forever", "\ufeffretention.ms = -1\r\n")
	assert.Empty(t, mustCopy(t, box, "--dest-config", "forever", "data", dest, "old:kept").Stderr)
}

func TestWrongArgumentsMakeNothing(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	box.Sh(`echo a | topicfs append --create data orders/append; mkdir broker empty; touch broker/meta.properties`)
	for args, complaint := range map[string]string{
		"data new order":           `no topic "order"; did you mean orders?`,
		"data new orders:":         "neither TOPIC nor TOPIC:NEW_NAME",
		"data new orders:a x:a":    "two topics would be copied to a",
		"missing new":              "SOURCE: ",
		"data localhost:9092":      "DEST looks like an address",
		"data host:/srv/backup":    "DEST looks like an address",
		"data me@host:backup":      "DEST looks like an address",
		"host:/srv/data new":       "SOURCE looks like an address",
		"data -":                   "DEST cannot be standard input or output",
		"data s3://bucket/prefix":  "DEST cannot be an archive",
		"empty new":                "is empty, and no data folder",
		"data broker":              "is an archive or a broker's folder",
		"data data orders:bad!one": "cannot name a topic",
	} {
		result := tryCopy(box, strings.Fields(args)...)
		assert.NotZero(t, result.Code, args)
		assert.Contains(t, result.Stderr, complaint)
	}
	assert.Equal(t, "broker data empty\n", box.Sh(`ls | xargs`))
}

func TestDamageStopsAPartitionUnlessItIsToBeSkipped(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	box.Sh(`for word in a b c; do echo $word | topicfs append --create -X num.partitions=2 own t/0/append; done
		echo z | topicfs append own t/1/append
		mkdir -p broker/t-{0,1}; cp own/t-0/*.log broker/t-0; cp own/t-1/*.log broker/t-1
		printf X | dd of=$(echo broker/t-0/*.log) bs=1 seek=136 conv=notrunc status=none`)
	const held = `topicfs cat backup t/0/log.jsonl t/1/log.jsonl | jq -j '"\(.offset)\(.value) "'`
	assertRefused(t, tryCopy(box, "broker", "backup"), "--skip-damaged")
	assert.Equal(t, "0a 0z ", box.Sh(held))

	result := tryCopy(box, "--skip-damaged", "broker", "backup")
	assert.Equal(t, 3, result.Code)
	assert.Contains(t, result.Stderr, "offsets 1-1")
	assert.Equal(t, "0a 2c 0z ", box.Sh(held))
}
