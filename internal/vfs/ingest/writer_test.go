package ingest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

// descriptor is an open append file of a fixture's topic.
type descriptor struct {
	Writer
	fixture *enginetest.Fixture
	budget  *budget.Budget
	aside   *[]string // what was refused or dropped
}

func open(t require.TestingT, fixture *enginetest.Fixture, f format.Format) descriptor {
	budget := budget.New(budget.Writers, 64<<20, "lines", "end them")
	aside := new([]string)
	events := Events{
		Refused: func(start []byte, _ int, _ error) { *aside = append(*aside, string(start)) },
		Dropped: func(piece []byte, _ string) { *aside = append(*aside, string(piece)) },
	}
	w, err := NewAppender(Options{Format: f, Topic: fixture.Topic.Produce(), Partition: engine.AllPartitions, Events: events, Account: budget.For(0, true)})
	require.NoError(t, err)
	return descriptor{Writer: w, fixture: fixture, budget: budget, aside: aside}
}

func (d descriptor) write(text string) (int, error) {
	return d.Write(context.Background(), []byte(text))
}

// writeAndClose does what a program does: it stops at an error, and closes.
func (d descriptor) writeAndClose(writes ...string) (err error) {
	for _, text := range writes {
		if _, err = d.write(text); err != nil {
			break
		}
	}
	if closing := d.Check(context.Background()); err == nil {
		err = closing
	}
	if last := d.Finish(context.Background()); (last != nil) && err == nil {
		return fmt.Errorf("only the release failed: %v", last)
	}
	return err
}

// stored returns the first partition's records as key=value.
func (d descriptor) stored() (records []string) {
	for _, rec := range d.fixture.Records(0) {
		records = append(records, fmt.Sprintf("%s=%s", rec.Key, rec.Value))
	}
	return records
}

func TestWhatFilesStore(t *testing.T) {
	for _, c := range []struct {
		format  format.Format
		input   string
		stored  []string
		refusal string
	}{
		{format.Lines, "\ufeffa\r\n\nb", []string{"=\ufeffa\r", "=", "=b"}, ""},
		{format.KV, "\ufeffk\tv\r\n\r\n  \n\tx\ty\n\t\nlast\tline\r", []string{"k=v", "=x\ty", "=", "last=line"}, ""},
		{format.KV, "k\tv\n\nno tab\nk\tw\n", []string{"k=v"}, "line 3: there is no TAB"},
		{format.KV, "\xff\xfek\x00\t\x00v\x00\n\x00", nil, "UTF-16"},
		{format.KV, "\x00k\x00\t\x00v\x00\n", nil, "UTF-16"},
		{format.JSONL, "\ufeff{\"value\":1}\r\n \t\r\n\ufeff{\"value\":2}", []string{"=1", "=2"}, ""},
		{format.KV, "a\t1\rb\t2\r", nil, "CR alone"},
		{format.KV, "a\t1\r2\r\n", []string{"a=1\r2"}, ""},
		{format.JSONL, "{\r\n  \"value\": [\n1, \"}\\\" {\"\n]\n}\n\n{\"key\":\"k\",\n\"value\":{}}", []string{`=[1,"}\" {"]`, "k={}"}, ""},
		{format.JSONL, "{\n\"value\":1\n}\n{\n\"value\":2\n", []string{"=1"}, "line 4: the JSON ends"},
		{format.JSONL, "{\"value\":1\n}\n", nil, "line 1: the JSON ends"},
		{format.JSONL, "{\n\"value\":1,\n{\"value\":2}\n{\"value\":3}\n", nil, "line 1: bad JSON at byte 14"},
		{format.JSONL, "[\n{\"value\":1}\n]\n", nil, "line 1: the line holds a JSON list"},
		{format.JSONL, "{\"value\":1}\n{\"value\":", []string{"=1"}, "line 2: the JSON ends"},
		{format.JSONL, `{"value":1,"partition":1}`, nil, "no partition 1"},
		{format.JSONL, `{"value":1,"timestamp":-5}`, nil, "before 1970"},
		{format.JSONL, "{\x00\"\x00v\x00\n\x00", nil, "UTF-16"},
		{format.Raw, "\x00\n\xff", []string{"=\x00\n\xff"}, ""},
		{format.Raw, "", nil, ""},
	} {
		for _, writes := range [][]string{{c.input}, strings.Split(c.input, "")} {
			d := open(t, enginetest.InMemory(t, 1), c.format)
			if err := d.writeAndClose(writes...); c.refusal == "" {
				assert.NoError(t, err, "%q", writes)
			} else if assert.ErrorIs(t, err, fault.Invalid, "%q", writes) {
				assert.ErrorContains(t, err, c.refusal)
			}
			assert.Equal(t, c.stored, d.stored(), "%q", writes)
		}
	}
}

func TestCuttingTheInputIntoWritesChangesNothing(t *testing.T) {
	long := strings.Repeat("x", 300)
	lines := rapid.SampledFrom([]string{
		"", " ", "\r", "k\tv", "k\tv\r", "\ufeffk\t", "\tv", `{"value":"v"}`, "{\"key\":\"k\",\t\"value\":\"é\\n\"}\r",
		"{", "{\n\"value\": {\n\"a\": 1\n}\n}", `"value":"{"}`, `{"value":`, "k\t" + long, long, `{"value":"` + long + `"}`,
	})
	rapid.Check(t, func(t *rapid.T) {
		f := rapid.SampledFrom([]format.Format{format.Lines, format.KV, format.JSONL, format.Raw}).Draw(t, "format")
		good := rapid.SampledFrom([]string{"", "\r", "{\"key\":\"k\",\t\"value\":1}"}) // in every format
		input := strings.Join(slices.Concat(rapid.SliceOf(good).Draw(t, "good"), rapid.SliceOfN(lines, 0, 4).Draw(t, "any")), "\n")
		var writes []string
		for rest := input; rest != ""; {
			cut := rapid.IntRange(1, len(rest)).Draw(t, "cut")
			writes, rest = append(writes, rest[:cut]), rest[cut:]
		}
		whole := open(t, enginetest.InMemory(t, 1, "max.message.bytes=256"), f)
		cut := open(t, enginetest.InMemory(t, 1, "max.message.bytes=256"), f)
		require.Equal(t, fmt.Sprint(whole.writeAndClose(input)), fmt.Sprint(cut.writeAndClose(writes...)))
		require.Equal(t, whole.stored(), cut.stored())
		require.Zero(t, cut.budget.Held())
	})
}

func TestObjectsOverSeveralLinesAreCountedWhole(t *testing.T) {
	const rest, second = "\"value\":1\n}\n", "{\n\"value\":2\n}\n"
	begun := func() descriptor {
		d := open(t, enginetest.InMemory(t, 1), format.JSONL)
		_, err := d.write("{\n")
		require.NoError(t, err)
		return d
	}
	n, err := begun().write(rest + second + "{\n\"bad\":3\n}\n")
	assert.Equal(t, len(rest+second), n)
	assert.ErrorContains(t, err, "line 7:")
	assert.Equal(t, len(rest+second), begun().Skip([]byte(rest+second+second), 2))
	assert.ErrorContains(t, begun().Finish(t.Context()), "the JSON ends")

	d := open(t, enginetest.InMemory(t, 1), format.JSONL)
	d.Resume(begun().State())
	require.NoError(t, d.writeAndClose(rest))
	assert.Equal(t, []string{"=1"}, d.stored())
}

func TestACloseInTheMiddleOfALineLeavesItWhole(t *testing.T) {
	d := open(t, enginetest.InMemory(t, 1), format.JSONL)
	_, err := d.write(`{"value":`)
	require.NoError(t, err)
	require.ErrorIs(t, d.Check(t.Context()), fault.Invalid)
	require.NoError(t, d.writeAndClose("1}"))
	assert.Equal(t, []string{"=1"}, d.stored())
}

func TestChecksTakeNoTurnOfTheRoundRobin(t *testing.T) {
	fixture := enginetest.InMemory(t, 2)
	for range 4 {
		require.NoError(t, open(t, fixture, format.JSONL).writeAndClose(`{"value":1,"timestamp":5}`))
	}
	assert.Len(t, fixture.Records(0), 2)
}

func TestALineWithoutEndIsRefusedAndNotHeld(t *testing.T) {
	const limit = 1 << 20
	chunk := strings.Repeat("x", 1<<20)
	for f, maxHeld := range map[format.Format]int64{format.Lines: maxSkippedBytes, format.KV: maxSkippedBytes, format.Raw: limit, format.JSONL: format.MaxJSONLine(limit)} {
		d := open(t, enginetest.InMemory(t, 1, "max.message.bytes=1MiB"), f)
		var err error
		for err == nil {
			require.LessOrEqual(t, d.budget.Held(), maxHeld)
			_, err = d.write(chunk)
		}
		assert.ErrorIs(t, err, fault.TooLarge)
		assert.ErrorIs(t, d.writeAndClose(chunk), fault.TooLarge)
		assert.Zero(t, d.budget.Held())
		assert.Empty(t, d.stored())
	}
}

func TestTheLargestRecordsSurviveAJSONRoundTrip(t *testing.T) {
	escapes := batch.Record{Timestamp: 1, Value: make([]byte, 1<<20-100)}
	headers := batch.Record{Timestamp: 2, Offset: 1, Value: make([]byte, 1<<20-100-2*format.MaxHeaders)}
	for range format.MaxHeaders {
		headers.Headers.Add(nil, nil)
	}
	d := open(t, enginetest.InMemory(t, 1, "max.message.bytes=1MiB"), format.JSONL)
	var writes []string
	for piece := range slices.Chunk(render(format.JSONL)(render(format.JSONL)(nil, &escapes, 0), &headers, 0), 128<<10) {
		writes = append(writes, string(piece))
	}
	require.NoError(t, d.writeAndClose(writes...))
	assert.True(t, assert.ObjectsAreEqual([]batch.Record{escapes, headers}, d.fixture.Records(0)))
}

func TestUnfinishedLinesShareABudget(t *testing.T) {
	first := open(t, enginetest.InMemory(t, 1), format.Lines)
	const allButTen = 64<<20 - 10
	account := first.budget.For(0, true)
	account.Force(allButTen)
	second, err := NewAppender(Options{Format: format.Lines, Topic: first.fixture.Topic.Produce(), Partition: 0, Account: account})
	require.NoError(t, err)
	_, err = first.write("12345678")
	require.NoError(t, err)
	n, err := second.Write(t.Context(), []byte("a\nbcd"))
	assert.Equal(t, 2, n)
	assert.ErrorIs(t, err, fault.OverLimit)

	// Ending a line is never refused, and makes room for the next.
	require.NoError(t, first.writeAndClose("9 and more\n12345678"))
	assert.Equal(t, []string{"=a", "=123456789 and more", "=12345678"}, first.stored())
	assert.EqualValues(t, allButTen, first.budget.Held())
}

func TestAWriteThatFillsTheDiskCountsExactlyTheStoredLines(t *testing.T) {
	d := open(t, enginetest.InMemory(t, 1, "segment.bytes=16KiB"), format.KV)
	line := "\nk\t" + strings.Repeat("v", 100) + "\n"
	input := strings.Repeat(line, 5000)
	d.fixture.Memory.SetCapacity(d.fixture.Memory.UsedBytes() + 200<<10)
	n, err := d.write(input[:1000*len(line)])
	require.NoError(t, err)
	more, err := d.write(input[n:])
	require.Error(t, err)
	n += more
	assert.Equal(t, len(d.stored())*len(line), n)

	d.fixture.Memory.SetCapacity(1 << 40)
	require.NoError(t, d.writeAndClose(input[n:]))
	assert.Len(t, d.stored(), 5000)
}

func TestFsyncEndsARawRecord(t *testing.T) {
	d := open(t, enginetest.InMemory(t, 1), format.Raw)
	_, err := d.write("a\n")
	require.NoError(t, err)
	require.NoError(t, errors.Join(d.Sync(t.Context()), d.Sync(t.Context())))
	assert.False(t, d.Pending())
	require.NoError(t, d.writeAndClose("b", "c"))
	assert.Equal(t, []string{"=a\n", "=bc"}, d.stored())
}

// commands is a control file that refuses "bad", and whose flush can be made to fail.
type commands struct {
	waiting, done []string
	flushErr      error
}

func (c *commands) Check(_ context.Context, line []byte) error {
	if bytes.Equal(line, []byte("bad")) {
		return fault.Invalid
	}
	return nil
}

func (c *commands) Line(ctx context.Context, line []byte) error {
	err := c.Check(ctx, line)
	if err == nil {
		c.waiting = append(c.waiting, string(line))
	}
	return err
}

func (c *commands) Flush(context.Context) error {
	if c.flushErr == nil {
		c.done = append(c.done, c.waiting...)
	}
	c.waiting = nil
	return c.flushErr
}

func openControl() (descriptor, *commands) {
	sink := new(commands)
	return descriptor{Writer: NewControlWriter(sink, budget.Account{})}, sink
}

func TestControlFilesGetCleanLines(t *testing.T) {
	d, sink := openControl()
	require.ErrorContains(t, d.writeAndClose("\ufeff roll \r\n\r\ncle", "an\nbad"), "line 4:")
	assert.Equal(t, []string{"roll", "clean"}, sink.done)

	d, _ = openControl()
	assert.ErrorContains(t, d.writeAndClose("\xff\xfer\x00\n\x00"), "UTF-16")
	d, _ = openControl()
	assert.ErrorContains(t, d.writeAndClose(strings.Repeat("x", 100<<10)), "longer than")
	d, _ = openControl()
	assert.NoError(t, d.writeAndClose("{"+strings.Repeat("x", 100<<10)))
}

func TestControlFilesRefuseLinesEndedByCRAlone(t *testing.T) {
	for _, joined := range []string{"# a comment\rretention.ms=-1", "segment.ms=1h # why\rretention.ms=-1", "0 1\r1 2"} {
		for _, end := range []string{"", "\r", "\n", "\r\n"} {
			input := "roll\r\r\n" + joined + end
			for _, writes := range [][]string{{input}, strings.Split(input, "")} {
				d, sink := openControl()
				assert.ErrorContains(t, d.writeAndClose(writes...), "line 2: the lines end in a CR alone", "%q", writes)
				assert.Equal(t, []string{"roll"}, sink.done, "%q", writes)
			}
		}
	}
}

func TestAnInterruptedWriteCanBeMadeAgain(t *testing.T) {
	d, sink := openControl()
	_, err := d.write("ro")
	require.NoError(t, err)
	sink.flushErr = context.Canceled
	_, err = d.write("ll\ncle")
	require.ErrorIs(t, err, context.Canceled)
	sink.flushErr = nil
	require.NoError(t, d.writeAndClose("ll\ncle", "an"))
	assert.Equal(t, []string{"roll", "clean"}, sink.done)
}
