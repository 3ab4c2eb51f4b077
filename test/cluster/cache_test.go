package cluster

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"topicfs/test/internal/harness"
)

const mebibyte = 1 << 20

// records prints numbered lines of 128 bytes.
const records = `records() { seq -f %0127.0f $1 $2; }; `

func testFetchedBytes(t *testing.T, s *session) {
	size := 32
	if harness.Soak() {
		size, s.Timeout = 2048, 10*s.Timeout
	}
	m := s.mountTopic()
	s.Sh(records + `records 1 8192 > MiB; for _ in $(seq ` + strconv.Itoa(size) + `); do cat MiB; done >> $T/0/append; mkdir $T/groups/$N`)

	assert.Less(t, s.bytesRead(m, `ls -lR $T > listing`), int64(256<<10), "less than one of the batches")
	s.expect("", `find cache -name '*.log' 2>/dev/null || true`)
	assert.Less(t, s.bytesRead(m, `cat $T/0/offset/-10 > last; tail -n10 MiB | cmp last`), int64(5*mebibyte))
	assert.Less(t, s.bytesRead(m, `cat $T/0/offset/100000-100009 > some`), int64(5*mebibyte))

	// Another name for the same records has another file, so only the cache can serve it.
	from := (size - 16) * 8192
	assert.Greater(t, s.bytesRead(m, fmt.Sprintf(`: < $T/0/offset/%d-`, from)), int64(16*mebibyte))
	s.Sh(`echo new | kcat -b $B -P -t $N`)
	assert.Less(t, s.bytesRead(m, fmt.Sprintf(`[[ $(tail -n1 $T/0/offset/%d-) == new ]]`, from+1)), int64(8*mebibyte))
}

func testCacheStaysTrue(t *testing.T, s *session) {
	m := s.mountTopic()
	s.expect("1\n2\n3\n4\n", `seq 4 >> $T/append; cat $T/0/log`)

	var below kadm.Offsets
	below.AddOffset(s.topic, 0, 2, -1)
	_, err := s.admin.DeleteRecords(s.ctx, below)
	require.NoError(t, err)
	s.expect("3\n4\n", `cat $T/0/log`)

	s.mount("other", "--allow-delete", "-X", "num.partitions=1", "-X", "cleanup.policy=compact", "-X", "min.compaction.lag.ms=1h")
	s.Sh(`cat $T/0/offset/2-3; echo delete > other/$N/ctl; mkdir other/$N; printf 'k\t%s\n' a b c d >> other/$N/append.kv`)
	s.eventually("c\nd\n", `cat $T/0/offset/2-3`)
	s.expect("a\nb\nc\nd\n", `cat $T/0/log`)

	// A compacted topic is fetched again only once it has been compacted.
	s.Sh(records + `records 1 32768 | sed 's/^/k\t/' >> $T/append.kv; : < $T/0/log; printf 'k\te\n' >> other/$N/append.kv`)
	assert.Less(t, s.bytesRead(m, `[[ $(tail -n1 $T/0/offset/1-) == e ]]`), int64(2*mebibyte))
	s.Sh(`printf '%s\n' min.compaction.lag.ms=0 segment.ms=1 min.cleanable.dirty.ratio=0 > $T/config; printf 'other\tf\n' >> $T/append.kv`)
	s.eventually("e\nf\n", `cat $T/0/log`)
	s.expect("e\nf\n", `cat $T/0/offset/1-`)
}

func testViewTooLargeForTheCache(t *testing.T, s *session) {
	m := s.mountTopic("--cache-bytes", "4MiB", "--allow-delete")
	s.Sh(records + `records 1 200000 > all; cat all >> $T/0/append`)
	assert.Less(t, s.bytesRead(m, `head -n1 $T/0/log | cmp - <(head -n1 all)`), int64(8*mebibyte))
	s.Sh(`cat $T/0/log | cmp all; cat $T/log | cmp all`)
	s.expect("1\n", `grep -c '0123456$' $T/0/log`)
	s.refused(`dd if=$T/0/log bs=1M skip=20 count=1 > /dev/null`, "Illegal seek", s.topic+"/0/offset/-1000")
	for _, script := range []string{`tail -n1 $T/0/log`, `tac $T/0/log | head -n1`} {
		result := s.Try(script)
		assert.True(t, result.Stdout == fmt.Sprintf("%0127d\n", 200000) || result.Stdout == "" && result.Stderr != "", "%s: %+v", script, result)
	}

	// Views that fit take turns in the cache.
	for _, from := range []int{0, 50000, 100000, 0} {
		s.expect(fmt.Sprintf("%0127d\n", from+20000), fmt.Sprintf(`tail -n1 $T/0/offset/%d-%d`, from, from+19999))
		assert.LessOrEqual(t, s.cacheBytes(), 4*mebibyte)
	}
	// The broker's log is as large as before, but the view no longer is.
	s.expect(fmt.Sprintf("%0127d\n", 200000), `echo delete-before 199000 > $T/0/ctl; tac $T/0/log | sed -n 1p`)
}

func (s *session) cacheBytes() int {
	n, err := strconv.Atoi(strings.TrimSpace(s.Try(`find cache -name '*.log' -printf '%s\n' | awk '{ n += $1 } END { print n + 0 }'`).Stdout))
	require.NoError(s.t, err)
	return n
}

func testTailOutlastsTheCache(t *testing.T, s *session) {
	const limit = 4 * mebibyte
	s.mountTopic("--cache-bytes", strconv.Itoa(limit))
	s.mount("other")
	s.Sh(records + `mkdir $T/1; records 0 0 | tee all >> $T/0/append`)
	tail := s.Start(`tail -f $T/log > seen`)
	s.eventually("same\n", `cmp -s all seen && echo same`)
	// The last burst alone is larger than the cache.
	for i, count := range []int{20000, 20000, 20000, 100000} {
		s.Sh(records+`records 1 $1 | tee -a all >> other/$N/$2/append`, strconv.Itoa(count), strconv.Itoa(i%2))
		harness.Eventually(t, "tail to catch up", func() bool {
			require.True(t, tail.Running() && tail.Stderr() == "", "%s%s", tail.Stderr(), s.ReadFile("mnt/.topicfs/errors"))
			return s.Try(`cmp -s all seen`).Code == 0
		})
		assert.LessOrEqual(t, s.cacheBytes(), limit)
	}
	s.expect("160001\n", `cat $T/log | wc -l`)
}

func testCacheFolder(_ *testing.T, s *session) {
	m := s.mountTopic()
	other := s.mount("other")
	s.expect("x\nx\n700\n700\n", `echo x >> $T/append; cat $T/log other/$N/log; stat -c %a cache/*`)
	m.Kill()
	m.Start()
	s.expect("1\nx\n", `ls cache | wc -l; cat other/$N/0/offset/0`)
	other.Stop()
	s.expect("", `ls cache`)
}
