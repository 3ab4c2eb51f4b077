//go:build !race

package memory

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/test/internal/harness"
)

// costlySchemas is a registry. Its first schema is deeply nested, and each of the others is wide.
func costlySchemas(w http.ResponseWriter, r *http.Request) {
	text := strings.Repeat("message M{", 100_000) + strings.Repeat("}", 100_000)
	if id := path.Base(r.URL.Path); id != "1" {
		var wide strings.Builder
		for i := range 10_000 {
			fmt.Fprintf(&wide, "message M%s_%d{int32 a=1;}", id, i)
		}
		text = wide.String()
	}
	_ = json.NewEncoder(w).Encode(map[string]string{"schemaType": "PROTOBUF", "schema": `syntax="proto3";` + text})
}

// costlyRequests take far more once they are decoded: two are over the limit on entries, and two just within it.
func costlyRequests() (requests [][]byte) {
	for _, names := range []int{2<<20 - 100, 240_000} {
		metadata := &kmsg.MetadataRequest{Version: 9, Topics: make([]kmsg.MetadataRequestTopic, names)}
		for i := range metadata.Topics {
			metadata.Topics[i].Topic = new("")
		}
		requests = append(requests, encodeRequest(metadata), encodeRequest(&kmsg.DeleteTopicsRequest{Version: 4, TopicNames: make([]string, names)}))
	}
	return requests
}

func largeJoin() []byte {
	return encodeRequest(&kmsg.JoinGroupRequest{
		Version: 1, Group: "crowd", ProtocolType: "connect", SessionTimeoutMillis: 6000, RebalanceTimeoutMillis: 6000,
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: make([]byte, 500_000)}},
	})
}

func TestAllThatCallersCanMakeUsHoldAtOnce(t *testing.T) {
	registry := httptest.NewServer(http.HandlerFunc(costlySchemas))
	t.Cleanup(registry.Close)
	underACap(t, func(c capped) {
		c.box.Sh(`echo partitions=3 > mnt/t/config; mkdir mnt/{other,schemas,empty}; head -c 1M < <(yes '') > newlines`)
		for i := range 3 {
			c.produce("t", i, bigBatch(batch.Zstd, 'a'+byte(i), 120, 1e6))
		}
		for id := range uint32(6) {
			c.box.WriteFile("mnt/schemas/append.raw", string(binary.BigEndian.AppendUint32([]byte{0}, id+1))+"\x00")
		}
		requests, join := costlyRequests(), largeJoin()
		other, small := harness.OpenFile(t, c.mount.Path("other/append"), os.O_WRONLY), bigBatch(batch.Uncompressed, 's', 1, 50_000)

		readers := c.box.Start(heads, "34", "mnt/t/0/log", "mnt/t/1/log", "mnt/t/2/log")
		stager := c.box.Start(consumeInto, "short", "yes | head -c 100000000")
		writers := c.box.Start(`for i in $(seq 20); do dd if=newlines of=mnt/empty/append bs=1M status=none & done; wait`)
		decoder := c.box.Start(`cat mnt/schemas/log.decoded`)
		var clients sync.WaitGroup
		for _, request := range requests {
			for range 2 {
				clients.Go(func() { _, _ = c.ask(request) }) // a refusal closes the connection
			}
		}
		for range 100 {
			clients.Go(func() { _, _ = c.ask(join) })
		}
		busy, done := context.WithCancel(t.Context())
		go func() { clients.Wait(); done() }()

		written := 0
		running := func(p *harness.Process) bool { return p.Running() }
		for deadline := time.Now().Add(4 * time.Minute); busy.Err() == nil || slices.ContainsFunc([]*harness.Process{readers, stager, writers, decoder}, running); written += 2 {
			require.True(c, time.Now().Before(deadline), "the callers have not ended")
			_, err := other.WriteString("a line\n")
			require.NoError(c, err)
			c.produce("other", 0, small)
			time.Sleep(50 * time.Millisecond)
		}
		assert.Equal(c, "102 100\n", readers.Wait().Stdout)
		assert.Contains(c, stager.Wait().Stderr, "its output is too large to store in one step")
		assert.Empty(c, writers.Wait().Stderr)
		decoded := decoder.Wait()
		assert.Equal(c, 6, strings.Count(decoded.Stdout, "\n"), decoded.Stderr)
		assert.Equal(c, 5, strings.Count(decoded.Stdout, `"value":{`), decoded.Stdout)
		assert.Equal(c, strconv.Itoa(written)+"\n", c.box.Sh(`wc -l < mnt/other/log`))
	}, "-X", "schema.registry.url="+registry.URL)
}
