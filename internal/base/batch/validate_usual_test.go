package batch

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/settings"
)

func checkOf(records []byte, count int, topic *settings.Topic) recordCheck {
	r := &Reader{records: slices.Clip(records), left: count, span: int64(count), baseTimestamp: validatedAt}
	return newRecordCheck(r, Zstd, topic, validatedAt)
}

// requireSameAsOneByOne holds the hot loop to checkNext, which has the rules, and reports whether the records passed.
func requireSameAsOneByOne(t *testing.T, records []byte, count int, strict bool) (passed bool) {
	t.Helper()
	topic := topicWith("producer")
	topic.Delete, topic.RetentionMs = true, 5000
	if strict {
		topic.Compact, topic.TimestampBeforeMaxMs, topic.MaxDecompressedBytes = true, 100_000, 200
	}
	fast, slow := checkOf(records, count, topic), checkOf(records, count, topic)
	var want error
	for want == nil && slow.records.left > 0 {
		want = slow.checkNext()
	}
	if want == nil {
		want = slow.finish()
	}
	require.Equal(t, want, fast.checkAll(), "%x", records)
	require.Equal(t, slow, fast, "%x", records)
	return want == nil
}

// variedRecords has numbers of every width, a few of which are padded or wrong.
func variedRecords(random *rand.Rand, count int) (records []byte) {
	pick := func(numbers ...int) int { return numbers[random.IntN(len(numbers))] }
	number := func(dst []byte, n int) []byte {
		if random.IntN(300) == 0 {
			n = pick(-1, -2, n+1, n-1, -n-1, n+1<<20, math.MaxInt64)
		}
		dst = binary.AppendVarint(dst, int64(n))
		if random.IntN(50) == 0 {
			for range pick(1, 2, 3, 5) {
				dst[len(dst)-1] |= 0x80
				dst = append(dst, 0)
			}
		}
		return dst
	}
	field := func(dst []byte, length int) []byte {
		return append(number(dst, length), make([]byte, max(length, 0))...)
	}
	for i := range count {
		body := number([]byte{byte(pick(0, 0xff))}, pick(0, 0, 0, 0, 0, 1, -1, 64, 1000, pick(1001, -5000, -5001, -100_001, -1<<20, -1<<21)))
		body = field(field(number(body, i), pick(-1, 0, 1, 64)), pick(-1, 0, 5, 63, 64, pick(100, 8192)))
		headers := pick(0, 0, 1, 2)
		body = number(body, headers)
		for range headers {
			body = field(field(body, pick(0, 3)), pick(-1, 0, 64))
		}
		records = append(number(records, len(body)), body...)
	}
	return records
}

func TestTheHotLoopOfValidateAgreesWithTheRules(t *testing.T) {
	random, outcomes := rand.New(rand.NewPCG(1, 2)), map[bool]int{}
	for range 30_000 {
		count := 1 + random.IntN(8)
		records := variedRecords(random, count)
		switch random.IntN(8) {
		case 0:
			records[random.IntN(min(len(records), 100))] ^= 1 << random.IntN(8)
		case 1:
			records = records[:random.IntN(len(records))]
		case 2:
			count = 1 + random.IntN(8)
		}
		outcomes[requireSameAsOneByOne(t, records, count, random.IntN(3) == 0)]++
	}
	assert.Greater(t, min(outcomes[true], outcomes[false]), 5000)
}

func FuzzTheHotLoopOfValidate(f *testing.F) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 10 {
		f.Add(variedRecords(random, 4), uint8(4), false)
	}
	f.Fuzz(func(t *testing.T, records []byte, count uint8, strict bool) {
		requireSameAsOneByOne(t, records, int(count), strict)
	})
}

func TestTheHotLoopOfValidateTakesWhatClientsUsuallySend(t *testing.T) {
	const count = 10_000 // so that the offsets' deltas reach three bytes
	var headers Headers
	headers.Add([]byte("name"), []byte("value"))
	for _, rec := range []Record{{}, {Key: []byte("key")}, {Headers: headers}} {
		var builder Builder
		builder.Reset(Shape{TargetBytes: 4 << 20, LimitBytes: 4 << 20}, 0)
		for i := range int64(count) {
			rec.Timestamp, rec.Value = validatedAt-i/10, make([]byte, 20+i%100)
			builder.Add(&rec)
		}
		check := checkOf(builder.Finish().Data[HeaderBytes:], count, topicWith("producer"))
		check.acceptUsual()
		assert.Equal(t, count-1, check.index, "all but the last, which lies too near the end")
	}
}
