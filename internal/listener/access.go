package listener

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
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
	toAbort          = action{"abort transactions in", "ctl", mayWrite}
	toDeleteGroups   = action{"delete groups of", "", mayWrite}

	// The mount point's owner and mode decide these two.
	toCreate = action{verb: "make"}
	toDelete = action{verb: "delete"}
)

func toCommit(group string) action {
	return action{"commit for the group " + group + " in", source.GroupPrefix + group, mayWrite}
}

func toReadOffsets(group string) action {
	return action{"read the offsets of the group " + group + " in", source.GroupPrefix + group, mayRead}
}

// authorize returns a fault.Denied unless the client's user may do something with a topic, which is nil
// for toCreate. It is the only function that judges by owners and modes.
func (c *conn) authorize(act action, topic *engine.Topic) error {
	root, u := c.server.opts.Root, c.user
	switch {
	case act == toDelete:
		return topic.CheckDeleter(root, u.uid, u.gids)
	case act == toCreate && u.may(mayEnter|mayWrite, root):
		return nil
	case act == toCreate:
		return fault.Denied.Errorf("user %d may not make or delete topics", u.uid).Remedy("the mount point's owner and mode decide that")
	case u.may(mayEnter, root) && topic.Allows(act.path, u.uid, u.gids, act.needs):
		return nil
	}
	name := topic.Info().Name
	return fault.Denied.Errorf("user %d may not %s %s", u.uid, act.verb, name).
		Remedy("change the owner or mode of %s", path.Join(name, act.path))
}

// may is the kernel's check of a folder's owner and mode.
func (u user) may(wanted fs.FileMode, folder engine.Access) bool {
	switch {
	case u.uid == 0:
		return true
	case u.uid == folder.UID:
		wanted <<= 6
	case slices.Contains(u.gids, folder.GID):
		wanted <<= 3
	}
	return folder.Mode&wanted == wanted
}

// newTopicAccess is what mkdir would give under the usual umask.
func (u user) newTopicAccess() engine.Access {
	return engine.Access{UID: u.uid, GID: u.gids[0], Mode: 0o755}
}

// authorizeGroup asks authorize about each topic of a group. Kafka's Read is the right to join and commit.
// It is needed in all the topics, since a member keeps others from committing in any.
func (c *conn) authorizeGroup(ctx context.Context, operation kmsg.ACLOperation, g group) error {
	act := toCommit(g.Group)
	if operation == kmsg.ACLOperationDescribe {
		act = toReadOffsets(g.Group)
	}
	if err := c.authorizeInTopics(ctx, act, distinct(slices.Concat(g.joining, g.committed, g.Topics))); err != nil {
		return err
	}
	// A group without topics, such as Kafka Connect's, is for its members' user.
	uid := c.user.uid
	if len(g.Topics) == 0 && len(g.Users) > 0 && !slices.Contains(g.Users, uid) && uid != 0 && int(uid) != os.Geteuid() {
		return withCode(kerr.GroupAuthorizationFailed, fault.Denied.
			Errorf("user %d may not use the group %s, whose members are another's", uid, g.Group).Remedy("choose another group.id"))
	}
	if operation == kmsg.ACLOperationDelete { // as for rmdir, the group's own owner and mode are not enough
		return c.authorizeInTopics(ctx, toDeleteGroups, g.committed)
	}
	return nil
}

// authorizeInTopics passes over topics that do not exist, since a consumer may subscribe to those.
func (c *conn) authorizeInTopics(ctx context.Context, act action, topics []string) error {
	for _, name := range topics {
		if _, err := c.topic(ctx, name, act); errors.Is(err, fault.Denied) {
			return withCode(kerr.GroupAuthorizationFailed, err)
		}
	}
	return nil
}

// The functions below give what the client's user may do, as a set of bits by Kafka's ACL operations.

var topicActions = map[kmsg.ACLOperation]action{
	kmsg.ACLOperationDescribe: toDescribe, kmsg.ACLOperationRead: toRead, kmsg.ACLOperationWrite: toAppend,
	kmsg.ACLOperationDescribeConfigs: toDescribeConfig, kmsg.ACLOperationAlterConfigs: toAlterConfig,
	kmsg.ACLOperationCreate: toCreate, kmsg.ACLOperationAlter: toGrow, kmsg.ACLOperationDelete: toDelete,
}

func (c *conn) topicOperations(topic *engine.Topic) (operations int32) {
	for operation, act := range topicActions {
		if c.authorize(act, topic) == nil {
			operations |= 1 << operation
		}
	}
	return operations
}

func (c *conn) clusterOperations() int32 {
	const everyones = 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationIdempotentWrite
	if c.authorize(toCreate, nil) == nil {
		return everyones | 1<<kmsg.ACLOperationCreate
	}
	return everyones
}

// groupOperations is for a user who may describe the group.
func (c *conn) groupOperations(ctx context.Context, g group) int32 {
	operations := int32(1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs)
	if c.authorizeGroup(ctx, kmsg.ACLOperationRead, g) == nil {
		operations |= 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationAlterConfigs
	}
	if c.authorizeGroup(ctx, kmsg.ACLOperationDelete, g) == nil {
		operations |= 1 << kmsg.ACLOperationDelete
	}
	return operations
}
