package batch

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// guardedPages returns memory between two pages that no access survives.
func guardedPages(t testing.TB, size int) []byte {
	page := os.Getpagesize()
	size = (size + page - 1) / page * page
	all, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(all)) })
	require.NoError(t, unix.Mprotect(all[page:page+size], unix.PROT_READ|unix.PROT_WRITE))
	return all[page : page+size : page+size]
}

// withoutVectors runs the plain Go loops, whatever the processor has.
func withoutVectors(run func()) {
	defer func(was bool) { useAVX2 = was }(useAVX2)
	useAVX2 = false
	run()
}

// encodedLines is all that the loops over lines make of a text.
type encodedLines struct {
	used  int
	set   Set
	lines []Line
}

// encodeLines starts in buffer, and goes on in a larger one when that is full.
func encodeLines(text, buffer []byte, targetBytes, maxLength int) encodedLines {
	var builder Builder
	builder.Reset(Shape{TargetBytes: targetBytes}, 0)
	builder.MoveTo(buffer)
	used := builder.AddLines(text, 7, maxLength)
	set := builder.Finish()
	return encodedLines{used, Set{bytes.Clone(set.Data), set.Digests}, FindLines(text, make([]Line, targetBytes/50))}
}

// requireSameBytes also reads the records back, so that it tests the plain code where there is no other.
func requireSameBytes(t testing.TB, text, buffer []byte, targetBytes, maxLength int) {
	var plain encodedLines
	withoutVectors(func() { plain = encodeLines(text, nil, targetBytes, maxLength) })
	vector := encodeLines(text, buffer, targetBytes, maxLength)
	require.Equal(t, plain.used, vector.used)
	require.Equal(t, plain.lines, vector.lines)
	require.Equal(t, plain.set.Digests, vector.set.Digests)
	require.True(t, bytes.Equal(plain.set.Data, vector.set.Data), "the batches differ")

	var values []byte
	var reader Reader
	var rec Record
	for _, b := range vector.set.All() {
		for reader.Reset(b); reader.Next(&rec); {
			values = append(append(values, rec.Value...), '\n')
		}
		require.NoError(t, reader.Err())
	}
	require.True(t, bytes.Equal(text[:vector.used], values), "the records are not the lines")
	requireSamePairs(t, text, buffer, targetBytes)
	start := 0
	for _, line := range vector.lines {
		whole, _, _ := bytes.Cut(text[start:], []byte("\n"))
		key, _, _ := bytes.Cut(whole, []byte("\t"))
		require.Equal(t, Line{Start: start, Tab: start + len(key), End: start + len(whole)}, line)
		start = line.End + 1
	}
}

// encodePairs spreads the lines that have a TAB over two builders, and changes the timestamp now and then.
func encodePairs(text, buffer []byte, targetBytes int) (sets [2]Set) {
	var builders [len(sets)]Builder
	for i := range builders {
		builders[i].Reset(Shape{TargetBytes: targetBytes}, 0)
	}
	builders[0].MoveTo(buffer)
	var pairs []Pair
	for _, line := range FindLines(text, make([]Line, len(text))) {
		if line.Tab < line.End {
			pairs = append(pairs, Pair{line, &builders[line.End%5/4]})
		}
	}
	for i, some := range slices.Collect(slices.Chunk(pairs, max(len(pairs)*9/20, 1))) {
		AddPairs(text, some, int64(7+i%2))
	}
	for i := range builders {
		set := builders[i].Finish()
		sets[i] = Set{append([]byte{}, set.Data...), set.Digests}
	}
	return sets
}

func requireSamePairs(t testing.TB, text, buffer []byte, targetBytes int) {
	var plain [2]Set
	withoutVectors(func() { plain = encodePairs(text, nil, targetBytes) })
	for i, vector := range encodePairs(text, buffer, targetBytes) {
		require.Equal(t, plain[i].Digests, vector.Digests)
		require.True(t, bytes.Equal(plain[i].Data, vector.Data), "the batches of pairs differ")
	}
}

func randomLines(random *rand.Rand, size int) (text []byte) {
	// Around these lengths a varint grows by a byte, or a line needs one more vector.
	edges := []int{0, 3, 31, 57, 63, 127, 191, twoBytes - lineFraming}
	edges = edges[:1+random.IntN(len(edges))]
	for len(text) < size {
		for range max(edges[random.IntN(len(edges))]+random.IntN(5)-2, 0) {
			text = append(text, "\t\r\x00\x8a\x89\xffabcdefghijklmnopqrstuvwxyz"[random.IntN(32)])
		}
		text = append(text, '\n')
	}
	return text[:size]
}

func TestVectorAndPlainCodeGiveTheSameBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	input, output := guardedPages(t, 64<<10), guardedPages(t, 64<<10)
	for round := range 40 * vectorBytes {
		// The text ends at a page's end, so its size decides its alignment. So does the buffer's.
		size := round%vectorBytes + vectorBytes*random.IntN(1<<random.IntN(10))
		text := input[len(input)-size:]
		if round%5 == 0 {
			text = input[:size]
		}
		copy(text, randomLines(random, size))
		buffer := output[len(output)-random.IntN(size+200):]
		targetBytes, maxLength := 100+random.IntN(1<<random.IntN(18)), 1<<random.IntN(4)<<random.IntN(4)*200
		requireSameBytes(t, text, buffer, targetBytes, maxLength)
	}
}

func TestVectorCodeLeavesLongRunsOfOffsetsToThePlainCode(t *testing.T) {
	requireSameBytes(t, bytes.Repeat([]byte("a\n"), 3*twoBytes), nil, 1<<20, 100)
	requireSameBytes(t, bytes.Repeat([]byte("a\tb\n"), 3*twoBytes), nil, 1<<20, 100)
}

func FuzzLines(f *testing.F) {
	random := rand.New(rand.NewPCG(4, 4))
	for size := range 20 {
		f.Add(randomLines(random, size*size*3), uint16(size*300), uint16(size*size*30))
	}
	input, output := guardedPages(f, 1<<20), guardedPages(f, 1<<16)
	f.Fuzz(func(t *testing.T, text []byte, targetBytes, maxLength uint16) {
		atEnd := input[len(input)-min(len(text), len(input)):]
		copy(atEnd, text)
		requireSameBytes(t, atEnd, output[len(output)-int(targetBytes):], int(targetBytes), int(maxLength))
	})
}

func TestAddPairGivesTheRecordsThatAddDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	for _, targetBytes := range []int{200, 16 << 10, 4 << 20} {
		var paired, added Builder
		paired.Reset(Shape{TargetBytes: targetBytes}, 0)
		added.Reset(Shape{TargetBytes: targetBytes}, 0)
		text := randomLines(random, 1<<20)
		for range 2 * twoBytes {
			field := func() []byte { return text[random.IntN(1000):][:random.IntN(1<<random.IntN(1+random.IntN(15)))] }
			key, value, timestamp := field(), field(), int64(5+random.IntN(100)/99-random.IntN(100)/99)
			paired.addPair(key, value, timestamp)
			added.Add(&Record{Key: key, Value: value, Timestamp: timestamp})
		}
		require.Equal(t, describeAll(t, added.Finish()), describeAll(t, paired.Finish()))
	}
}

// describeAll also checks each batch's digest against its records.
func describeAll(t *testing.T, set *Set) (records []string) {
	var reader Reader
	var rec Record
	for i, b := range set.All() {
		digest, err := reader.Digest(b)
		require.NoError(t, err)
		require.Equal(t, digest, set.Digests[i])
		for reader.Reset(b); reader.Next(&rec); {
			records = append(records, describe(&rec))
		}
		require.NoError(t, reader.Err())
	}
	return records
}
