package ingest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

func TestALargeWriteStoresWhatSmallOnesDo(t *testing.T) {
	const partitions, count = 3, 3000
	value := strings.Repeat("v", 100)
	for _, c := range []struct {
		format  format.Format
		pattern string
		odd     []string
	}{
		{format.KV, "k%d\t%s\n", []string{"\tno key\n", "no tab\n", "\r\n"}},
		{format.JSONL, `{"key":"k%d","value":"%s"}` + "\n", []string{
			`{"value":"no key"}` + "\n", `{"value":` + "\n" + "]\n",
			// Its inner lines are records too, and the middle of the write may be among them.
			`{"value":[` + strings.Repeat("\n"+`{"key":"inner","value":1}`+"\n,", 200) + "0]}\n",
		}},
	} {
		for _, odd := range c.odd {
			for _, at := range []int{count / 4, count / 2, count * 3 / 4} {
				var lines []string
				for i := range count {
					lines = append(lines, fmt.Sprintf(c.pattern, i%500, value))
				}
				lines = slices.Insert(lines, at, odd, odd, odd)
				outcome := func(writes ...string) (records [][]batch.Record, refusal string) {
					d := open(t, enginetest.InMemory(t, partitions), c.format)
					refusal = fmt.Sprint(d.writeAndClose(writes...))
					for partition := range partitions {
						records = append(records, d.fixture.Records(partition))
					}
					return records, refusal
				}
				var small []string
				for chunk := range slices.Chunk(lines, 100) {
					small = append(small, strings.Join(chunk, ""))
				}
				want, wantRefusal := outcome(small...)
				got, refusal := outcome(strings.Join(lines, ""))
				require.Equal(t, wantRefusal, refusal, "%.30q at %d", odd, at)
				require.Equal(t, want, got, "%.30q at %d", odd, at)
			}
		}
	}
}
