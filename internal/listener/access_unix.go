package listener

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// A Unix user may do what they could do through the mount.

// The bits of a mode, for one class of users.
const (
	mayEnter fs.FileMode = 1 << iota
	mayWrite
	mayRead
)

type unixRule int

const (
	anyUser        unixRule = iota
	byMode                  // of a path in the topic
	asMkdir                 // the mount point's owner and mode decide
	asRmdir                 // and so does its sticky bit
	inGroupsTopics          // the mode of the group's folder in each of its topics
	asRmdirOfGroup          // that, and the mode of each topic
	firstUser               // a transactional id belongs to the first who has used it
	ownerOnly
)

// unixNeed asks nothing if it is zero.
type unixNeed struct {
	rule unixRule
	path string
	mode fs.FileMode
}

func inTopic(path string, mode fs.FileMode) unixNeed { return unixNeed{byMode, path, mode} }

// checkUnixUser allows all for a topic that does not exist, since there is no mode to go by.
func (c *conn) checkUnixUser(ctx context.Context, act action, on resource) error {
	root, u := c.server.opts.Root, c.principal.user
	switch act.unix.rule {
	case anyUser:
	case byMode:
		if on.topic != nil && (!u.may(mayEnter, root) || !on.topic.Allows(act.unix.path, u.uid, u.gids, act.unix.mode)) {
			return fault.Denied.Errorf("user %d may not %s %s", u.uid, act.verb, on.name).
				Remedy("change the owner or mode of %s", path.Join(on.name, act.unix.path))
		}
	case asMkdir:
		if !u.may(mayEnter|mayWrite, root) {
			return fault.Denied.Errorf("user %d may not make or delete topics", u.uid).Remedy("the mount point's owner and mode decide that")
		}
	case asRmdir:
		if on.topic != nil {
			return on.topic.CheckDeleter(root, u.uid, u.gids)
		}
	case inGroupsTopics, asRmdirOfGroup:
		if on.group == nil {
			on.group = new(c.group(ctx, on.name))
		}
		return c.checkInGroup(ctx, act, on.group)
	case firstUser:
		if owner, known := c.server.transactions.Owner(on.name); known && !source.MayUseTransaction(u.uid, owner) {
			return fault.Denied.Errorf("%w: user %d may not %s %.200q", source.ErrOthersTxn, u.uid, act.verb, on.name).
				Remedy("choose another transactional.id")
		}
	case ownerOnly:
		if !u.isPrivileged() {
			return withCode(kerr.ClusterAuthorizationFailed, fault.Denied.Errorf("user %d may not %s", u.uid, act.verb).
				Remedy("connect as user %d, who runs topicfs", os.Geteuid()))
		}
	}
	return nil
}

func (u user) isPrivileged() bool { return u.uid == 0 || int(u.uid) == os.Geteuid() }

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

// checkInGroup asks about all of a group's topics, since a member keeps others from committing in any.
func (c *conn) checkInGroup(ctx context.Context, act action, g *group) error {
	inEach := toCommit(g.Group)
	if act.unix.mode == mayRead {
		inEach = toReadOffsets(g.Group)
	}
	if err := c.checkInTopics(ctx, inEach, distinct(slices.Concat(g.joining, g.committed, g.Topics))); err != nil {
		return err
	}
	// A group without topics, such as Kafka Connect's, is for its members' user.
	if u := c.principal.user; len(g.Topics) == 0 && len(g.Users) > 0 && !slices.Contains(g.Users, u.uid) && !u.isPrivileged() {
		return withCode(kerr.GroupAuthorizationFailed, fault.Denied.
			Errorf("user %d may not %s the group %s, whose members are another's", u.uid, act.verb, g.Group).Remedy("choose another group.id"))
	}
	if act.unix.rule == asRmdirOfGroup {
		return c.checkInTopics(ctx, toDropOffsets, g.committed)
	}
	return nil
}

// checkInTopics passes over topics that do not exist, since a consumer may subscribe to those.
func (c *conn) checkInTopics(ctx context.Context, act action, topics []string) error {
	for _, name := range topics {
		if _, err := c.topic(ctx, name, act); errors.Is(err, fault.Denied) {
			return withCode(kerr.GroupAuthorizationFailed, err)
		}
	}
	return nil
}
