package coordinator

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/groups/coordinator/assignor"
)

// consumerGroup is the rebalancer of KIP-848. Each change to the members or their topics starts an epoch, with a target for
// each member. A member first gives up what its target lacks, then enters the epoch, and gets each partition once that is free.
type consumerGroup struct {
	*group
	epoch    int32
	assignor string
	known    map[string]Topic // the subscribed topics that exist
	held     partitions       // all that members are assigned, or have yet to revoke
	outdated bool             // whether the targets must be made anew
}

// consumer is a member's part in such a group. Its exported fields are saved.
type consumer struct {
	Epoch int32 `json:"epoch"`
	// SeenEpoch is the last that the member has sent. It may still be at that one, if answers were lost.
	SeenEpoch int32 `json:"seen_epoch"`
	// Away says that a static member has stopped, and its partitions wait for its return.
	Away     bool   `json:"away,omitempty"`
	Rack     string `json:"rack,omitempty"`
	Assignor string `json:"assignor,omitempty"`
	// Names is the topics that it has named, and Matched those that its Pattern matches. Both are sorted.
	Names    []string   `json:"names,omitempty"`
	Pattern  string     `json:"pattern,omitempty"`
	Matched  []string   `json:"matched,omitempty"`
	Assigned partitions `json:"assigned,omitempty"`
	Revoking partitions `json:"revoking,omitempty"`
	Target   partitions `json:"target,omitempty"`

	matchedAt time.Time
	informed  bool // whether it has said that it owns just what it is assigned
}

func (c *consumer) holds(p partition) bool { return c.Assigned.has(p) || c.Revoking.has(p) }

func (c *consumer) topics() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Names, c.Matched))))
}

const reconciling state = "Reconciling"

func (g *consumerGroup) groupType() string { return consumerType }

func (g *consumerGroup) currentState() state {
	for _, m := range g.members {
		if m.Consumer.Away || !g.isReconciled(m.Consumer) {
			return reconciling
		}
	}
	if len(g.members) == 0 {
		return empty
	}
	return stable
}

func (g *consumerGroup) isReconciled(c *consumer) bool {
	return c.Epoch == g.epoch && len(c.Revoking) == 0 && c.Assigned.count() == c.Target.count()
}

func (g *consumerGroup) generationOf(m *member) int32 { return m.Consumer.Epoch }
func (g *consumerGroup) deadlines() []time.Time       { return nil }

// A partition is in three sets: it is held, assigned, and in a target.
const topicBytes, partitionBytes = 256, 64

func bytesOf(name string, t Topic) int {
	return len(name) + topicBytes + int(t.Partitions)*partitionBytes
}

func (g *consumerGroup) size() (bytes int) {
	for name, t := range g.known {
		bytes += bytesOf(name, t)
	}
	return bytes
}

func (g *consumerGroup) removed(m *member) {
	g.releaseAll(&m.Consumer.Assigned)
	g.releaseAll(&m.Consumer.Revoking)
	g.outdate()
}

func (g *consumerGroup) releaseAll(set *partitions) {
	for p := range set.all() {
		g.held.remove(p)
	}
	*set = nil
}

func (g *consumerGroup) touch()   { g.changed, g.unsaved = true, true }
func (g *consumerGroup) outdate() { g.outdated = true; g.touch() }

func (g *consumerGroup) advance() {
	g.retarget()
	g.downgradeIfAllClassic()
}

// refresh looks some topics up again. If the group has no room for them and for more members and bytes, it reports false and changes nothing.
func (g *consumerGroup) refresh(names []string, members, bytes int) bool {
	changes := map[string]Topic{}
	for _, name := range names {
		if now, _ := g.coordinator.opts.FindTopic(name); now != g.known[name] {
			changes[name], bytes = now, bytes+bytesOf(name, now)-int(g.known[name].Partitions)*partitionBytes
		}
	}
	if !g.hasRoom(members, bytes) {
		return false
	}
	for name, now := range changes {
		if g.known[name] = now; now == (Topic{}) {
			delete(g.known, name)
		}
		g.outdate()
	}
	return true
}

// retarget starts the next epoch, if one is due.
func (g *consumerGroup) retarget() {
	if !g.outdated {
		return
	}
	g.outdated, g.epoch, g.assignor = false, g.epoch+1, g.chooseAssignor()
	if len(g.members) == 0 {
		g.keepUntil = time.Now().Add(emptyRetention)
	}
	var ids []TopicID
	var sizes []int32
	known, byName, byID := map[string]Topic{}, map[string]int{}, map[TopicID]int{}
	for _, name := range g.topics() {
		if t, exists := g.known[name]; exists {
			known[name], byName[name], byID[t.ID] = t, len(ids), len(ids)
			ids, sizes = append(ids, t.ID), append(sizes, t.Partitions)
		}
	}
	g.known = known
	// By their instances, so that range gives static members the same partitions after a restart.
	members := slices.SortedFunc(maps.Values(g.members), func(a, b *member) int {
		return cmp.Or(strings.Compare(a.InstanceID, b.InstanceID), strings.Compare(a.ID, b.ID))
	})
	subscriptions := make([]assignor.Member, len(members))
	for i, m := range members {
		for _, name := range m.subscribed {
			if index, exists := byName[name]; exists {
				subscriptions[i].Topics = append(subscriptions[i].Topics, index)
			}
		}
		for p := range m.Consumer.Target.all() {
			if index, exists := byID[p.topic]; exists {
				subscriptions[i].Previous = append(subscriptions[i].Previous, assignor.Partition{Topic: index, Number: p.number})
			}
		}
	}
	for i, share := range assignor.ByName[g.assignor](sizes, subscriptions) {
		c := members[i].Consumer
		c.Target = nil
		for _, p := range share {
			c.Target.add(partition{ids[p.Topic], p.Number}, 0)
		}
	}
}

// chooseAssignor takes the one that most members ask for.
func (g *consumerGroup) chooseAssignor() string {
	votes, chosen := map[string]int{}, assignor.Default
	for _, m := range g.members {
		votes[m.Consumer.Assignor]++
	}
	for _, name := range slices.Sorted(maps.Keys(assignor.ByName)) {
		if votes[name] > votes[chosen] {
			chosen = name
		}
	}
	return chosen
}

// reconcile takes a member as near to its target as it can get now. owns is nil if the member has not said what it owns.
func (g *consumerGroup) reconcile(m *member, owns func(partition) bool) {
	c := m.Consumer
	mayOwn := func(set partitions) bool { return len(set) > 0 && (owns == nil || set.any(owns)) }
	if g.isReconciled(c) || mayOwn(c.Revoking) {
		return
	}
	moved := len(c.Revoking) > 0
	g.releaseAll(&c.Revoking)
	m.dueBy = time.Time{}
	for p, since := range c.Assigned.all() {
		if !c.Target.has(p) {
			c.Assigned.remove(p)
			c.Revoking.add(p, since)
			moved, c.informed = true, false
		}
	}
	if mayOwn(c.Revoking) {
		m.dueBy = time.Now().Add(m.RebalanceTimeout)
		g.touch()
		return
	}
	g.releaseAll(&c.Revoking)
	moved, c.Epoch = moved || c.Epoch != g.epoch, g.epoch
	for p := range c.Target.all() {
		if !g.held.has(p) {
			g.held.add(p, 0)
			c.Assigned.add(p, c.Epoch)
			moved, c.informed = true, false
		}
	}
	if moved {
		g.touch()
	}
}

// checkCommit takes an earlier epoch for a partition that the member has held ever since (KIP-1251).
// A commit may have been on its way while the epoch rose, and a transaction would have to abort.
func (g *consumerGroup) checkCommit(m *member, asked commit) *kerr.Error {
	c, stale := m.Consumer, kerr.StaleMemberEpoch
	switch {
	case m.isClassic() || asked.inTransaction:
		stale = kerr.IllegalGeneration
	case !asked.knowsEpochs:
		return kerr.UnsupportedVersion
	}
	if c.Away || asked.generation > c.Epoch {
		return stale
	}
	if asked.generation == c.Epoch {
		return nil
	}
	for name, number := range asked.partitions {
		p := partition{g.known[name].ID, number}
		since, assigned := c.Assigned.epochOf(p)
		if !assigned {
			since, assigned = c.Revoking.epochOf(p)
		}
		if !assigned || asked.generation < since {
			return stale
		}
	}
	return nil
}
