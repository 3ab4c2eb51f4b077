package listener

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/auth"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// An action is something that a request asks for, with what each kind of principal needs for it.
type action struct {
	verb string
	acl  aclNeed
	unix unixNeed
}

// aclNeed is an operation on the resource, as Kafka demands it. One on the cluster, or on any topic at all, may do instead.
type aclNeed struct {
	resourceType                     kmsg.ACLResourceType
	operation, orCluster, orAnyTopic kmsg.ACLOperation
}

func need(t kmsg.ACLResourceType, o kmsg.ACLOperation) aclNeed {
	return aclNeed{resourceType: t, operation: o}
}

func onTopic(o kmsg.ACLOperation) aclNeed   { return need(kmsg.ACLResourceTypeTopic, o) }
func onGroup(o kmsg.ACLOperation) aclNeed   { return need(kmsg.ACLResourceTypeGroup, o) }
func onTxnID(o kmsg.ACLOperation) aclNeed   { return need(kmsg.ACLResourceTypeTransactionalId, o) }
func onCluster(o kmsg.ACLOperation) aclNeed { return need(kmsg.ACLResourceTypeCluster, o) }

func (n aclNeed) orOnCluster(o kmsg.ACLOperation) aclNeed {
	n.orCluster = o
	return n
}

func (n aclNeed) orOnAnyTopic(o kmsg.ACLOperation) aclNeed {
	n.orAnyTopic = o
	return n
}

const (
	opRead            = kmsg.ACLOperationRead
	opWrite           = kmsg.ACLOperationWrite
	opCreate          = kmsg.ACLOperationCreate
	opDelete          = kmsg.ACLOperationDelete
	opAlter           = kmsg.ACLOperationAlter
	opDescribe        = kmsg.ACLOperationDescribe
	opClusterAction   = kmsg.ACLOperationClusterAction
	opDescribeConfigs = kmsg.ACLOperationDescribeConfigs
	opAlterConfigs    = kmsg.ACLOperationAlterConfigs
	opIdempotentWrite = kmsg.ACLOperationIdempotentWrite
)

var (
	toDescribe       = action{"describe", onTopic(opDescribe), inTopic("", 0)}
	toSeeSize        = action{"describe", onTopic(opDescribe).orOnCluster(opDescribe), inTopic("", 0)}
	toRead           = action{"read", onTopic(opRead), inTopic("", mayRead)}
	toListOffsets    = action{"read", onTopic(opDescribe), inTopic("", mayRead)}
	toFindEpoch      = action{"read", onTopic(opDescribe).orOnCluster(opClusterAction), inTopic("", mayRead)}
	toAppend         = action{"append to", onTopic(opWrite), inTopic("append", mayWrite)}
	toDescribeConfig = action{"read the config of", onTopic(opDescribeConfigs), inTopic("config", mayRead)}
	toAlterConfig    = action{"change the config of", onTopic(opAlterConfigs), inTopic("config", mayWrite)}
	toGrow           = action{"add partitions to", onTopic(opAlter), inTopic("config", mayWrite)}
	toDeleteRecords  = action{"delete records of", onTopic(opDelete), inTopic("ctl", mayWrite)}
	toAbort          = action{"abort transactions in", onCluster(opAlter).orOnCluster(opClusterAction), inTopic("ctl", mayWrite)}
	toDropOffsets    = action{"delete groups of", onTopic(opRead), inTopic("", mayWrite)}
	toCreate         = action{"make", onTopic(opCreate).orOnCluster(opCreate), unixNeed{rule: asMkdir}}
	toDelete         = action{"delete", onTopic(opDelete).orOnCluster(opDelete), unixNeed{rule: asRmdir}}
	// toReadNewConfig is for the answer to a request that makes the topic.
	toReadNewConfig = action{"read the config of", onTopic(opDescribeConfigs), unixNeed{}}

	toJoin          = action{"use", onGroup(opRead), unixNeed{rule: inGroupsTopics, mode: mayWrite}}
	toDescribeGroup = action{"describe", onGroup(opDescribe), unixNeed{rule: inGroupsTopics, mode: mayRead}}
	toListGroup     = action{"describe", onGroup(opDescribe).orOnCluster(opDescribe), toDescribeGroup.unix}
	toDeleteGroup   = action{"delete", onGroup(opDelete), unixNeed{rule: asRmdirOfGroup, mode: mayWrite}}
	// With these three, a Unix user is judged by each topic that the request names, or is a member already.
	toUseGroup      = action{"use", onGroup(opRead), unixNeed{}}
	toFindGroup     = action{"describe", onGroup(opDescribe), unixNeed{}}
	toDeleteOffsets = action{"delete offsets of", onGroup(opDelete), unixNeed{}}

	toTransact      = action{"use", onTxnID(opWrite), unixNeed{rule: firstUser}}
	toDescribeTxnID = action{"describe", onTxnID(opDescribe), unixNeed{rule: firstUser}}
	toFindTxnID     = action{"describe", onTxnID(opDescribe), unixNeed{}}

	toDescribeCluster     = action{"describe the cluster", onCluster(opDescribe), unixNeed{}}
	toDescribeBroker      = action{"read the broker's settings", onCluster(opDescribeConfigs), unixNeed{}}
	toWriteIdempotently   = action{"write idempotently", onCluster(opIdempotentWrite).orOnAnyTopic(opWrite), unixNeed{}}
	toDescribeUsersOrACLs = action{"list users or ACLs", onCluster(opDescribe), unixNeed{rule: ownerOnly}}
	toAlterCluster        = action{"change the cluster, its users or its ACLs", onCluster(opAlter), unixNeed{rule: ownerOnly}}
	toAlterBroker         = action{"change the broker's settings", onCluster(opAlterConfigs), unixNeed{rule: ownerOnly}}
)

// These three are about a topic.

func toCommit(group string) action {
	return action{"commit for the group " + group + " in", onTopic(opRead), inTopic(source.GroupPrefix+group, mayWrite)}
}

func toSubscribe(group string) action {
	act := toCommit(group)
	act.acl = onTopic(opDescribe)
	return act
}

func toReadOffsets(group string) action {
	return action{"read the offsets of the group " + group + " in", onTopic(opDescribe), inTopic(source.GroupPrefix+group, mayRead)}
}

// resource is what an action is about. ACLs go by its name alone, and the cluster has none.
type resource struct {
	name  string
	topic *engine.Topic // nil unless it is a topic that exists
	group *group        // nil unless the caller has looked it up already
}

func named(name string) resource { return resource{name: name} }

var theCluster = resource{}

// authorize decides what a client may do, for every request. Its error is a fault.Denied with Kafka's code.
func (c *conn) authorize(ctx context.Context, act action, on resource) error {
	if c.principal.isUnixUser() {
		return c.checkUnixUser(ctx, act, on)
	}
	return c.checkACLs(act.acl, on.name)
}

var deniedCodes = map[kmsg.ACLResourceType]*kerr.Error{
	kmsg.ACLResourceTypeTopic: kerr.TopicAuthorizationFailed, kmsg.ACLResourceTypeGroup: kerr.GroupAuthorizationFailed,
	kmsg.ACLResourceTypeCluster: kerr.ClusterAuthorizationFailed, kmsg.ACLResourceTypeTransactionalId: kerr.TransactionalIDAuthorizationFailed,
}

func (c *conn) checkACLs(needed aclNeed, name string) error {
	acls, err := c.server.auth.ACLs()
	if err != nil {
		c.server.report(aclsPath, err)
		return withCode(deniedCodes[needed.resourceType], fault.Denied.Errorf("the ACLs cannot be read"))
	}
	asking := func(resourceType kmsg.ACLResourceType, operation kmsg.ACLOperation) auth.Request {
		return auth.Request{Principal: c.principal.name, Host: c.remote.Addr(), Type: resourceType, Operation: operation}
	}
	if needed.resourceType == kmsg.ACLResourceTypeCluster {
		name = auth.ClusterName
	}
	request := asking(needed.resourceType, needed.operation)
	switch {
	case acls.Allows(request, name):
	case needed.orCluster != 0 && acls.Allows(asking(kmsg.ACLResourceTypeCluster, needed.orCluster), auth.ClusterName):
	case needed.orAnyTopic != 0 && acls.AllowsSome(asking(kmsg.ACLResourceTypeTopic, needed.orAnyTopic)):
	default:
		return withCode(deniedCodes[needed.resourceType], fault.Denied.Errorf("the ACLs do not allow %.1000s", request.Describe(name)).
			Remedy("the owner can change them in .topicfs/acls"))
	}
	return nil
}

// These are the operations that Kafka reports for each kind of resource.
var (
	topicActions = []action{toDescribe, toRead, toAppend, toDescribeConfig, toAlterConfig, toCreate, toGrow, toDelete}
	groupActions = []action{
		toJoin, toDescribeGroup, toDeleteGroup,
		{acl: onGroup(opDescribeConfigs), unix: toDescribeGroup.unix}, {acl: onGroup(opAlterConfigs), unix: toJoin.unix},
	}
	clusterActions = []action{
		toDescribeCluster, toDescribeBroker, toAlterCluster, toAlterBroker, toWriteIdempotently,
		{acl: onCluster(opCreate), unix: toCreate.unix}, {acl: onCluster(opClusterAction), unix: toAlterCluster.unix},
	}
)

// operations gives what the client may do, as a set of bits by Kafka's codes.
func (c *conn) operations(ctx context.Context, actions []action, on resource) (bits int32) {
	for _, act := range actions {
		act.acl = need(act.acl.resourceType, act.acl.operation) // Kafka too reports only the resource's own ACLs
		if c.authorize(ctx, act, on) == nil {
			bits |= 1 << act.acl.operation
		}
	}
	return bits
}

func (c *conn) clusterOperations(ctx context.Context) int32 {
	if c.authorize(ctx, toDescribeCluster, theCluster) != nil {
		return 0
	}
	return c.operations(ctx, clusterActions, theCluster)
}
