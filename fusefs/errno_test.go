package fusefs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/internal/base/fault"
)

func TestErrnoOf(t *testing.T) {
	onDisk := func(errno syscall.Errno) error { return &os.PathError{Op: "write", Path: "data/t-0", Err: errno} }
	for err, want := range map[error]syscall.Errno{
		fmt.Errorf("line 3: %w", fault.TooLarge.Errorf("over")): syscall.EMSGSIZE,
		fault.Damaged.Errorf("%w", onDisk(syscall.ENOSPC)):      syscall.ENOSPC,
		fault.NoSpace.Errorf("%w", onDisk(syscall.EDQUOT)):      syscall.EDQUOT,
		onDisk(syscall.EMFILE):                                  syscall.EMFILE,
		onDisk(syscall.ENOENT):                                  syscall.EIO,
		onDisk(syscall.EINTR):                                   syscall.EIO,
		fault.Invalid.Errorf("%w", fault.NotFound.Errorf("x")):  syscall.EINVAL,
		fmt.Errorf("fetch: %w", context.Canceled):               syscall.EINTR,
		fault.Timeout.Errorf("sent: %w", context.Canceled):      syscall.ETIMEDOUT,
		errors.New("unclassified"):                              syscall.EIO,
	} {
		assert.Equal(t, want, errnoOf(err), err.Error())
	}
}
