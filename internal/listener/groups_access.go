package listener

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
	"topicfs/internal/groups/coordinator"
	"topicfs/internal/source"
)

// onGroup is the right to read or write a group's files in a topic.
func onGroup(name string, needs fs.FileMode) action {
	if needs == mayWrite {
		return action{"commit for the group " + name + " in", "groups/" + name, needs}
	}
	return action{"read the offsets of the group " + name + " in", "groups/" + name, needs}
}

// authorizeGroup needs the right in every topic that the members subscribe to, and in the
// given ones. A group without topics, such as Kafka Connect's, is for its members' user.
func (c *conn) authorizeGroup(ctx context.Context, d coordinator.Description, topics []string, needs fs.FileMode) error {
	for _, name := range distinct(slices.Concat(topics, d.Topics)) {
		if _, err := c.topic(ctx, name, onGroup(d.Group, needs)); errors.Is(err, fault.Denied) {
			return withCode(kerr.GroupAuthorizationFailed, err)
		}
	}
	uid := c.user.uid
	if len(d.Topics) > 0 || len(d.Users) == 0 || slices.Contains(d.Users, uid) || uid == 0 || int(uid) == os.Geteuid() {
		return nil
	}
	return withCode(kerr.GroupAuthorizationFailed, fault.Denied.Errorf("user %d may not use the group %s, whose members are another's", uid, d.Group).
		Remedy("choose another group.id"))
}

// mayChangeGroup decides who joins or deletes a group. Either keeps others from committing in any of its topics.
func (c *conn) mayChangeGroup(ctx context.Context, name string, further []string) bool {
	err := c.authorizeGroup(ctx, c.server.groups.Describe(name), slices.Concat(further, c.committedTopics(ctx, name)), mayWrite)
	c.refuse("", err)
	return err == nil
}

// committedTopics passes over offsets that cannot be read, so that one topic's damage shuts out no other's consumers.
func (c *conn) committedTopics(ctx context.Context, name string) []string {
	commits, _ := groups.Of(c.server.engine.Source()).Commits(ctx, []string{name})
	return topicsByGroup(commits)[name]
}

// topicsByGroup takes sorted commits.
func topicsByGroup(commits []source.Commit) map[string][]string {
	topics := map[string][]string{}
	for _, c := range commits {
		if known := topics[c.Group]; len(known) == 0 || known[len(known)-1] != c.Topic {
			topics[c.Group] = append(known, c.Topic)
		}
	}
	return topics
}
