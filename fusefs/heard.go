package fusefs

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// hearsErrors reports whether a WRITE is the whole of a write(2), so that its caller is sure to get its error.
// The kernel cuts a larger call into several WRITEs, and gives a short count in place of a later one's error.
// After an error from sendfile or splice, programs try again with write.
//
// It is false where /proc does not tell, as when the daemon may not trace the caller.
func hearsErrors(in *fuse.WriteIn) bool {
	// The kernel shows a thread's call only once it sleeps, which it does just after it has sent the request.
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Microsecond) {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", in.Pid))
		if strings.HasPrefix(string(line), "running") {
			continue
		}
		var call int
		var descriptor, buffer, count uint64
		_, err := fmt.Sscanf(string(line), "%d %v %v %v", &call, &descriptor, &buffer, &count)
		return err == nil && (call == unix.SYS_WRITE || call == unix.SYS_PWRITE64) && count == uint64(in.Size)
	}
	return false
}
