package listener

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/groups/coordinator"
)

func (c *conn) asPeer() coordinator.Peer {
	return coordinator.Peer{UID: c.principal.uid, Principal: c.principal.name, ClientID: c.clientID, Host: c.remote.Addr().String()}
}

func codeOrNone(refusal *kerr.Error) int16 {
	if refusal == nil {
		return 0
	}
	return refusal.Code
}

func (c *conn) findCoordinator(ctx context.Context, request *kmsg.FindCoordinatorRequest) kmsg.Response {
	const firstWithList = 4
	if request.Version < firstWithList {
		found := c.coordinatorOf(ctx, request.CoordinatorType, request.CoordinatorKey)
		return &kmsg.FindCoordinatorResponse{
			ErrorCode: found.ErrorCode, ErrorMessage: found.ErrorMessage, NodeID: found.NodeID, Host: found.Host, Port: found.Port,
		}
	}
	response := kmsg.NewPtrFindCoordinatorResponse()
	for _, key := range distinct(request.CoordinatorKeys) {
		response.Coordinators = append(response.Coordinators, c.coordinatorOf(ctx, request.CoordinatorType, key))
	}
	return response
}

func (c *conn) coordinatorOf(ctx context.Context, keyType int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	const groupKey, transactionKey = 0, 1
	var err error
	switch keyType {
	case groupKey:
		err = c.authorize(ctx, toFindGroup, named(key))
	case transactionKey:
		err = c.authorize(ctx, toFindTxnID, named(key))
	default:
		err = fault.Invalid.Errorf("topicfs coordinates only consumer groups and transactions")
	}
	found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
	if found.ErrorCode, found.ErrorMessage = c.refuse("", err); err == nil {
		found.NodeID = nodeID
		found.Host, found.Port = c.advertised()
	}
	return found
}

// groupRefusal returns the code for a client that may not do something with a group, or else 0.
func (c *conn) groupRefusal(ctx context.Context, act action, name string) int16 {
	code, _ := c.refuse("", c.authorize(ctx, act, named(name)))
	return code
}

func (c *conn) joinGroup(ctx context.Context, request *kmsg.JoinGroupRequest) kmsg.Response {
	if !c.charge.add(ctx, coordinator.SubscriptionEntries(request), 0) {
		return nil
	}
	joined := c.server.coordinator.Join(c.asPeer(), request, func(topics []string) bool {
		code, _ := c.refuse("", c.authorizeJoin(ctx, request.Group, topics))
		return code == 0
	})
	return awaitRebalance(ctx, c, joined, coordinator.RefusedJoin(request.MemberID, kerr.NotCoordinator))
}

func (c *conn) syncGroup(ctx context.Context, request *kmsg.SyncGroupRequest) kmsg.Response {
	if code := c.groupRefusal(ctx, toUseGroup, request.Group); code != 0 {
		return &kmsg.SyncGroupResponse{ErrorCode: code}
	}
	synced := c.server.coordinator.Sync(c.asPeer(), request)
	return awaitRebalance(ctx, c, synced, &kmsg.SyncGroupResponse{ErrorCode: kerr.NotCoordinator.Code})
}

// awaitRebalance gives back the request's memory before it waits, since the coordinator has copied what it needs.
// Otherwise the members that have joined could hold all the memory that the missing ones need to join.
func awaitRebalance[R kmsg.Response](ctx context.Context, c *conn, answer <-chan R, gaveUp R) kmsg.Response {
	c.charge.release()
	select {
	case response := <-answer:
		return response
	case <-ctx.Done():
		return gaveUp
	}
}

func (c *conn) heartbeat(ctx context.Context, request *kmsg.HeartbeatRequest) kmsg.Response {
	if code := c.groupRefusal(ctx, toUseGroup, request.Group); code != 0 {
		return &kmsg.HeartbeatResponse{ErrorCode: code}
	}
	return &kmsg.HeartbeatResponse{ErrorCode: codeOrNone(c.server.coordinator.Heartbeat(c.asPeer(), request))}
}

func (c *conn) leaveGroup(ctx context.Context, request *kmsg.LeaveGroupRequest) kmsg.Response {
	const firstWithList = 3
	if code := c.groupRefusal(ctx, toUseGroup, request.Group); code != 0 {
		return &kmsg.LeaveGroupResponse{ErrorCode: code}
	}
	if request.Group == "" {
		return &kmsg.LeaveGroupResponse{ErrorCode: kerr.InvalidGroupID.Code}
	}
	leaving := request.Members
	if request.Version < firstWithList {
		leaving = []kmsg.LeaveGroupRequestMember{{MemberID: request.MemberID}}
	}
	mayRemoveOthers := c.authorize(ctx, toJoin, named(request.Group)) == nil
	response := kmsg.NewPtrLeaveGroupResponse()
	for i, refusal := range c.server.coordinator.Leave(c.asPeer(), mayRemoveOthers, request.Group, leaving) {
		response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{
			MemberID: leaving[i].MemberID, InstanceID: leaving[i].InstanceID, ErrorCode: codeOrNone(refusal),
		})
	}
	if request.Version < firstWithList {
		response.ErrorCode = response.Members[0].ErrorCode
	}
	return response
}
