package batch

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// randomBatch has records of every kind that the loops over lines tell apart.
func randomBatch(random *rand.Rand) Batch {
	// Around these numbers a varint grows by a byte, or a line needs one more vector.
	edges := []int{100, 0, 31, 57, 63, 127, 191, twoBytes - lineFraming, twoBytes}
	edges = edges[:1+random.IntN(len(edges))]
	nearEdge := func() int { return max(edges[random.IntN(len(edges))]+random.IntN(7)-3, 0) }
	field := func() []byte {
		content := make([]byte, nearEdge())
		for i := range content {
			content[i] = "\x00\x01\x02\x80\x81\xff\nabcdefghi"[random.IntN(16)]
		}
		return content
	}
	var builder Builder
	builder.Reset(Shape{TargetBytes: MaxBytes}, 0)
	oddness := 1 << random.IntN(10)
	for range 1 + random.IntN(1<<random.IntN(9)) {
		rec := Record{Timestamp: 1 << 20, Value: field()}
		switch random.IntN(5 * oddness) {
		case 0:
			rec.Key = field()
		case 1:
			rec.Value = nil
		case 2:
			rec.Headers.Add(field(), field())
		case 3:
			rec.Timestamp += int64(nearEdge() * (1 - 2*random.IntN(2)))
		case 4:
			builder.SkipTo(builder.NextOffset() + int64(nearEdge()))
		}
		builder.Add(&rec)
	}
	data := Batch(builder.Finish().Data)
	return data[:data.Size()]
}

// requireSameLines renders into buffer, and on in a larger one when that is full.
// It also decodes each record, so that it tests the plain code where there is no other.
func requireSameLines(t testing.TB, b Batch, buffer []byte) {
	var plain, vector, decoder Reader
	var plainLines, decodedLines []byte
	plain.Reset(b)
	withoutVectors(func() { plainLines = plain.AppendLines(make([]byte, 0, len(buffer))) })
	vector.Reset(b)
	vectorLines := vector.AppendLines(buffer[:0])

	var rec Record
	for decoder.Reset(b); decoder.Next(&rec); {
		decodedLines = append(append(decodedLines, rec.Value...), '\n')
	}
	require.True(t, bytes.Equal(decodedLines, plainLines), "the plain code's lines are not the records' values")
	require.True(t, bytes.Equal(plainLines, vectorLines), "the vector code's lines differ")
	require.Equal(t, fmt.Sprint(decoder.Err()), fmt.Sprint(plain.Err()))
	require.Equal(t, fmt.Sprint(decoder.Err()), fmt.Sprint(vector.Err()))
}

func TestVectorAndPlainCodeRenderTheSameLines(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 6))
	input, output := guardedPages(t, 8<<20), guardedPages(t, 8<<20)
	for round := range 30 * vectorBytes {
		// The batch ends at a page's end, so its size decides its alignment. So does the buffer's.
		b := randomBatch(random)
		atEnd := input[len(input)-len(b):]
		copy(atEnd, b)
		size := round%vectorBytes + vectorBytes*random.IntN(len(b)/vectorBytes+4)
		requireSameLines(t, atEnd, output[len(output)-size:])
		requireSameLines(t, atEnd, output[:size:size])
	}
}

func TestVectorAndPlainCodeStopAtTheSameMalformedRecord(t *testing.T) {
	var builder Builder
	builder.Reset(Shape{TargetBytes: MaxBytes}, 0)
	for i, length := range []int{0, 5, 100, 70, 20, 100, 60, 3, 100} {
		rec := Record{Value: bytes.Repeat([]byte{byte(i)}, length)}
		if i%4 == 2 {
			rec.Key = []byte("key")
		}
		builder.SkipTo(int64(20 * i))
		builder.Add(&rec)
	}
	sound := builder.Finish().Data
	input, output := guardedPages(t, len(sound)), guardedPages(t, len(sound))
	for at := HeaderBytes; at < len(sound); at++ {
		cut := input[len(input)-at:]
		copy(cut, sound)
		requireSameLines(t, cut, output)

		changed := input[len(input)-len(sound):]
		for _, flipped := range []byte{1, 2, 4, 8, 16, 32, 64, 128, 255} {
			copy(changed, sound)
			changed[at] ^= flipped
			requireSameLines(t, changed, output)
		}
	}
}

func TestVectorCodeRendersAllButTheLastRecord(t *testing.T) {
	if !useAVX2 {
		t.Skip("the processor has no AVX2")
	}
	const count = 200
	var builder Builder
	builder.Reset(Shape{TargetBytes: MaxBytes}, 0)
	for i := range count {
		builder.Add(&Record{Timestamp: int64(1000 - i), Key: make([]byte, i), Value: make([]byte, count-i)})
	}
	b := Batch(builder.Finish().Data)
	_, _, left := renderLinesAVX2(make([]byte, len(b)), b[HeaderBytes:], count, b.Span())
	assert.Equal(t, 1, left)
}

func FuzzRenderLines(f *testing.F) {
	random := rand.New(rand.NewPCG(7, 7))
	for range 40 {
		if b := randomBatch(random); len(b) < 1<<14 {
			f.Add([]byte(b[HeaderBytes:]), uint16(b.Count()), uint16(b.Span()), uint16(random.IntN(2*len(b))))
		}
	}
	input, output := guardedPages(f, 1<<20), guardedPages(f, 1<<16)
	f.Fuzz(func(t *testing.T, records []byte, count, span, room uint16) {
		b := Batch(input[max(len(input)-HeaderBytes-len(records), 0):])
		clear(b[:HeaderBytes])
		copy(b[HeaderBytes:], records)
		b.putInt32(countAt, int32(count))
		b.putInt32(lastDeltaAt, int32(span)-1)
		requireSameLines(t, b, output[len(output)-int(room):])
	})
}
