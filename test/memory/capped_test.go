//go:build !race

// Package memory holds the server to its bounds on memory. It is left out under the race detector,
// whose own memory would hide ours.
package memory

import (
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"topicfs/internal/base/batch"
	"topicfs/test/internal/harness"
)

// capped is a mount that also serves Kafka's clients, and whose server dies if it takes over 1 GB.
type capped struct {
	*testing.T
	box     *harness.Box
	mount   *harness.Mount
	address string
}

// mountCapped has a topic t. The test fails at its end if the server has died.
func mountCapped(t *testing.T, flags ...string) capped {
	harness.Long(t)
	box, mount := harness.MountWithTopic(t, append(flags, "--listen", "0")...)
	server := mount.ServerPID()
	require.NoError(t, unix.Prlimit(server, unix.RLIMIT_DATA, &unix.Rlimit{Cur: 1e9, Max: 1e9}, nil))
	t.Cleanup(func() {
		assert.Equal(t, server, mount.ServerPID(), "the server was replaced")
		took, resident := mount.ServerFigure("status", "VmData"), mount.ServerFigure("status", "VmHWM")
		t.Logf("the server took %d MiB, of which %d were resident", took>>10, resident>>10)
	})
	return capped{t, box, mount, mount.ListenAddress()}
}

func underACap(t *testing.T, test func(c capped), flags ...string) {
	t.Parallel()
	test(mountCapped(t, flags...))
}

// atTwoSizes runs a test at a size and at ten times that. In a soak both are ten times as large again.
func atTwoSizes(t *testing.T, size int, test func(c capped, size int)) {
	t.Parallel()
	if harness.Soak() {
		size *= 10
	}
	atSizes(t, []int{size, 10 * size}, test)
}

func atSizes(t *testing.T, sizes []int, test func(c capped, size int)) {
	for _, size := range sizes {
		t.Run(strconv.Itoa(size), func(t *testing.T) { test(mountCapped(t), size) })
	}
}

// assertGrowth checks how many MiB some work adds to the server's memory.
func (c capped) assertGrowth(limit int, work func()) {
	c.Helper()
	before := c.mount.ServerFigure("status", "RssAnon")
	work()
	growth := (c.mount.ServerFigure("status", "RssAnon") - before) >> 10
	c.Logf("memory grew by %d MiB", growth)
	assert.Less(c, growth, limit)
}

// ask sends an encoded request on a new connection, and returns the answer after its correlation id.
func (c capped) ask(request []byte) ([]byte, error) {
	conn, err := net.Dial("tcp", c.address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(3 * time.Minute))
	if _, err := conn.Write(request); err != nil {
		return nil, err
	}
	var head [8]byte
	if _, err := io.ReadFull(conn, head[:]); err != nil {
		return nil, err
	}
	answer := make([]byte, binary.BigEndian.Uint32(head[:])-4)
	_, err = io.ReadFull(conn, answer)
	return answer, err
}

func encodeRequest(request kmsg.Request) []byte {
	return new(kmsg.RequestFormatter).AppendRequest(nil, request, 1)
}

// produce stores one batch, as it is, in a partition of a topic that exists.
func (c capped) produce(topic string, partition int, b batch.Batch) {
	answer, err := c.ask(encodeRequest(&kmsg.ProduceRequest{Version: 7, Acks: 1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: int32(partition), Records: b}}},
	}}))
	require.NoError(c, err)
	response := kmsg.ProduceResponse{Version: 7}
	require.NoError(c, response.ReadFrom(answer))
	require.Zero(c, response.Topics[0].Partitions[0].ErrorCode)
}
