package ingest

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

// kernel makes write(2) calls on a descriptor as FUSE does: in pieces, with a short count in place of a later piece's error.
type kernel struct {
	t          require.TestingT
	descriptor descriptor
	format     format.Format
	pieceBytes int
	traces     bool // whether the daemon can see that a program hears an error
	reloads    bool // whether a new server takes over after each piece
}

func (k *kernel) write(text string) (written int, err error) {
	for piece := range slices.Chunk([]byte(text), k.pieceBytes) {
		n, err := k.descriptor.write(string(piece))
		if n == 0 && k.traces && len(piece) == len(text) {
			k.descriptor.ErrorSeen()
		}
		if k.reloads {
			next := open(k.t, k.descriptor.fixture, k.format)
			*next.aside = *k.descriptor.aside
			state := k.descriptor.State()
			state.Pending = slices.Clone(state.Pending)
			next.Resume(state)
			k.descriptor = next
		}
		if written += n; written == 0 {
			return 0, err
		} else if n < len(piece) {
			break
		}
	}
	return written, nil
}

// writeAll is the loop that most programs have around write(2). It returns what is left at an error.
func (k *kernel) writeAll(text string) (rest string, err error) {
	for text != "" && err == nil {
		var n int
		n, err = k.write(text)
		text = text[n:]
	}
	return text, err
}

// scene is some lines of .kv, of which a few are bad or too long, and a kernel to write them through.
type scene struct {
	*kernel
	lines, good, bad []string
}

func drawScene(t *rapid.T) scene {
	s := scene{kernel: &kernel{
		t: t, format: format.KV, descriptor: open(t, enginetest.InMemory(t, 1, "max.message.bytes=256"), format.KV),
		pieceBytes: rapid.SampledFrom([]int{40, 300, 1 << 20}).Draw(t, "piece"),
		traces:     rapid.Bool().Draw(t, "traces"), reloads: rapid.Bool().Draw(t, "reloads"),
	}}
	for i, kind := range rapid.SliceOfN(rapid.IntRange(0, 5), 1, 25).Draw(t, "lines") {
		line := fmt.Sprintf("k%d\t%s-%d", i, strings.Repeat("v", 11*kind), i)
		switch kind {
		case 4:
			line = fmt.Sprintf("no-tab-%d", i)
		case 5:
			line = fmt.Sprintf("long%d\t%s-%d", i, strings.Repeat("x", 700), i)
		}
		if s.lines = append(s.lines, line+"\n"); kind >= 4 {
			s.bad = append(s.bad, line)
		} else {
			s.good = append(s.good, strings.Replace(line, "\t", "=", 1))
		}
	}
	return s
}

func TestCatStopsAtTheFirstBadLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawScene(t)
		_, err := s.writeAll(strings.Join(s.lines, ""))
		require.Equal(t, len(s.bad) > 0, err != nil)
		require.NoError(t, s.descriptor.Finish(t.Context()))
		before := len(s.good)
		if err != nil {
			before = slices.Index(s.lines, s.bad[0]+"\n")
			require.Equal(t, s.bad[:1], *s.descriptor.aside)
		}
		require.Equal(t, fmt.Sprint(s.good[:before]), fmt.Sprint(s.descriptor.stored()))
	})
}

func TestALoggerThatDropsAFailedLineLosesOnlyThatLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawScene(t)
		for _, line := range s.lines {
			n, _ := s.write(line)
			require.Equal(t, slices.Contains(s.bad, strings.TrimSuffix(line, "\n")), n < len(line))
		}
		require.Equal(t, s.good, s.descriptor.stored())
		require.Equal(t, s.bad, *s.descriptor.aside)
	})
}

func TestALoggerThatKeepsItsBufferGetsPastEachBadLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawScene(t)
		buffer, failures := "", 0
		flush := func() {
			var err error
			if buffer, err = s.writeAll(buffer); err != nil {
				failures++
			}
		}
		for _, line := range s.lines {
			buffer += line
			flush()
		}
		for range maxOffers * len(s.bad) {
			flush()
		}
		require.Empty(t, buffer)
		require.GreaterOrEqual(t, failures, len(s.bad), "each is heard of")
		require.NoError(t, s.descriptor.writeAndClose())
		require.Equal(t, s.good, s.descriptor.stored())
		require.Equal(t, s.bad, *s.descriptor.aside)
	})
}

// Java's BufferedOutputStream does not notice how much of a failed flush was written.
func TestALoggerThatMakesItsWholeWriteAgainGetsPastEachBadLine(t *testing.T) {
	k := &kernel{descriptor: open(t, enginetest.InMemory(t, 1), format.KV), pieceBytes: 1 << 20, traces: true}
	for range 2 {
		_, err := k.writeAll("a\t1\nbad\nworse\nb\t2\n")
		require.ErrorIs(t, err, fault.Invalid)
	}
	_, err := k.writeAll("a\t1\nbad\nworse\nb\t2\n")
	require.NoError(t, err)
	assert.Equal(t, []string{"a=1", "b=2"}, slices.Compact(k.descriptor.stored()))
	assert.Equal(t, []string{"bad", "worse"}, *k.descriptor.aside)
}

func TestAWriterThatDropsFailedBlocksNeverStoresAFragment(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawScene(t)
		full, lastFailed := false, false
		for block := range slices.Chunk([]byte(strings.Join(s.lines, "")), rapid.IntRange(20, 400).Draw(t, "block")) {
			if full = rapid.IntRange(0, 5).Draw(t, "full") == 0; full {
				s.descriptor.fixture.Memory.Fail(disktest.Fault{Errno: syscall.ENOSPC, Lasting: true})
			}
			_, err := s.writeAll(string(block))
			lastFailed = err != nil
			s.descriptor.fixture.Memory.Hook(nil)
		}
		_, err := s.writeAll("end\tof it\nlast\tline\n")
		require.NoError(t, err)
		stored := s.descriptor.stored()
		require.Subset(t, append(s.good, "end=of it", "last=line"), stored)
		require.Contains(t, stored, "last=line")
		require.True(t, lastFailed || slices.Contains(stored, "end=of it"))
	})
}

func TestAWriteThatCouldNotBeStoredCanBeMadeAgain(t *testing.T) {
	for _, writes := range [][2]string{{"a\n", "bb\nc\n"}, {"a\nb", "b\nc\n"}, {"a\n", "bb\nc"}, {"a\nb", "b\nc"}} {
		d := open(t, enginetest.InMemory(t, 1), format.Lines)
		_, err := d.write(writes[0])
		require.NoError(t, err)
		d.fixture.Memory.Fail(disktest.Fault{Errno: syscall.ENOSPC, Lasting: true})
		for range 2 * maxOffers {
			n, err := d.write(writes[1])
			require.Zero(t, n)
			require.ErrorContains(t, err, "line 2:")
			d.ErrorSeen()
		}
		d.fixture.Memory.Hook(nil)
		require.NoError(t, d.writeAndClose(writes[1]))
		assert.Equal(t, []string{"=a", "=bb", "=c"}, d.stored())
		assert.Empty(t, *d.aside)
	}
}

func TestACloseAfterAFailedWriteSetsItsLineAside(t *testing.T) {
	d := open(t, enginetest.InMemory(t, 1), format.Lines)
	_, err := d.write("sta")
	require.NoError(t, err)
	d.fixture.Memory.Fail(disktest.Fault{Errno: syscall.ENOSPC, Lasting: true})
	_, err = d.write("rt\n")
	require.Error(t, err)
	d.fixture.Memory.Hook(nil)
	require.Error(t, d.writeAndClose())
	assert.Empty(t, d.stored())
	assert.Equal(t, []string{"sta"}, *d.aside)
}

func TestARefusedLineIsStoredOnceItIsValid(t *testing.T) {
	d := open(t, enginetest.InMemory(t, 1, "max.message.bytes=100"), format.Lines)
	line := strings.Repeat("x", 200)
	_, err := d.write(line + "\n")
	require.ErrorIs(t, err, fault.TooLarge)
	d.ErrorSeen()
	d.fixture.Configure("max.message.bytes=1000")
	require.NoError(t, d.writeAndClose(line+"\n"))
	assert.Equal(t, []string{"=" + line}, d.stored())
}

func TestAnObjectThatIsTooLongIsSkippedWhole(t *testing.T) {
	d := open(t, enginetest.InMemory(t, 1, "max.message.bytes=100"), format.JSONL)
	_, err := d.write("{\n\"value\":\"" + strings.Repeat("x", int(format.MaxJSONLine(100))))
	require.NoError(t, err)
	_, err = d.write("\",\"headers\":[\n{\"key\":\"h\",\"value\":\"x\"}\n")
	require.NoError(t, err)
	_, err = d.write("]\n}\n")
	require.ErrorIs(t, err, fault.TooLarge)
	require.NoError(t, d.writeAndClose("{\"value\":1}\n"))
	assert.Equal(t, []string{"=1"}, d.stored())
}

func TestAWriteThatIsSentAgainAfterACrashPassesOverTheSameLines(t *testing.T) {
	d := open(t, enginetest.InMemory(t, 1), format.KV)
	_, err := d.write("bad\n")
	require.Error(t, err)
	d.ErrorSeen()
	next := open(t, d.fixture, format.KV)
	next.Resume(d.State())
	assert.Equal(t, len("bad\na\t1\n"), next.Skip([]byte("bad\na\t1\nb\t2\n"), 1))
}

func TestWhatOnlyACloseEndsIsRefusedAtTheWriteOrStored(t *testing.T) {
	for _, f := range []format.Format{format.Lines, format.Raw} {
		fixture := enginetest.InMemory(t, 1)
		value := strings.Repeat("v", 30<<10)
		var begun []descriptor
		for range 20 {
			d := open(t, fixture, f)
			_, err := d.write(value)
			require.NoError(t, err)
			begun = append(begun, d)
		}
		fixture.Memory.SetCapacity(fixture.Memory.UsedBytes())
		for _, d := range begun {
			// Another writer takes whatever room there is.
			for other := open(t, fixture, format.Lines); other.writeAndClose("other\n") == nil; {
				continue
			}
			require.NoError(t, d.writeAndClose())
		}
		require.Len(t, slices.DeleteFunc(begun[0].stored(), func(s string) bool { return s != "="+value }), len(begun))

		_, err := open(t, fixture, f).write(strings.Repeat(value, 10))
		require.ErrorIs(t, err, fault.NoSpace)
	}
}
