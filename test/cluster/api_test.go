package cluster

import (
	"iter"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/engine"
)

func testGoAPI(t *testing.T, s *session) {
	e, err := engine.Open(s.ctx, s.Source(), engine.Options{CacheDir: s.Path("cache"), Config: []string{"client.id=api"}})
	require.NoError(t, err)
	defer e.Close()
	require.NoError(t, e.CreateTopic(s.ctx, s.topic, engine.Access{}))
	topic, err := e.Topic(s.ctx, s.topic)
	require.NoError(t, err)

	record := &engine.Record{Key: []byte("k"), Value: []byte("v"), Headers: []engine.Header{{Key: "h", Value: []byte("1")}}}
	err = topic.AppendAt(s.ctx, 1, 0, record)
	require.ErrorIs(t, err, engine.ErrNotPermitted)
	require.ErrorContains(t, err, "conditional append")
	require.NoError(t, topic.Append(s.ctx, 1, record))
	require.Equal(t, "0 k v h=1", s.Sh(`kcat -b $B -C -q -e -t $N -p 1 -f '%o %k %s %h'`))

	next, stop := iter.Pull2(topic.Records(s.ctx, 1, engine.ReadOptions{Follow: true}))
	defer stop()
	got, err, _ := next()
	require.NoError(t, err)
	record.Time = got.Time
	require.Equal(t, *record, got)

	kcat := s.Start(`echo later | kcat -b $B -P -t $N -p 1`)
	got, err, _ = next()
	require.NoError(t, err)
	require.Equal(t, "later", string(got.Value))
	kcat.Wait()

	require.NoError(t, e.Close())
	_, err, _ = next()
	require.ErrorIs(t, err, engine.ErrClosed)
}
