package listener

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestConnectionsOverLoopbackAreNotPaced(t *testing.T) {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer socket.Close()
	(&Endpoint{Socket: socket}).avoidPacing()

	client, err := net.DialTimeout("tcp", socket.Addr().String(), patience)
	require.NoError(t, err)
	defer client.Close()
	accepted, err := socket.Accept()
	require.NoError(t, err)
	defer accepted.Close()
	raw, err := accepted.(*net.TCPConn).SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		control, err := unix.GetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION)
		assert.NoError(t, err)
		assert.Equal(t, unpacedControl, control)
	}))
}
