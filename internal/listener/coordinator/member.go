package coordinator

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// consumerType is the one protocol type whose subscriptions and assignments can be read.
const consumerType = "consumer"

// member is a client in a group. Its exported fields are saved.
type member struct {
	ID               string        `json:"id"`
	InstanceID       string        `json:"instance_id,omitempty"` // empty unless it is static
	ClientID         string        `json:"client_id"`
	Host             string        `json:"host"`
	UID              uint32        `json:"uid"`
	SessionTimeout   time.Duration `json:"session_timeout_ns"`
	RebalanceTimeout time.Duration `json:"rebalance_timeout_ns"`
	Protocols        []protocol    `json:"protocols"` // best first
	Assignment       []byte        `json:"assignment"`

	subscribed []string // read from Protocols when first needed
	sessionEnd time.Time
	owesSync   bool // whether it has yet to ask for this generation's assignment
	// Each is nil unless such a request waits, and has room for the answer.
	joining chan *kmsg.JoinGroupResponse
	syncing chan *kmsg.SyncGroupResponse
}

// protocol is an assignor that a member offers, with its subscription.
type protocol struct {
	Name     string `json:"name"`
	Metadata []byte `json:"metadata"`
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }

func textOf(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func nilIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// newMember copies what it keeps, since a slice of the request would hold all of it in memory.
func newMember(peer Peer, request *kmsg.JoinGroupRequest) *member {
	m := &member{
		ID: request.MemberID, InstanceID: textOf(request.InstanceID), ClientID: peer.ClientID, Host: peer.Host, UID: peer.UID,
		SessionTimeout: millis(request.SessionTimeoutMillis), RebalanceTimeout: millis(request.RebalanceTimeoutMillis),
	}
	if request.Version == 0 || m.RebalanceTimeout <= 0 {
		m.RebalanceTimeout = m.SessionTimeout
	}
	for _, p := range request.Protocols {
		m.Protocols = append(m.Protocols, protocol{p.Name, bytes.Clone(p.Metadata)})
	}
	return m
}

func (m *member) size() int {
	size := len(m.ID) + len(m.InstanceID) + len(m.ClientID) + len(m.Assignment)
	for _, p := range m.Protocols {
		size += len(p.Name) + len(p.Metadata)
	}
	return size
}

func (m *member) metadata(name string) (metadata []byte, offered bool) {
	for _, p := range m.Protocols {
		if p.Name == name {
			return p.Metadata, true
		}
	}
	return nil, false
}

func (m *member) offersSameAs(other *member) bool {
	return slices.EqualFunc(m.Protocols, other.Protocols, func(a, b protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

// isWaiting says that the member cannot send heartbeats, so that its session does not run out.
func (m *member) isWaiting() bool { return m.joining != nil || m.syncing != nil }

func (m *member) answerJoin(response *kmsg.JoinGroupResponse) {
	if m.joining != nil {
		m.joining <- response
		m.joining = nil
	}
}

func (m *member) answerSync(response *kmsg.SyncGroupResponse) {
	if m.syncing != nil {
		m.syncing <- response
		m.syncing = nil
	}
}

func (m *member) refuseWaiting(refusal *kerr.Error) {
	m.answerJoin(RefusedJoin(m.ID, refusal))
	m.answerSync(&kmsg.SyncGroupResponse{ErrorCode: refusal.Code})
}

func (m *member) topics(protocolType string) (topics []string) {
	if m.subscribed != nil {
		return m.subscribed
	}
	for _, p := range m.Protocols {
		// Only the topics are needed. They come first, so the rest may be of a newer version.
		var subscription kmsg.ConsumerMemberMetadata
		if protocolType == consumerType {
			_ = subscription.ReadFrom(p.Metadata)
		}
		topics = append(topics, subscription.Topics...)
	}
	slices.Sort(topics)
	m.subscribed = slices.Compact(topics)
	return m.subscribed
}

// Subscription returns the topics that a request asks to consume.
func Subscription(request *kmsg.JoinGroupRequest) []string {
	if len(request.Protocols) > maxProtocols {
		return nil // Join refuses it
	}
	return newMember(Peer{}, request).topics(request.ProtocolType)
}

func assignedTopics(protocolType string, assignment []byte) map[string][]int32 {
	var assigned kmsg.ConsumerMemberAssignment
	if protocolType != consumerType || assigned.ReadFrom(assignment) != nil {
		return nil
	}
	byTopic := map[string][]int32{}
	for _, t := range assigned.Topics {
		byTopic[t.Topic] = append(byTopic[t.Topic], t.Partitions...)
	}
	return byTopic
}
