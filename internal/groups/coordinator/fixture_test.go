package coordinator

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	session   = 10 * time.Second
	rebalance = 60 * time.Second
)

// fixture is a coordinator with its store, in a bubble of testing/synctest. A request returns
// the channel of its answer, and timers fire only within advance.
type fixture struct {
	*Coordinator
	t       require.TestingT
	records map[string][]byte
	saveErr error
	reports []error

	topics     map[string]Topic
	topicsMade byte
}

// inBubble runs a test with a new fixture.
func inBubble(t *testing.T, initialDelay time.Duration, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, initialDelay)
		defer func() { f.Close() }()
		test(t, f)
	})
}

func newFixture(t require.TestingT, initialDelay time.Duration) *fixture {
	f := &fixture{t: t, records: map[string][]byte{}, topics: map[string]Topic{}}
	f.setTopic("t", 4)
	f.Coordinator = New(Options{
		Store: f, Report: func(_ string, err error) { f.reports = append(f.reports, err) },
		InitialDelay: initialDelay, MinSession: time.Second, MaxSession: time.Hour, ConsumerSession: session, ConsumerHeartbeat: time.Second,
		FindTopic: func(name string) (Topic, bool) { return f.topics[name], f.topics[name] != Topic{} },
	})
	return f
}

func (f *fixture) restart() {
	f.Close()
	f.Coordinator = New(f.opts)
}

func (f *fixture) advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (f *fixture) SaveMembers(name string, record []byte) error {
	if len(record) == 0 {
		delete(f.records, name)
		return nil
	}
	if f.saveErr == nil {
		f.records[name] = record
	}
	return f.saveErr
}

func (f *fixture) SavedMembers() ([][]byte, error) {
	return slices.Collect(maps.Values(f.records)), nil
}

func (f *fixture) state() string { return f.Members("g").State }

// client is one consumer's side of the protocol.
type client struct {
	f       *fixture
	request kmsg.JoinGroupRequest
	joining <-chan *kmsg.JoinGroupResponse
	syncing <-chan *kmsg.SyncGroupResponse
	joined  *kmsg.JoinGroupResponse
}

// client speaks version 3, which needs no first round for an id, unless it is static.
func (f *fixture) client(instanceID string, protocols ...string) *client {
	c := &client{f: f, joined: &kmsg.JoinGroupResponse{}, request: kmsg.JoinGroupRequest{
		Version: 3, Group: "g", InstanceID: nilIfEmpty(instanceID), ProtocolType: consumerType,
		SessionTimeoutMillis: int32(session.Milliseconds()), RebalanceTimeoutMillis: int32(rebalance.Milliseconds()),
	}}
	if instanceID != "" {
		c.request.Version = 9
	}
	if protocols == nil {
		protocols = []string{"range"}
	}
	for _, name := range protocols {
		c.request.Protocols = append(c.request.Protocols, kmsg.JoinGroupRequestProtocol{Name: name})
	}
	return c.subscribe("t")
}

func (c *client) subscribe(topics ...string) *client {
	for i := range c.request.Protocols {
		c.request.Protocols[i].Metadata = (&kmsg.ConsumerMemberMetadata{Topics: topics}).AppendTo(nil)
	}
	return c
}

func (c *client) join() *client {
	c.joining = c.f.Join(Peer{}, &c.request, func([]string) bool { return true })
	return c
}

func (c *client) hasAnswer() bool { return len(c.joining) > 0 }

// takeJoin takes an answer that must be there.
func (c *client) takeJoin() error {
	require.True(c.f.t, c.hasAnswer(), "the join is still waiting")
	c.joined, c.joining = <-c.joining, nil
	c.request.MemberID = c.joined.MemberID
	return kerr.ErrorForCode(c.joined.ErrorCode)
}

// sync has a leader give each member its own id as its assignment.
func (c *client) sync() *client {
	request := &kmsg.SyncGroupRequest{Group: "g", Generation: c.joined.Generation, MemberID: c.request.MemberID, InstanceID: c.request.InstanceID}
	for _, m := range c.joined.Members {
		request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: []byte(m.MemberID)})
	}
	c.syncing = c.f.Sync(Peer{}, request)
	return c
}

func (c *client) takeSync() (string, error) {
	require.Len(c.f.t, c.syncing, 1, "the sync is still waiting")
	response := <-c.syncing
	c.syncing = nil
	return string(response.MemberAssignment), kerr.ErrorForCode(response.ErrorCode)
}

func (c *client) heartbeat() *kerr.Error {
	return c.f.Heartbeat(Peer{}, &kmsg.HeartbeatRequest{Group: "g", Generation: c.joined.Generation, MemberID: c.request.MemberID, InstanceID: c.request.InstanceID})
}

func (c *client) commit() (refusal *kerr.Error) {
	request := &kmsg.OffsetCommitRequest{Group: "g", Generation: c.joined.Generation, MemberID: c.request.MemberID, InstanceID: c.request.InstanceID}
	c.f.Commit(Peer{}, request, func(why *kerr.Error) { refusal = why })
	return refusal
}

func (c *client) leave() *kerr.Error {
	return c.f.Leave(Peer{}, false, "g", []kmsg.LeaveGroupRequestMember{{MemberID: c.request.MemberID}})[0]
}

// form brings new clients into a stable group, whose leader is the first.
func (f *fixture) form(clients ...*client) {
	require.NoError(f.t, clients[0].join().takeJoin())
	for _, c := range clients[1:] {
		c.join()
	}
	clients[0].join()
	f.finish(clients...)
}

// finish takes clients that have all joined to a stable group.
func (f *fixture) finish(clients ...*client) {
	for _, c := range clients {
		require.NoError(f.t, c.takeJoin())
		c.sync()
	}
	for _, c := range clients {
		assignment, err := c.takeSync()
		require.NoError(f.t, err)
		require.Equal(f.t, c.request.MemberID, assignment)
	}
	require.Equal(f.t, "Stable", f.state())
}

// keepAlive lets time pass while some clients send heartbeats.
func (f *fixture) keepAlive(d time.Duration, clients ...*client) {
	for range d / time.Second {
		f.advance(time.Second)
		for _, c := range clients {
			_ = c.heartbeat()
		}
	}
}
