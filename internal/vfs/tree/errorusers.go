package tree

import (
	"strconv"
	"strings"
	"sync"

	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
)

// Root and the daemon's user read every refusal. Each other user has a file of their own,
// .topicfs/errors.UID, to which the name errors leads them. The kernel keeps one size and one
// page cache for a file, so users could not share one and still see different lines.
const (
	errorsName = "errors"
	// keptUserErrors is how many lines are kept for each of the first maxErrorUsers users.
	keptUserErrors = 100
	maxErrorUsers  = 1024
)

// NameFor returns the name by which to look up what a user means by a name in a folder.
func NameFor(user uint32, folder vfs.Folder, name string) string {
	if self, ok := folder.(*selfFolder); ok && name == errorsName && !self.tree.isPrivileged(user) {
		return errorsName + "." + strconv.FormatUint(uint64(user), 10)
	}
	return name
}

// parseErrorsUser reads errors.UID.
func parseErrorsUser(name string) (user uint32, ok bool) {
	digits, found := strings.CutPrefix(name, errorsName+".")
	n, err := strconv.ParseUint(digits, 10, 32)
	return uint32(n), found && err == nil && n != 0
}

// userErrors is the refusals of each user's own calls.
type userErrors struct {
	mu     sync.Mutex
	byUser map[uint32]*recentLines
	state  *savestate.State // may be nil
}

// of returns lines that nobody else has if the user has none yet, unless create is set and there is room.
func (u *userErrors) of(user uint32, create bool) *recentLines {
	u.mu.Lock()
	defer u.mu.Unlock()
	lines := u.byUser[user]
	if lines == nil {
		lines = &recentLines{limit: keptUserErrors}
		if create && len(u.byUser) < maxErrorUsers {
			lines.record = u.state.Record(savestate.Errors, uint64(user))
			u.byUser[user] = lines
		}
	}
	return lines
}

// keepIn takes over a predecessor's lines. It comes before any user's call.
func (u *userErrors) keepIn(state *savestate.State) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.state = state
	for user, record := range state.Records(savestate.Errors) {
		lines := &recentLines{limit: keptUserErrors}
		lines.keepIn(record)
		u.byUser[uint32(user)] = lines
	}
}
