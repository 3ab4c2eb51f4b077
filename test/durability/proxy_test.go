package durability

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// delayingProxy stands between Kafka's clients and the listener, as a bad network would. Now and then it cuts a
// client off in the middle of a transaction, and delivers its last request only after the client has gone on.
type delayingProxy struct {
	net.Listener
	server  atomic.Pointer[string]
	delayed atomic.Int64
}

func newDelayingProxy(t *testing.T) *delayingProxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &delayingProxy{Listener: listener}
	var running sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for seed := uint64(0); ; seed++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { p.relay(client, rand.New(rand.NewPCG(seed, 0))) })
		}
	})
	return p
}

func (p *delayingProxy) relay(client net.Conn, random *rand.Rand) {
	defer client.Close()
	server, err := net.Dial("tcp", *p.server.Load())
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(client, server)
		client.Close()
	}()
	for {
		frame := make([]byte, 4)
		if _, err := io.ReadFull(client, frame); err != nil {
			return
		}
		frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame))...)
		if _, err := io.ReadFull(client, frame[4:]); err != nil {
			return
		}
		switch kmsg.Key(binary.BigEndian.Uint16(frame[4:])) {
		case kmsg.Produce, kmsg.EndTxn, kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit:
			if random.IntN(25) == 0 {
				client.Close()
				time.Sleep(time.Duration(10+random.IntN(100)) * time.Millisecond)
				p.delayed.Add(1)
				defer time.Sleep(10 * time.Millisecond) // for the server to read it
			}
		default:
		}
		if _, err := server.Write(frame); err != nil {
			return
		}
	}
}
