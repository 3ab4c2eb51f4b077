// Package groups gives a source's consumer groups as Kafka has them: each spans
// topics, and may have members.
package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/group"
	"topicfs/internal/source"
)

// Members holds the lister of a source that has no coordinator of its own, once there is one.
type Members struct {
	mu     sync.RWMutex
	lister group.MemberLister
}

// Directory is all the groups of a source. It is safe for concurrent use.
type Directory struct {
	source  source.Source
	members *Members
}

// Of returns the groups of a source.
func Of(source source.Source, members *Members) Directory { return Directory{source, members} }

// SetMemberLister says who knows a data folder's members from now on. It may be nil.
func (d Directory) SetMemberLister(lister group.MemberLister) {
	d.members.mu.Lock()
	defer d.members.mu.Unlock()
	d.members.lister = lister
}

func (d Directory) lister() group.MemberLister {
	d.members.mu.RLock()
	defer d.members.mu.RUnlock()
	return d.members.lister
}

// Names returns the groups that have offsets or members, sorted. Beside an error, it
// returns those that it could find.
func (d Directory) Names(ctx context.Context) (names []string, err error) {
	if coordinator, ok := d.source.(source.Coordinator); ok {
		return coordinator.Groups(ctx)
	}
	err = d.eachTopic(ctx, nil, func(topic source.Topic) error {
		own, err := topic.GroupNames(ctx)
		names = append(names, own...)
		return err
	})
	if lister := d.lister(); lister != nil {
		names = append(names, lister.Names()...)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// eachTopic visits the named topics, or all if names is nil. It goes on after an error,
// and passes over what is deleted meanwhile.
func (d Directory) eachTopic(ctx context.Context, names []string, visit func(source.Topic) error) (err error) {
	if names == nil {
		names, err = d.source.Topics(ctx)
	}
	for _, name := range names {
		topic, topicErr := d.source.Topic(ctx, name)
		if topicErr == nil {
			topicErr = visit(topic)
		}
		err = errors.Join(err, unlessGone(topicErr))
	}
	return err
}

func unlessGone(err error) error {
	if errors.Is(err, fault.NotFound) || errors.Is(err, fault.Stale) {
		return nil
	}
	return err
}

// Exists reports whether a group has offsets or members.
func (d Directory) Exists(ctx context.Context, name string) (bool, error) {
	if lister := d.lister(); lister != nil && len(lister.Members(name).Members) > 0 {
		return true, nil
	}
	commits, err := d.Commits(ctx, []string{name})
	if len(commits) > 0 {
		return true, nil
	}
	if errors.Is(err, fault.Damaged) {
		// The damage may be another group's.
		names, _ := d.Names(ctx)
		return slices.Contains(names, name), nil
	}
	if err != nil {
		return false, err
	}
	if names, err := d.Names(ctx); err == nil {
		return slices.Contains(names, name), nil
	}
	membership, err := d.Members(ctx, name)
	return len(membership.Members) > 0, err
}

// InTopic reports whether a group has offsets in a topic, without asking any of its partitions.
// Damaged offsets count.
func (d Directory) InTopic(ctx context.Context, name, topicName string) (bool, error) {
	topic, err := d.source.Topic(ctx, topicName)
	if err != nil {
		return false, err
	}
	if finder, ok := topic.(source.OffsetFinder); ok {
		_, err = finder.GroupOffset(ctx, name, 0)
	} else {
		_, err = topic.GroupOffsets(ctx, name)
	}
	switch {
	case err == nil, errors.Is(err, fault.Damaged):
		return true, nil
	case errors.Is(err, fault.NotFound):
		return false, nil
	}
	return false, err
}

// Members says who is in a group, sorted by id.
func (d Directory) Members(ctx context.Context, name string) (membership group.Membership, err error) {
	membership.State = group.Empty
	if coordinator, ok := d.source.(source.Coordinator); ok {
		membership, err = coordinator.Members(ctx, name)
	} else if lister := d.lister(); lister != nil {
		membership = lister.Members(name)
	}
	membership.Members = slices.SortedFunc(slices.Values(membership.Members), func(a, b group.Member) int {
		return strings.Compare(a.ID, b.ID)
	})
	return membership, err
}

// IfNoMembers runs a change to a group's offsets that comes from none of its members.
// If it has any, the error is fault.Busy and names them.
func (d Directory) IfNoMembers(ctx context.Context, name string, change func() error) (err error) {
	if lister := d.lister(); lister != nil {
		err = lister.IfNoMembers(name, change)
	} else {
		err = change() // a cluster refuses it by itself
	}
	if !errors.Is(err, fault.Busy) {
		return err
	}
	return cmp.Or(d.CheckEmpty(ctx, name), err)
}

// CheckEmpty fails with fault.Busy if the group is known to have members. A user who may
// commit need not have the right to describe it, so no other error counts.
func (d Directory) CheckEmpty(ctx context.Context, name string) error {
	membership, _ := d.Members(ctx, name)
	if len(membership.Members) == 0 {
		return nil
	}
	return fault.Busy.Errorf("the group %s has live members: %s", name, nameMembers(membership.Members)).
		Remedy("stop its consumers first; its folder in .topicfs/groups shows them in members")
}

func nameMembers(members []group.Member) string {
	const maxNamed = 10
	var named []string
	for _, m := range members[:min(len(members), maxNamed)] {
		named = append(named, fmt.Sprintf("%s (client %s on %s)", m.ID, m.ClientID, m.Host))
	}
	if len(members) > maxNamed {
		named = append(named, fmt.Sprintf("and %d more", len(members)-maxNamed))
	}
	return strings.Join(named, ", ")
}

// SaveMembers durably replaces a coordinator's record of a group. An empty one removes it.
func (d Directory) SaveMembers(name string, record []byte) error {
	if store, ok := d.source.(source.MemberStore); ok && !d.source.Traits().ReadOnly {
		return store.SaveMembers(name, record)
	}
	return nil
}

// SavedMembers returns what SaveMembers has stored. Beside an error, it returns what it could read.
func (d Directory) SavedMembers() ([][]byte, error) {
	if store, ok := d.source.(source.MemberStore); ok && !d.source.Traits().ReadOnly {
		return store.SavedMembers()
	}
	return nil, nil
}
