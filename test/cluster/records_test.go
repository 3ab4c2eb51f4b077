package cluster

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"topicfs/test/internal/harness"
)

func testTwoMountsAndKcat(_ *testing.T, s *session) {
	s.mountTopic("-X", "retention.ms=-1") // or the broker may delete the first record, which is old
	s.mount("other")
	s.Sh(`
		echo '{"key":"k1","value":"one","timestamp":1700000000000,"headers":[{"key":"h","value":"a"},{"key":"h","value":null}]}' >> $T/append.jsonl
		echo '{"key":"","value":""}' >> other/$N/append.jsonl
		echo '{"key":null,"value":null}' >> other/$N/append.jsonl
		echo 'k4:four' | kcat -b $B -P -t $N -K: -H from=kcat`)
	const records = `{"partition":0,"offset":0,"key":"k1","value":"one","headers":[{"key":"h","value":"a"},{"key":"h","value":null}]}
{"partition":0,"offset":1,"key":"","value":""}
{"partition":0,"offset":2,"key":null,"value":null}
{"partition":0,"offset":3,"key":"k4","value":"four","headers":[{"key":"from","value":"kcat"}]}
`
	s.expect(records, `sed 's/"timestamp":[0-9]*,//' $T/log.jsonl`)
	s.Sh(`cmp $T/log.jsonl other/$N/log.jsonl`)
	s.expect("2 k1 3 one h=a,h=NULL\n0  0  \n-1  -1  \n2 k4 4 four from=kcat\n", `kcat -b $B -C -t $N -eq -X check.crcs=true -f '%K %k %S %s %h\n'`)
	s.expect("1700000000000\n", `kcat -b $B -C -t $N -eq -c1 -f '%T\n'`)
}

// Each write takes many batches here, so that writers' batches interleave.
func testReceiptsAmongOtherWriters(t *testing.T, s *session) {
	const writers, lines = 4, 2000
	m := s.mountTopic()
	s.Sh(`echo max.message.bytes=1024 > $T/config`)
	receipts := make([][]byte, writers)
	var all errgroup.Group
	for w := range writers {
		all.Go(func() error {
			file, err := os.OpenFile(m.Path(s.topic, "0/append.receipts"), os.O_RDWR, 0)
			if err != nil {
				return err
			}
			defer file.Close()
			var text []byte
			for i := range lines {
				text = fmt.Appendf(text, "%d-%d\n", w, i)
			}
			if _, err := file.Write(text); err != nil {
				return err
			}
			for buffer := make([]byte, 1<<16); bytes.Count(receipts[w], []byte("\n")) < lines; {
				n, err := file.Read(buffer)
				if receipts[w] = append(receipts[w], buffer[:n]...); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, all.Wait())
	stored := strings.Fields(s.Sh(`kcat -b $B -C -t $N -eq`))
	require.Len(t, stored, writers*lines)
	for w := range writers {
		for i, receipt := range strings.Split(strings.TrimSpace(string(receipts[w])), "\n") {
			var offset int
			_, err := fmt.Sscanf(receipt, "0 %d", &offset)
			require.NoError(t, err)
			require.Equal(t, fmt.Sprintf("%d-%d", w, i), stored[offset])
		}
	}
}

func testCompression(_ *testing.T, s *session) {
	s.mountTopic()
	s.Sh(`seq 20000 > part
		for codec in gzip snappy lz4 zstd; do
			echo compression.type=$codec > $T/config
			cat part >> $T/append
			echo compression.type= > $T/config
			kcat -b $B -P -t $N -z $codec -l part
			cat part part >> all
		done
		echo message.timestamp.type=LogAppendTime > $T/config
		echo last | tee -a all >> $T/append
		cmp all $T/0/log
		kcat -b $B -C -t $N -eq | cmp all`)
	s.expect("10001\n10002\n", `cat $T/0/offset/70000-70001`)
}

func testTransactions(t *testing.T, s *session) {
	s.mountTopic()
	s.mount("all", "-X", "isolation.level=read_uncommitted")
	first, second := s.Client(t, kgo.TransactionalID("first")), s.Client(t, kgo.TransactionalID("second"))
	begin := func(c *kgo.Client, values ...string) {
		require.NoError(t, c.BeginTransaction())
		s.produce(c, values...)
	}
	end := func(c *kgo.Client, how kgo.TransactionEndTry) { require.NoError(t, c.EndTransaction(s.ctx, how)) }

	follower := s.Start(`cat $T/0/log.follow`)
	begin(first, "aborted-1")
	begin(second, "kept-1")
	s.produce(first, "aborted-2")
	end(first, kgo.TryAbort)
	end(second, kgo.TryCommit)
	begin(first, "kept-2")
	end(first, kgo.TryCommit)
	s.eventually("kept-1\nkept-2\n", `cat $T/0/offset/0-99`)

	s.mount("late") // its cache starts with a transaction's batch
	s.expect("kept-1\nkept-2\n", `cat late/$N/0/offset/1-99`)

	begin(second, "open")
	s.Sh(`echo held >> $T/append`)
	s.expect("kept-1\nkept-2\n", `cat $T/0/log`)
	s.expect("kept-2\n", `cat $T/0/offset/-1`)
	s.expect("kept-2\n", `topicfs cat kafka://$B $N/0/offset/2-`)
	s.expect("aborted-1\nkept-1\naborted-2\nkept-2\nopen\nheld\n", `cat all/$N/0/log`)
	s.expect(`"end_offset":9,"stable_offset":7`+"\n", `grep -o '"end_offset.*"stable_offset":[0-9]*' $T/status.jsonl`)
	assert.Contains(t, s.Try(`cat $T/0/offset/0`).Stderr, "No such file")

	end(second, kgo.TryAbort)
	s.eventually("kept-1\nkept-2\nheld\n", `cat $T/0/log`)
	s.awaitOutput(follower, "kept-1\nkept-2\nheld\n")
}

func testFollow(t *testing.T, s *session) {
	harness.Need(t, "inotifywait")
	s.mountTopic()
	s.mount("other", "--allow-delete")
	s.Sh(`echo 0 >> $T/append`)
	whole, ahead, tail := s.Start(`cat $T/log.follow`), s.Start(`cat $T/0/offset/2-.follow`), s.Start(`tail -f $T/0/log`)
	interrupted := s.Start(`exec cat $T/0/log.follow`)
	s.awaitOutput(whole, "0\n")
	s.awaitOutput(tail, "0\n")
	s.awaitOutput(interrupted, "0\n")
	interrupted.Signal(syscall.SIGINT)
	assert.NotZero(t, interrupted.Wait().Code)

	watcher := s.Start(`inotifywait -e modify $T/0/log`)
	harness.Eventually(t, "the watch", func() bool { return strings.Contains(watcher.Stderr(), "established") })
	s.Sh(`seq 3 | kcat -b $B -P -t $N`)
	assert.Zero(t, watcher.Wait().Code)
	s.awaitOutput(whole, "0\n1\n2\n3\n")
	s.awaitOutput(tail, "0\n1\n2\n3\n")
	s.awaitOutput(ahead, "2\n3\n")

	s.Sh(`mkdir other/$N/1; echo new >> other/$N/1/append`)
	s.awaitOutput(whole, "0\n1\n2\n3\nnew\n")
	s.Sh(`echo delete > other/$N/ctl`)
	assert.Zero(t, whole.Wait().Code, "a blocked read meets the end when its topic is deleted")
}
