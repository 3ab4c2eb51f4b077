package coordinator

import (
	"bytes"
	"time"
	"unsafe"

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
	Principal        string        `json:"principal,omitempty"`
	SessionTimeout   time.Duration `json:"session_timeout_ns"`
	RebalanceTimeout time.Duration `json:"rebalance_timeout_ns"`
	Protocols        []protocol    `json:"protocols"` // best first, and none unless it is classic
	// A member of a classicGroup has the first of these, and one of a consumerGroup the second.
	Assignment []byte    `json:"assignment"`
	Consumer   *consumer `json:"consumer,omitempty"`

	subscribed []string // sorted
	sessionEnd time.Time
	// dueBy, unless zero, is when it is removed for not having done its part in a rebalance.
	dueBy time.Time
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
		ID: request.MemberID, InstanceID: textOf(request.InstanceID),
		SessionTimeout: millis(request.SessionTimeoutMillis), RebalanceTimeout: millis(request.RebalanceTimeoutMillis),
	}
	m.setPeer(peer)
	if request.Version == 0 || m.RebalanceTimeout <= 0 {
		m.RebalanceTimeout = m.SessionTimeout
	}
	for _, p := range request.Protocols {
		m.Protocols = append(m.Protocols, protocol{p.Name, bytes.Clone(p.Metadata)})
	}
	m.subscribed = subscribedTopics(request.ProtocolType, m.Protocols)
	return m
}

func (m *member) peer() Peer { return Peer{m.UID, m.Principal, m.ClientID, m.Host} }

func (m *member) setPeer(p Peer) {
	m.UID, m.Principal, m.ClientID, m.Host = p.UID, p.Principal, p.ClientID, p.Host
}

// isClassic is about the requests that it sends, whatever its group's protocol.
func (m *member) isClassic() bool { return len(m.Protocols) > 0 }

func (m *member) size() int {
	size := len(m.ID) + len(m.InstanceID) + len(m.Principal) + len(m.ClientID) + len(m.Assignment)
	if c := m.Consumer; c != nil {
		size += len(c.Rack) + len(c.Pattern) + (len(c.Names)+len(c.Matched))*int(unsafe.Sizeof(""))
	}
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
