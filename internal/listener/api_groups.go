package listener

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/groups/coordinator"
)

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
	case groupKey, transactionKey:
		found.NodeID = nodeID
		found.Host, found.Port = c.advertised()

	default:
		found.ErrorCode, found.ErrorMessage = c.refuse("", fault.Invalid.Errorf("topicfs coordinates only consumer groups and transactions"))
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
	joined := c.server.coordinator.Join(c.asPeer(), request, func(topics []string) bool {
		g := c.group(ctx, request.Group)
		g.joining = topics
		code, _ := c.refuse("", c.authorizeGroup(ctx, kmsg.ACLOperationRead, g))
		return code == 0
	})
	return awaitRebalance(ctx, c, joined, coordinator.RefusedJoin(request.MemberID, kerr.NotCoordinator))
}

func (c *conn) syncGroup(ctx context.Context, request *kmsg.SyncGroupRequest) kmsg.Response {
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

func (c *conn) heartbeat(_ context.Context, request *kmsg.HeartbeatRequest) kmsg.Response {
	return &kmsg.HeartbeatResponse{ErrorCode: codeOrNone(c.server.coordinator.Heartbeat(c.asPeer(), request))}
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
	anyUser := c.authorizeGroup(ctx, kmsg.ACLOperationRead, c.group(ctx, request.Group)) == nil
	response := kmsg.NewPtrLeaveGroupResponse()
	for i, refusal := range c.server.coordinator.Leave(c.asPeer(), anyUser, request.Group, leaving) {
		response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{
			MemberID: leaving[i].MemberID, InstanceID: leaving[i].InstanceID, ErrorCode: codeOrNone(refusal),
		})
	}
	if request.Version < firstWithList {
		response.ErrorCode = response.Members[0].ErrorCode
	}
	return response
}
