package copy_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// forgetsProducersOften is a broker's setting. It then looks for producers to forget in a small part of answerDelay.
const (
	forgetsProducersOften = "producer.id.expiration.check.interval.ms=100"
	answerDelay           = time.Second
)

// lossyProxy stands before one broker. While armed, it cuts the connection in place of the answer to a Produce.
type lossyProxy struct {
	broker, own netip.AddrPort
	armed       atomic.Bool
	// stalled makes it hold back every answer about offsets, as a leader does that is frozen or being elected.
	stalled atomic.Bool
}

func newLossyProxy(t *testing.T, broker string) *lossyProxy {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	p := &lossyProxy{broker: netip.MustParseAddrPort(broker), own: netip.MustParseAddrPort(socket.Addr().String())}
	go func() {
		for client, err := socket.Accept(); err == nil; client, err = socket.Accept() {
			go p.relay(client)
		}
	}()
	return p
}

func (p *lossyProxy) relay(client net.Conn) {
	defer client.Close()
	broker, err := net.Dial("tcp", p.broker.String())
	if err != nil {
		return
	}
	defer broker.Close()
	asMetadata := func(a netip.AddrPort) []byte {
		return binary.BigEndian.AppendUint32([]byte(a.Addr().String()), uint32(a.Port()))
	}
	for request := readFrame(client); request != nil; request = readFrame(client) {
		_, _ = broker.Write(request) // the missing answer tells of it
		answer := readFrame(broker)
		if isProduce := binary.BigEndian.Uint16(request[4:]) == 0; isProduce && p.armed.Swap(false) {
			time.Sleep(answerDelay)
			return
		}
		for isListOffsets := binary.BigEndian.Uint16(request[4:]) == 2; isListOffsets && p.stalled.Load(); {
			time.Sleep(10 * time.Millisecond)
		}
		if _, err := client.Write(bytes.ReplaceAll(answer, asMetadata(p.broker), asMetadata(p.own))); err != nil || answer == nil {
			return
		}
	}
}

func readFrame(from io.Reader) []byte {
	size := make([]byte, 4)
	if _, err := io.ReadFull(from, size); err != nil {
		return nil
	}
	frame := append(size, make([]byte, binary.BigEndian.Uint32(size))...)
	if _, err := io.ReadFull(from, frame[len(size):]); err != nil {
		return nil
	}
	return frame
}

// loseAnswers writes records so old that the broker forgets their producer before it is asked again.
func loseAnswers(t *testing.T, broker string) {
	box, proxy := harness.New(t), newLossyProxy(t, broker)
	dest := "kafka://" + proxy.own.String()
	const old = `printf '{"timestamp":1500000000000,"value":"%s"}\n' "${@:2}" | topicfs append --create "$1" aged/append.jsonl`
	box.Sh(old, "data", "a", "b", "c")
	proxy.armed.Store(true)
	mustCopy(t, box, "data", dest)
	require.False(t, proxy.armed.Swap(true), "no answer was lost")
	box.Sh(old, dest, "d", "e")
	require.False(t, proxy.armed.Load(), "no answer was lost")

	// The log's end, from which the search starts, is slow to come.
	proxy.armed.Store(true)
	proxy.stalled.Store(true)
	time.AfterFunc(2*answerDelay, func() { proxy.stalled.Store(false) })
	box.Sh(old, dest, "f")
	require.False(t, proxy.armed.Load(), "no answer was lost")
	assert.Equal(t, "a b c d e f\n", box.Sh(`topicfs cat --cache-dir cache "$1" aged/log | xargs`, dest))
}
