package listener

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/groups/coordinator"
)

// groupHandlers answers the requests about consumer groups.
func groupHandlers() []handler {
	return []handler{
		handle(0, 4, (*conn).findCoordinator),
		handle(0, 9, (*conn).joinGroup),
		handle(0, 5, (*conn).syncGroup),
		handle(0, 4, (*conn).heartbeat),
		handle(0, 5, (*conn).leaveGroup),
		handle(2, 9, (*conn).offsetCommit),
		handle(1, 9, (*conn).offsetFetch),
		handle(0, 0, (*conn).offsetDelete),
		handle(0, 5, (*conn).describeGroups),
		handle(0, 5, (*conn).listGroups),
		handle(0, 2, (*conn).deleteGroups),
	}
}

// groupCoordinator names the type of the Server's field.
type groupCoordinator = coordinator.Coordinator

// startCoordinator also makes the mount's files heed the groups' members.
func (s *Server) startCoordinator() *groupCoordinator {
	millis := func(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }
	started := coordinator.New(coordinator.Options{
		Store:        s.store,
		Report:       func(name string, err error) { s.report(groupPath(name), err) },
		InitialDelay: millis(s.settings.GroupInitialRebalanceDelayMs),
		MinSession:   millis(s.settings.GroupMinSessionTimeoutMs), MaxSession: millis(s.settings.GroupMaxSessionTimeoutMs),
	})
	s.store.SetMemberLister(started)
	return started
}

func groupPath(name string) string { return ".topicfs/groups/" + name }

func (c *conn) asPeer() coordinator.Peer {
	return coordinator.Peer{UID: c.user.uid, ClientID: c.clientID, Host: c.remote.Addr().String()}
}

func codeOrNone(refusal *kerr.Error) int16 {
	if refusal == nil {
		return 0
	}
	return refusal.Code
}

func (c *conn) findCoordinator(_ context.Context, request *kmsg.FindCoordinatorRequest) kmsg.Response {
	const groupKey, transactionKey = 0, 1
	found := kmsg.FindCoordinatorResponseCoordinator{NodeID: -1, Port: -1}
	switch request.CoordinatorType {
	case groupKey:
		found.NodeID = nodeID
		found.Host, found.Port = c.advertised()
	case transactionKey:
		found.ErrorCode, found.ErrorMessage = c.refuse("", errNoTransactions())
	default:
		found.ErrorCode, found.ErrorMessage = c.refuse("", fault.Invalid.Errorf("topicfs coordinates only consumer groups"))
	}
	response := &kmsg.FindCoordinatorResponse{
		ErrorCode: found.ErrorCode, ErrorMessage: found.ErrorMessage, NodeID: found.NodeID, Host: found.Host, Port: found.Port,
	}
	for _, found.Key = range distinct(request.CoordinatorKeys) {
		response.Coordinators = append(response.Coordinators, found)
	}
	return response
}

func (c *conn) joinGroup(ctx context.Context, request *kmsg.JoinGroupRequest) kmsg.Response {
	if !c.charge.add(ctx, coordinator.SubscriptionEntries(request), 0) {
		return nil
	}
	joined := c.server.groups.Join(c.asPeer(), request, func(topics []string) bool { return c.mayChangeGroup(ctx, request.Group, topics) })
	gaveUp := coordinator.RefusedJoin(request.MemberID, kerr.NotCoordinator)
	return awaitRebalance(ctx, c, joined, gaveUp)
}

func (c *conn) syncGroup(ctx context.Context, request *kmsg.SyncGroupRequest) kmsg.Response {
	if request.Group == "" {
		return &kmsg.SyncGroupResponse{ErrorCode: kerr.InvalidGroupID.Code}
	}
	return awaitRebalance(ctx, c, c.server.groups.Sync(c.asPeer(), request), &kmsg.SyncGroupResponse{ErrorCode: kerr.NotCoordinator.Code})
}

// awaitRebalance holds no memory for the request, of which the coordinator has copied what it needs.
// The members that a rebalance waits for would otherwise queue behind those that wait for them.
func awaitRebalance[R kmsg.Response](ctx context.Context, c *conn, answer <-chan R, gaveUp R) kmsg.Response {
	c.charge.release()
	select {
	case response := <-answer:
		return response
	case <-ctx.Done():
		return gaveUp
	}
}

func (c *conn) heartbeat(_ context.Context, request *kmsg.HeartbeatRequest) kmsg.Response {
	if request.Group == "" {
		return &kmsg.HeartbeatResponse{ErrorCode: kerr.InvalidGroupID.Code}
	}
	return &kmsg.HeartbeatResponse{ErrorCode: codeOrNone(c.server.groups.Heartbeat(c.asPeer(), request))}
}

func (c *conn) leaveGroup(ctx context.Context, request *kmsg.LeaveGroupRequest) kmsg.Response {
	const firstWithList = 3
	if request.Group == "" {
		return &kmsg.LeaveGroupResponse{ErrorCode: kerr.InvalidGroupID.Code}
	}
	leaving := request.Members
	if request.Version < firstWithList {
		leaving = []kmsg.LeaveGroupRequestMember{{MemberID: request.MemberID}}
	}
	anyUser := c.authorizeGroup(ctx, c.server.groups.Describe(request.Group), c.committedTopics(ctx, request.Group), mayWrite) == nil
	response := kmsg.NewPtrLeaveGroupResponse()
	for i, refusal := range c.server.groups.Leave(c.asPeer(), anyUser, request.Group, leaving) {
		response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{
			MemberID: leaving[i].MemberID, InstanceID: leaving[i].InstanceID, ErrorCode: codeOrNone(refusal),
		})
	}
	if request.Version < firstWithList {
		response.ErrorCode = response.Members[0].ErrorCode
	}
	return response
}
