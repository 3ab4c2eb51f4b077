package test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"topicfs/test/internal/harness"
)

// mountWithBacklog gives the group g three records in each partition. Their values count up by
// timestamp, in an order that is not that of the partitions.
func mountWithBacklog(t *testing.T, partitions int) (*harness.Box, *harness.Mount) {
	box, mount := harness.MountWithTopic(t)
	var in strings.Builder
	for i, first := 1, time.Now().Add(-time.Hour).UnixMilli(); i <= 3*partitions; i++ {
		fmt.Fprintf(&in, `{"partition":%d,"timestamp":%d,"value":"%d"}`+"\n", i*7%partitions, first+int64(i), i)
	}
	box.WriteFile("in", in.String())
	box.Sh(`echo partitions=$1 > mnt/t/config; mkdir mnt/t/groups/g; cat in > mnt/t/append.jsonl`, strconv.Itoa(partitions))
	return box, mount
}

// drain runs a worker until it has handled so many records, which it adds to the file got.
const drain = `drain() {
	topicfs consume --follow --max-records $2 mnt/t/groups/g -- sh -c 'cat >> got' & local worker=$!
	until [ "$(wc -l < got)" -ge $1 ] || ! kill -0 $worker; do sleep 0.1; done
	kill $worker; wait $worker || : # its last command may not have ended yet
}; touch got; `

func TestConsumeAsksInProportionToThePartitions(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	// The server's writes are its replies.
	cost := func(partitions int) (replies, bytes int) {
		box, mount := mountWithBacklog(t, partitions)
		box.Sh(drain+`drain $1 3; sort -n got | cmp - <(seq $1)`, strconv.Itoa(3*partitions))
		return mount.ServerFigure("io", "syscw"), mount.ServerFigure("io", "wchar")
	}
	fewReplies, fewBytes := cost(16)
	replies, bytes := cost(160)
	t.Logf("%d and %d replies, of %d and %d bytes", fewReplies, replies, fewBytes, bytes)
	assert.Less(t, replies, 15*fewReplies)
	assert.Less(t, bytes, 15*fewBytes)
}

func TestOneWorkerTakesTheLongestWaitingRecordEachTime(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	box, _ := mountWithBacklog(t, 40)
	box.Sh(drain + `drain 120 1; cmp got <(seq 120)`)
}
