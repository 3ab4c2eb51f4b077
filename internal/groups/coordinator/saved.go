package coordinator

import (
	"encoding/json"
	"fmt"
	"slices"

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
}

// saveIfChanged lets the group go on after a failure, so that a full disk can still be consumed.
func (g *classicGroup) saveIfChanged() {
	if !g.unsaved {
		return
	}
	g.unsaved = false
	var record []byte
	if len(g.members) > 0 {
		record, _ = json.Marshal(savedGroup{ // these types always encode
			Name: g.name, Stable: g.state == stable, Generation: g.generation,
			ProtocolType: g.protocolType, Protocol: g.protocol, Leader: g.leader, Members: g.sortedMembers(),
		})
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
		if json.Unmarshal(record, &saved) != nil || slices.Contains(saved.Members, nil) {
			err = fault.Damaged.Errorf("a record is not in the expected form")
			continue
		}
		g := c.lock(saved.Name)
		g.state, g.generation, g.leader, g.changed = stable, saved.Generation, saved.Leader, true
		g.protocolType, g.protocol = saved.ProtocolType, saved.Protocol
		for _, m := range saved.Members {
			g.members[m.ID], m.subscribed = m, subscribedTopics(g.protocolType, m.Protocols)
			m.renewSession()
		}
		if !saved.Stable || g.members[g.leader] == nil {
			g.prepareRebalance()
		}
		g.unlock()
	}
	if err != nil {
		c.opts.Report("", fault.Damaged.Errorf("the saved members of some groups cannot be read, so they will join again: %w", err).
			Remedy("remove the damaged topicfs.members file from the data folder; no offset is in it"))
	}
}
