package format

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/vfs/format/schema"
)

func TestPiecesAddUpToTheLine(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"schema":"\"bytes\""}`) }))
	defer server.Close()
	registry, _ := schema.NewRegistry(map[string]string{"schema.registry.url": server.URL})
	large := func(text string) []byte { return bytes.Repeat([]byte(text), largeBytes/len(text)+1) }
	for _, newRecord := range []func() batch.Record{
		func() batch.Record { return batch.Record{Value: large("\x01")} },
		func() batch.Record { return batch.Record{Key: large("é\"日本"), Value: []byte{}} },
		func() batch.Record { return batch.Record{Key: []byte("\x00\x00\x00\x00\x01k"), Value: large("\xff")} },
		func() batch.Record { return batch.Record{Value: large("\x00\x00\x00\x00\x01")} },
		func() batch.Record { return withHeaders(batch.Record{}, []byte("h"), large("\xfe\n"), large("n"), nil) },
		func() batch.Record {
			return withHeaders(batch.Record{}, slices.Repeat([][]byte{make([]byte, 500), nil}, 5000)...)
		},
	} {
		for _, f := range []Format{Lines, KV, Raw, JSONL, NewLong("t"), NamingTopic(JSONL, "t"), NamingTopic(NewDecoded(registry)("t"), "t")} {
			rec, measure := newRecord(), f.Measure(12)
			want := render(f)(nil, &rec, 12)
			size, err := measure.Of(t.Context(), &rec)
			require.NoError(t, err)
			pieces, err := InPieces(t.Context(), f, &rec, 12)
			require.NoError(t, err)
			if len(want) < largeBytes {
				require.Nil(t, pieces)
				continue
			}
			require.EqualValues(t, []int64{size, size}, []int64{int64(len(want)), pieces.Len()})
			pieces.Detach()
			clear(rec.Key) // as when the batch's buffer is used again
			clear(rec.Value)
			var got []byte
			for pieces.Len() > 0 {
				piece := pieces.Next(nil)
				require.True(t, len(piece) > 0 && len(piece) < 8*pieceBytes, len(piece))
				got = append(got, piece...)
			}
			require.True(t, bytes.Equal(want, got), "%.100s", got)
		}
	}
}
