package coordinator

import (
	"bytes"
	"maps"
	"slices"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kbin"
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

	subscribed []string // read from Protocols, and sorted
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
	m.subscribed = subscribedTopics(request.ProtocolType, m.Protocols)
	return m
}

func (m *member) size() int {
	size := len(m.ID) + len(m.InstanceID) + len(m.ClientID) + len(m.Assignment)
	for _, p := range m.Protocols {
		size += len(p.Name) + len(p.Metadata)
	}
	for _, topic := range m.subscribed {
		size += len(topic) + int(unsafe.Sizeof(topic))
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

// renewSession sets no timer. The group's timer fires early, finds nothing due, and sets the next.
func (m *member) renewSession() { m.sessionEnd = time.Now().Add(m.SessionTimeout) }

// isWaiting reports whether the member waits for an answer. It cannot send heartbeats then, so its session must not run out,
// and starts again with the answer.
func (m *member) isWaiting() bool { return m.joining != nil || m.syncing != nil }

func (m *member) answerJoin(response *kmsg.JoinGroupResponse) {
	if m.joining != nil {
		m.joining <- response
		m.joining = nil
		m.renewSession()
	}
}

func (m *member) answerSync(response *kmsg.SyncGroupResponse) {
	if m.syncing != nil {
		m.syncing <- response
		m.syncing = nil
		m.renewSession()
	}
}

func (m *member) refuseWaiting(refusal *kerr.Error) {
	m.answerJoin(RefusedJoin(m.ID, refusal))
	m.answerSync(&kmsg.SyncGroupResponse{ErrorCode: refusal.Code})
}

// subscribedTopics reads only the start of each subscription, so the rest may be of a newer version.
func subscribedTopics(protocolType string, protocols []protocol) []string {
	if protocolType != consumerType {
		return nil
	}
	topics := map[string]bool{}
	for _, p := range protocols {
		r := kbin.Reader{Src: p.Metadata}
		r.Int16() // the version
		for range r.ArrayLen() {
			if topic := r.String(); r.Ok() {
				topics[topic] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(topics))
}

// SubscriptionEntries is the most topics that a request can subscribe to, found without reading them.
func SubscriptionEntries(request *kmsg.JoinGroupRequest) (entries int) {
	for _, p := range request.Protocols {
		if r := (kbin.Reader{Src: p.Metadata}); request.ProtocolType == consumerType {
			r.Int16() // the version
			entries += max(int(r.ArrayLen()), 0)
		}
	}
	return entries
}

// assignedTopics does without kmsg, which would make a struct for each topic that the bytes claim to have.
func assignedTopics(protocolType string, assignment []byte) map[string][]int32 {
	if protocolType != consumerType {
		return nil
	}
	byTopic, r := map[string][]int32{}, kbin.Reader{Src: assignment}
	r.Int16() // the version
	for topics := r.ArrayLen(); topics > 0 && r.Ok(); topics-- {
		topic := r.String()
		for partitions := r.ArrayLen(); partitions > 0 && r.Ok(); partitions-- {
			byTopic[topic] = append(byTopic[topic], r.Int32())
		}
	}
	if !r.Ok() {
		return nil
	}
	return byTopic
}
