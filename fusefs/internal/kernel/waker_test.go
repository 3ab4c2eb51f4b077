package kernel

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// readyWaker watches a stand-in for a device that always has a request.
func readyWaker(t *testing.T) *waker {
	t.Helper()
	device, err := unix.Eventfd(1, unix.EFD_CLOEXEC)
	require.NoError(t, err)
	w, err := newWaker(device)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, w.close())
		assert.NoError(t, unix.Close(device))
	})
	return w
}

// wakes reports whether a sleeper would be woken within so many milliseconds, and if so lets it.
func wakes(t *testing.T, w *waker, ms int) bool {
	t.Helper()
	set := []unix.PollFd{{Fd: int32(w.epoll), Events: unix.POLLIN}}
	n, err := unix.Poll(set, ms)
	for err == unix.EINTR {
		n, err = unix.Poll(set, ms)
	}
	require.NoError(t, err)
	if n > 0 {
		w.wait()
	}
	return n > 0
}

func TestAWakerWakesOneSleeperEachTimeItIsArmed(t *testing.T) {
	w := readyWaker(t)
	for range 3 {
		require.True(t, wakes(t, w, 0))
		require.False(t, wakes(t, w, 0))
		require.NoError(t, w.arm())
		require.NoError(t, w.disarm())
		require.NoError(t, w.disarm())
		require.False(t, wakes(t, w, 0))
		require.NoError(t, w.arm())
		require.NoError(t, w.arm())
	}
}

func TestTheTimerWakesOneSleeperAndThenRests(t *testing.T) {
	w := readyWaker(t)
	require.NoError(t, w.disarm())
	for range 3 {
		require.NoError(t, w.armSoon())
		require.True(t, wakes(t, w, 20_000))
		require.False(t, wakes(t, w, 10))
	}
}
