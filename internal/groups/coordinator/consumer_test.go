package coordinator

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"topicfs/internal/base/budget"
)

// modern is one consumer's side of KIP-848. Like Java's, it sends a field only when that has changed.
type modern struct {
	f       *fixture
	full    kmsg.ConsumerGroupHeartbeatRequest // with every field
	sendAll bool
	given   partitions
	owned   partitions
	told    bool // whether given has changed since it last acted
	changed bool // whether it has acted on that since the last heartbeat
}

func (f *fixture) modern(id, instanceID string) *modern {
	return &modern{f: f, sendAll: true, full: kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: id, InstanceID: nilIfEmpty(instanceID),
		RebalanceTimeoutMillis: int32(rebalance.Milliseconds()), SubscribedTopicNames: []string{"t"},
	}}
}

func (c *modern) send() *kmsg.ConsumerGroupHeartbeatResponse {
	request := c.full
	if !c.sendAll {
		request.RebalanceTimeoutMillis, request.SubscribedTopicNames, request.SubscribedTopicRegex, request.ServerAssignor = -1, nil, nil, nil
	}
	if c.sendAll || c.changed {
		request.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for id := range c.owned {
			request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: id, Partitions: c.owned.numbersIn(id)})
		}
	}
	c.sendAll, c.changed = false, false
	return c.f.ConsumerHeartbeat(Peer{}, &request, func(pattern string) []string {
		return slices.DeleteFunc(slices.Sorted(maps.Keys(c.f.topics)), func(name string) bool { return !regexp.MustCompile(pattern).MatchString(name) })
	})
}

func (c *modern) heartbeat() error {
	response := c.send()
	if response.ErrorCode != 0 {
		return kerr.ErrorForCode(response.ErrorCode)
	}
	if c.full.MemberEpoch = response.MemberEpoch; response.Assignment != nil {
		before := c.given
		c.given = nil
		for _, t := range response.Assignment.Topics {
			for _, number := range t.Partitions {
				c.given.add(partition{t.TopicID, number}, 0)
			}
		}
		c.told = c.told || !assert.ObjectsAreEqual(before, c.given)
	}
	return nil
}

// act starts and stops reading, as it was last told to.
func (c *modern) act() {
	c.owned, c.changed, c.told = c.given, c.changed || c.told, false
}

func (c *modern) leave(epoch int32) error {
	c.full.MemberEpoch, c.owned, c.given = epoch, nil, nil
	return c.heartbeat()
}

func (c *modern) commit(epoch, number int32) (refusal *kerr.Error) {
	c.f.Commit(Peer{}, &kmsg.OffsetCommitRequest{
		Version: 9, Group: "g", Generation: epoch, MemberID: c.full.MemberID,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: number}}}},
	}, func(why *kerr.Error) { refusal = why })
	return refusal
}

func (f *fixture) settle(clients ...*modern) {
	for range 4 {
		for _, c := range clients {
			require.NoError(f.t, c.heartbeat())
			c.act()
		}
	}
	require.Equal(f.t, "Stable", f.state())
}

func (f *fixture) setTopic(name string, count int32) {
	id := f.topics[name].ID
	if id == (TopicID{}) {
		f.topicsMade++
		id = TopicID{f.topicsMade}
	}
	f.topics[name] = Topic{id, count}
}

func TestAMemberThatDoesNotRevokeIsRemoved(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		a, b := f.modern("a", ""), f.modern("b", "")
		f.settle(a)
		for range rebalance / time.Second {
			require.NoError(t, b.heartbeat())
			require.NoError(t, a.heartbeat())
			require.Empty(t, b.given)
			require.Equal(t, "Reconciling", f.state())
			f.advance(time.Second)
		}
		assert.Equal(t, kerr.UnknownMemberID, a.heartbeat())
		f.settle(b)
		assert.Equal(t, 4, b.owned.count())
		f.advance(session)
		assert.Equal(t, "Empty", f.state())
		assert.Empty(t, f.records)
	})
}

func TestAStaticConsumerGetsItsPartitionsBack(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		a, b, heir := f.modern("a", "i"), f.modern("b", ""), f.modern("heir", "i")
		f.settle(a, b)
		owned, epoch := a.owned, b.full.MemberEpoch
		assert.Equal(t, kerr.UnreleasedInstanceID, heir.heartbeat())
		require.NoError(t, a.leave(awayEpoch))
		f.restart()
		require.NoError(t, b.heartbeat())
		heir.sendAll = true
		f.settle(heir, b)
		assert.Equal(t, owned, heir.owned)
		assert.Equal(t, epoch, b.full.MemberEpoch)
		a.full.MemberEpoch = epoch
		assert.Equal(t, kerr.FencedInstanceID, a.heartbeat())
	})
}

func TestAnEarlierEpochCommitsOnlyWhatItHasHeldEverSince(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		a, b := f.modern("a", ""), f.modern("b", "")
		f.settle(a)
		first := a.full.MemberEpoch
		f.settle(a, b)
		kept, given := a.owned.numbersIn(f.topics["t"].ID)[0], b.owned.numbersIn(f.topics["t"].ID)[0]
		assert.Nil(t, a.commit(first, kept))
		assert.Equal(t, kerr.StaleMemberEpoch, a.commit(first, given))
		require.NoError(t, b.leave(leaveEpoch))
		f.settle(a)
		assert.Equal(t, kerr.StaleMemberEpoch, a.commit(first, given), "b has had it in between")
		assert.Nil(t, a.commit(a.full.MemberEpoch, given))
		assert.Equal(t, kerr.StaleMemberEpoch, a.commit(a.full.MemberEpoch+1, kept))
		assert.Equal(t, kerr.UnknownMemberID, b.commit(first+1, given))
		a.full.MemberEpoch = first
		assert.Equal(t, kerr.FencedMemberEpoch, a.heartbeat())
	})
}

func TestAPatternFollowsTheTopics(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		a, b := f.modern("a", ""), f.modern("b", "")
		for _, c := range []*modern{a, b} {
			c.full.SubscribedTopicNames, c.full.SubscribedTopicRegex, c.full.ServerAssignor = nil, new("^log"), new("range")
		}
		f.settle(a, b)
		f.setTopic("log-1", 4)
		f.advance(matchInterval)
		require.NoError(t, a.heartbeat())
		assert.Equal(t, []int32{0, 1}, a.given.numbersIn(f.topics["log-1"].ID), "the first to see the topic gets only its share")
		delete(f.topics, "log-1")
		f.setTopic("log-1", 2)
		f.settle(a, b)
		assert.Equal(t, partitions{f.topics["log-1"].ID: {1: 0}}, b.owned)
	})
}

func TestAGroupWithItsOwnAssignorIsNotTakenOver(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		streams := f.client("")
		require.NoError(t, streams.join().takeJoin())
		assignment := kmsg.ConsumerMemberAssignment{UserData: []byte("tasks")}
		f.Sync(Peer{}, &kmsg.SyncGroupRequest{Group: "g", Generation: 1, MemberID: streams.request.MemberID, GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{
			{MemberID: streams.request.MemberID, MemberAssignment: assignment.AppendTo(nil)},
		}})
		assert.Equal(t, kerr.GroupIDNotFound, f.modern("a", "").heartbeat())
		assert.Nil(t, streams.heartbeat())
		require.Nil(t, streams.leave())
		f.settle(f.modern("a", ""))
	})
}

func TestAConsumerGroupsPartitionsAreCharged(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		room, a := budget.Members.Room(), f.modern("a", "")
		f.setTopic("t", maxGroupBytes/partitionBytes)
		assert.Equal(t, kerr.GroupMaxSizeReached, a.heartbeat())
		f.setTopic("t", 1000)
		a.sendAll = true
		f.settle(a)
		assert.Less(t, budget.Members.Room(), room-1000*partitionBytes)
		f.setTopic("t", maxGroupBytes/partitionBytes)
		f.settle(a)
		assert.Equal(t, 1000, a.owned.count())
		f.advance(session + emptyRetention)
		assert.Equal(t, room, budget.Members.Room())
	})
}

// actor is a consumer that takes one step at a time. Its answer may be lost.
type actor interface {
	step(lost bool)
	stop()
	reading() partitions
}

func (c *modern) reading() partitions { return c.owned }
func (c *modern) stop()               { require.NoError(c.f.t, c.leave(leaveEpoch)) }

func (c *modern) step(lost bool) {
	if c.act(); lost {
		c.send()
		c.sendAll = true
		return
	}
	require.NoError(c.f.t, c.heartbeat())
}

// eager is a classic consumer that gives up all before it joins. As a leader, it deals out the partitions of t.
type eager struct {
	*client
	owned partitions
	ready bool
}

func (c *eager) reading() partitions { return c.owned }
func (c *eager) stop() {
	if c.hasAnswer() {
		_ = c.takeJoin()
	}
	for _, m := range c.f.Members("g").Members {
		if m.InstanceID == *c.request.InstanceID {
			c.request.MemberID = m.ID
			require.Nil(c.f.t, c.leave())
		}
	}
}

func (c *eager) step(bool) {
	topic := c.f.topics["t"]
	switch {
	case c.joining != nil && c.hasAnswer():
		if c.takeJoin() != nil {
			return
		}
		request := &kmsg.SyncGroupRequest{Group: "g", Generation: c.joined.Generation, MemberID: c.request.MemberID}
		for i, m := range c.joined.Members {
			share := kmsg.ConsumerMemberAssignmentTopic{Topic: "t"}
			for number := int32(i); number < topic.Partitions; number += int32(len(c.joined.Members)) {
				share.Partitions = append(share.Partitions, number)
			}
			assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{share}}
			request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: assignment.AppendTo(nil)})
		}
		c.syncing = c.f.Sync(Peer{}, request)
	case len(c.syncing) > 0:
		assignment, err := c.takeSync()
		byTopic, _ := readAssignment([]byte(assignment))
		for _, number := range byTopic["t"] {
			c.owned.add(partition{topic.ID, number}, 0)
		}
		c.ready = err == nil
	case c.joining != nil || c.syncing != nil:
	case !c.ready || c.heartbeat() != nil:
		c.owned, c.ready = nil, false
		c.join()
	}
}

// readBy fails if a partition is read twice.
func readBy(t require.TestingT, actors []actor) (all partitions) {
	for _, a := range actors {
		for p := range a.reading().all() {
			require.False(t, all.has(p), "partition %d is read twice", p.number)
			all.add(p, 0)
		}
	}
	return all
}

// disconnect ends the requests that wait, as a restart does.
func disconnect(actors []actor) {
	for _, a := range actors {
		if c, ok := a.(*eager); ok && !c.ready {
			c.joining, c.syncing, c.request.MemberID = nil, nil, ""
		}
	}
}

// Consumers of both protocols come and go, answers are lost, and the coordinator restarts. No member is ever fenced.
func TestNoPartitionIsEverReadTwiceAndAllAreReadInTheEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			f, actors := newFixture(t, 0), []actor(nil)
			defer func() { f.Close() }()
			f.setTopic("t", rapid.Int32Range(1, 7).Draw(t, "partitions"))
			for i := range 150 {
				kind := rapid.IntRange(0, 29).Draw(t, "kind")
				switch n := rapid.IntRange(0, max(len(actors)-1, 0)).Draw(t, "actor"); {
				case kind == 29 && len(actors) < 5 || len(actors) == 0 && kind%2 == 0:
					actors = append(actors, &eager{client: f.client(fmt.Sprint("classic", i))})
					actors[len(actors)-1].step(false)
				case kind == 28 && len(actors) < 5 || len(actors) == 0:
					actors = append(actors, f.modern(fmt.Sprint("modern", i), ""))
					actors[len(actors)-1].step(false)
				case kind >= 26:
					actors[n].stop()
					actors = slices.Delete(actors, n, n+1)
				case kind == 25:
					f.restart()
					disconnect(actors)
				default:
					actors[n].step(kind >= 21)
				}
				readBy(t, actors)
			}
			for range 20 {
				for _, a := range actors {
					a.step(false)
					readBy(t, actors)
				}
			}
			if len(actors) > 0 {
				require.Equal(t, "Stable", f.state())
				require.EqualValues(t, f.topics["t"].Partitions, readBy(t, actors).count())
				isModern := func(a actor) bool { _, is := a.(*modern); return is }
				require.Equal(t, slices.ContainsFunc(actors, isModern), f.Describe("g").Type == consumerType)
			}
		})
	})
}
