package listener

import (
	"net"

	"golang.org/x/sys/unix"
)

// unpacedControl is the congestion control that every kernel has and lets any user choose.
const unpacedControl = "reno"

// avoidPacing is for a socket that only this machine can reach, where there is no network to be careful of.
// If the system's congestion control is BBR, the kernel spaces out the packets of a large Fetch with a
// timer for each, and those timers cost more than sending the records.
//
// The choice is made on the listening socket, whose connections inherit it, so that BBR never starts on them.
// If it fails, the same bytes are sent, only at a higher cost.
func (e *Endpoint) avoidPacing() {
	tcp, isTCP := e.Socket.(*net.TCPListener)
	if !isTCP || !e.isLoopback() {
		return
	}
	raw, _ := tcp.SyscallConn() // it fails only for a nil socket
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, unpacedControl)
	})
}
