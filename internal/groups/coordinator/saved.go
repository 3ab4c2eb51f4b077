package coordinator

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"topicfs/internal/base/fault"
)

// savedGroup is a group on disk. With it, members go on after a restart as if nothing had
// happened, and no newcomer is given partitions that one of them is still reading.
type savedGroup struct {
	Name         string    `json:"name"`
	Stable       bool      `json:"stable"`
	Generation   int32     `json:"generation"`
	ProtocolType string    `json:"protocol_type"`
	Protocol     string    `json:"protocol"`
	Leader       string    `json:"leader"`
	Members      []*member `json:"members"`
	// Topics is nil unless the group uses the consumer protocol. Generation is then its epoch, and Protocol its assignor.
	Topics map[string]Topic `json:"topics,omitzero"`
}

func (g *classicGroup) saveTo(saved *savedGroup) {
	saved.Stable, saved.Generation, saved.Protocol, saved.Leader = g.state == stable, g.generation, g.protocol, g.leader
}

func (g *consumerGroup) saveTo(saved *savedGroup) {
	saved.Generation, saved.Protocol, saved.Topics = g.epoch, g.assignor, g.known
}

// saveIfChanged lets the group go on after a failure, so that a full disk can still be consumed.
func (g *group) saveIfChanged() {
	if !g.unsaved {
		return
	}
	g.unsaved = false
	var record []byte
	if len(g.members) > 0 {
		saved := savedGroup{Name: g.name, ProtocolType: g.protocolType, Members: g.sortedMembers()}
		g.rebalancer.saveTo(&saved)
		record, _ = json.Marshal(saved) // these types always encode
	}
	opts := g.coordinator.opts
	if err := opts.Store.SaveMembers(g.name, record); err != nil {
		opts.Report(g.name, fmt.Errorf("the group's members were not saved, and will join again after a restart: %w", err))
		_ = opts.Store.SaveMembers(g.name, nil) // if the old record stays, its members time out
	}
}

func (c *Coordinator) restore() {
	records, err := c.opts.Store.SavedMembers()
	for _, record := range records {
		var saved savedGroup
		if json.Unmarshal(record, &saved) != nil || slices.ContainsFunc(saved.Members, saved.cannotHave) {
			err = fault.Damaged.Errorf("a record is not in the expected form")
			continue
		}
		g := c.lock(saved.Name)
		g.protocolType, g.changed = saved.ProtocolType, true
		for _, m := range saved.Members {
			g.members[m.ID] = m
			m.renewSession()
		}
		if saved.Topics == nil {
			g.restoreClassic(saved)
		} else {
			g.restoreConsumers(saved)
		}
		g.unlock()
	}
	if err != nil {
		c.opts.Report("", fault.Damaged.Errorf("the saved members of some groups cannot be read, so they will join again: %w", err).
			Remedy("remove the damaged topicfs.members file from the data folder; no offset is in it"))
	}
}

func (saved *savedGroup) cannotHave(m *member) bool {
	return m == nil || (m.Consumer == nil) != (saved.Topics == nil) || m.Consumer == nil && !m.isClassic()
}

func (g *group) restoreClassic(saved savedGroup) {
	classic := &classicGroup{group: g, state: stable, generation: saved.Generation, protocol: saved.Protocol, leader: saved.Leader}
	g.rebalancer = classic
	for _, m := range g.members {
		m.subscribed = subscribedTopics(g.protocolType, m.Protocols)
	}
	if !saved.Stable || g.members[saved.Leader] == nil {
		classic.prepareRebalance()
	}
}

func (g *group) restoreConsumers(saved savedGroup) {
	consumers := &consumerGroup{group: g, epoch: saved.Generation, assignor: saved.Protocol, known: saved.Topics}
	g.rebalancer = consumers
	for _, m := range g.members {
		m.subscribed = m.Consumer.topics()
		for p := range m.Consumer.Assigned.all() {
			consumers.held.add(p, 0)
		}
		for p := range m.Consumer.Revoking.all() {
			consumers.held.add(p, 0)
			m.dueBy = time.Now().Add(m.RebalanceTimeout)
		}
	}
}
