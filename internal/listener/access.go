package listener

import (
	"context"
	"io/fs"
	"path"
	"slices"

	"topicfs/engine"
	"topicfs/internal/base/fault"
)

// The bits of a mode, for one class of users.
const (
	mayEnter fs.FileMode = 1 << iota
	mayWrite
	mayRead
)

// An action is allowed to those who could do the same through the mount, at a path in the topic.
type action struct {
	verb, path string
	needs      fs.FileMode
}

var (
	toDescribe       = action{"describe", "", 0}
	toRead           = action{"read", "", mayRead}
	toAppend         = action{"append to", "append", mayWrite}
	toDescribeConfig = action{"read the config of", "config", mayRead}
	toAlterConfig    = action{"change the config of", "config", mayWrite}
	toGrow           = action{"add partitions to", "config", mayWrite}
	toDeleteRecords  = action{"delete records of", "ctl", mayWrite}
)

// authorize returns a fault.Denied unless the client's user may do something with a topic.
func (c *conn) authorize(topic *engine.Topic, act action) error {
	if c.mayAtRoot(mayEnter) && topic.Allows(act.path, c.user.uid, c.user.gids, act.needs) {
		return nil
	}
	name := topic.Info().Name
	return fault.Denied.Errorf("user %d may not %s %s", c.user.uid, act.verb, name).
		Remedy("change the owner or mode of %s", path.Join(name, act.path))
}

// mayAtRoot is the kernel's check of the mount point's owner and mode.
func (c *conn) mayAtRoot(wanted fs.FileMode) bool {
	root := c.server.opts.Root
	switch {
	case c.user.uid == 0:
		return true
	case c.user.uid == root.UID:
		wanted <<= 6
	case slices.Contains(c.user.gids, root.GID):
		wanted <<= 3
	}
	return root.Mode&wanted == wanted
}

// topic finds a topic with which the client's user may do something.
func (c *conn) topic(ctx context.Context, name string, act action) (*engine.Topic, error) {
	topic, err := c.server.engine.Topic(ctx, name)
	if err == nil {
		err = c.authorize(topic, act)
	}
	return topic, err
}

func (c *conn) authorizeCreate() error {
	if c.mayAtRoot(mayEnter | mayWrite) {
		return nil
	}
	return fault.Denied.Errorf("user %d may not make or delete topics", c.user.uid).Remedy("the mount point's owner and mode decide that")
}

func (c *conn) authorizeDelete(topic *engine.Topic) error {
	return topic.CheckDeleter(c.server.opts.Root, c.user.uid, c.user.gids)
}

// newTopicAccess is what mkdir would give under the usual umask.
func (c *conn) newTopicAccess() engine.Access {
	return engine.Access{UID: c.user.uid, GID: c.user.gids[0], Mode: 0o755}
}
