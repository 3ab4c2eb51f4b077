package fusefs

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"
)

// untilStopped returns a context for a request that may take minutes. It ends when a signal tells the caller
// to stop. Any other, such as SIGCHLD or Go's SIGURG, waits as it would for a file on a disk: otherwise a
// program that gets them often would start the work over for ever.
func untilStopped(ctx context.Context, interrupted <-chan struct{}, thread uint32) (context.Context, context.CancelFunc) {
	// The kernel tells only of the first signal, so later ones must be looked for.
	const lookEvery = 50 * time.Millisecond
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-interrupted:
		case <-ctx.Done():
			return
		}
		for ; ctx.Err() == nil; time.Sleep(lookEvery) {
			if isToldToStop(thread) {
				cancel()
			}
		}
	}()
	return ctx, cancel
}

// isToldToStop reads a thread's pending signals. The kernel makes SIGKILL pending for any signal that is fatal.
// Where /proc does not show the thread, as across pid namespaces, every signal counts.
func isToldToStop(thread uint32) bool {
	const stopping = 1<<(syscall.SIGHUP-1) | 1<<(syscall.SIGINT-1) | 1<<(syscall.SIGQUIT-1) | 1<<(syscall.SIGKILL-1) | 1<<(syscall.SIGTERM-1)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	signals := func(field string) uint64 {
		_, rest, _ := bytes.Cut(status, []byte("\n"+field+":\t"))
		digits, _, _ := bytes.Cut(rest, []byte("\n"))
		set, _ := strconv.ParseUint(string(digits), 16, 64)
		return set
	}
	return err != nil || (signals("SigPnd")|signals("ShdPnd"))&^signals("SigBlk")&stopping != 0
}
