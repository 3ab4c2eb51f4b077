package model

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// call is an append of a line, or else a look at the log: a read, or a stat of its size.
type call struct {
	line     string
	sizeOnly bool
	at       *int // the offset that a conditional append asks for
}

// logModel is a partition as one string. An append's output is its offset, or -1 if unknown.
// That of a conditional one is whether it was stored.
func logModel() porcupine.Model {
	return porcupine.Model{
		Init: func() any { return "" },
		Step: func(state, input, output any) (bool, any) {
			log, c := state.(string), input.(call)
			switch {
			case c.at != nil && *c.at != strings.Count(log, "\n"):
				return output == false, log
			case c.at != nil:
				return output == true, log + c.line
			case c.line != "":
				return output == -1 || output == strings.Count(log, "\n"), log + c.line
			case c.sizeOnly:
				return output == len(log), log
			default:
				return output == log, log
			}
		},
	}
}

// history records calls in the order in which they start and end.
type history struct {
	clock atomic.Int64
	mu    sync.Mutex
	calls []porcupine.Operation
}

func (h *history) record(client int, input call, run func() (any, error)) error {
	began := h.clock.Add(1)
	output, err := run()
	ended := h.clock.Add(1)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, porcupine.Operation{ClientId: client, Input: input, Call: began, Output: output, Return: ended})
	return err
}

// act takes turns at each way to append and to look.
func (h *history) act(client, turn int, topic string) error {
	line := fmt.Sprintf("client %d, turn %d, %s\n", client, turn, strings.Repeat("x", 50))
	switch (client + turn) % 7 {
	case 0:
		return h.record(client, call{line: line}, func() (any, error) { return -1, os.WriteFile(topic+"/0/append", []byte(line), 0) })
	case 1:
		return h.record(client, call{}, func() (any, error) { return readText(topic + "/0/log") })
	case 2:
		return h.record(client, call{line: line}, func() (any, error) { return appendWithReceipt(topic+"/append.receipts", line) })
	case 3:
		return h.record(client, call{sizeOnly: true}, func() (any, error) {
			info, err := os.Stat(topic + "/0/log")
			if err != nil {
				return nil, err
			}
			return int(info.Size()), nil
		})
	case 4:
		// Only the close ends this line.
		return h.record(client, call{line: line}, func() (any, error) {
			return -1, os.WriteFile(topic+"/0/append", []byte(strings.TrimSuffix(line, "\n")), 0)
		})
	case 5:
		return h.appendAtEnd(client, topic, "", line, line)
	default:
		return h.record(client, call{}, func() (any, error) { return readText(topic + "/log") })
	}
}

// appendAtEnd reads the log, and then writes text on the condition that nothing has been added.
func (h *history) appendAtEnd(client int, topic, suffix, text, line string) error {
	var log string
	err := h.record(client, call{}, func() (_ any, err error) {
		log, err = readText(topic + "/0/log")
		return log, err
	})
	end := strings.Count(log, "\n")
	return errors.Join(err, h.record(client, call{line: line, at: &end}, func() (any, error) {
		err := os.WriteFile(fmt.Sprintf("%s/0/append.at-%d%s", topic, end, suffix), []byte(text), 0)
		if errors.Is(err, fs.ErrExist) {
			return false, nil
		}
		return true, err
	}))
}

// race has only conditional appends, some of whose records only the close ends.
func (h *history) race(client, turn int, topic string) error {
	value := fmt.Sprintf("client %d, turn %d", client, turn)
	way := []struct{ suffix, end string }{{"", "\n"}, {"", ""}, {".raw", ""}}[(client+turn)%3]
	return h.appendAtEnd(client, topic, way.suffix, value+way.end, value+"\n")
}

// readText reads as cat does, up to the first end of file.
func readText(path string) (string, error) {
	text, err := os.ReadFile(path)
	return string(text), err
}

func appendWithReceipt(path, line string) (offset int, err error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	if _, err = file.WriteString(line); err == nil {
		_, err = fmt.Fscanln(file, new(int), &offset)
	}
	return offset, errors.Join(err, file.Close())
}

func TestConcurrentAppendsAndReadsAreLinearizable(t *testing.T) {
	t.Parallel()
	checkLinearizable(t, (*history).act)
}

func TestOfRacingConditionalAppendsOneWins(t *testing.T) {
	t.Parallel()
	checkLinearizable(t, (*history).race)
}

func checkLinearizable(t *testing.T, act func(h *history, client, turn int, topic string) error) {
	const clients, turns = 4, 36
	harness.Need(t, "fuse")
	mount := harness.New(t).Mount("data", "mnt", "-X", "segment.bytes=1024")
	for round := range 5 * rounds() {
		topic := mount.Path(fmt.Sprint("t", round))
		require.NoError(t, os.Mkdir(topic, 0o755))
		var h history
		var running sync.WaitGroup
		failures := make([]error, clients)
		for client := range clients {
			running.Go(func() {
				for turn := 0; turn < turns && failures[client] == nil; turn++ {
					failures[client] = act(&h, client, turn, topic)
				}
			})
		}
		running.Wait()
		require.NoError(t, errors.Join(failures...))
		require.Equal(t, porcupine.Ok, porcupine.CheckOperationsTimeout(logModel(), h.calls, time.Minute), "round %d", round)
	}
}

func TestTheLinearizabilityCheckCatchesAStaleRead(t *testing.T) {
	t.Parallel()
	var h history
	require.NoError(t, h.record(0, call{line: "a\n"}, func() (any, error) { return 0, nil }))
	require.NoError(t, h.record(1, call{}, func() (any, error) { return "", nil }))
	require.False(t, porcupine.CheckOperations(logModel(), h.calls))
}

func TestTheLinearizabilityCheckCatchesTwoWinnersOrNone(t *testing.T) {
	t.Parallel()
	for _, won := range []bool{true, false} {
		var h history
		for client := range 2 {
			require.NoError(t, h.record(client, call{line: "a\n", at: new(int)}, func() (any, error) { return won, nil }))
		}
		require.False(t, porcupine.CheckOperations(logModel(), h.calls))
	}
}
