package listener

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/auth"
	"topicfs/internal/base/fault"
)

const aclsPath = ".topicfs/acls"

// maxFilterWork bounds the ACLs that one request's filters are compared with, which takes about a second.
const maxFilterWork = 100_000_000

func aclBytes(a auth.ACL) int { return 2 * (len(a.Name) + len(a.Principal) + len(a.Host)) }

func (c *conn) describeACLs(ctx context.Context, request *kmsg.DescribeACLsRequest) kmsg.Response {
	filter := auth.Filter{
		Type: request.ResourceType, Name: request.ResourceName, PatternType: request.ResourcePatternType,
		Principal: request.Principal, Host: request.Host, Operation: request.Operation, Permission: request.PermissionType,
	}
	response := kmsg.NewPtrDescribeACLsResponse()
	acls, err := c.aclsFor(ctx, toDescribeUsersOrACLs)
	if err == nil {
		err = filter.Check()
	}
	if response.ErrorCode, response.ErrorMessage = c.refuse(aclsPath, err); err != nil {
		return response
	}
	var last auth.Pattern
	for a := range acls.All() {
		if !filter.Matches(a) {
			continue
		}
		if !c.charge.add(ctx, 1, aclBytes(a)) {
			return nil
		}
		if a.Pattern != last {
			last = a.Pattern
			response.Resources = append(response.Resources,
				kmsg.DescribeACLsResponseResource{ResourceType: a.Type, ResourceName: a.Name, ResourcePatternType: a.PatternType})
		}
		listed := &response.Resources[len(response.Resources)-1]
		listed.ACLs = append(listed.ACLs,
			kmsg.DescribeACLsResponseResourceACL{Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission})
	}
	return response
}

func (c *conn) aclsFor(ctx context.Context, act action) (*auth.ACLs, error) {
	if err := c.authorize(ctx, act, theCluster); err != nil {
		return nil, err
	}
	return c.server.auth.ACLs()
}

func (c *conn) createACLs(ctx context.Context, request *kmsg.CreateACLsRequest) kmsg.Response {
	refusal := c.authorize(ctx, toAlterCluster, theCluster)
	errs, valid := make([]error, len(request.Creations)), []auth.ACL(nil)
	for i, asked := range request.Creations {
		a := auth.ACL{
			Pattern:   auth.Pattern{Type: asked.ResourceType, Name: asked.ResourceName, PatternType: asked.ResourcePatternType},
			Principal: asked.Principal, Host: asked.Host, Operation: asked.Operation, Permission: asked.PermissionType,
		}
		if refusal == nil {
			if errs[i] = a.Check(); errs[i] == nil {
				valid = append(valid, a)
			}
		}
	}
	if refusal == nil {
		refusal = c.server.auth.ChangeACLs(c.principal.String(), func(set auth.ACLSet) {
			for _, a := range valid {
				set.Add(a)
			}
		})
	}
	response := &kmsg.CreateACLsResponse{Results: make([]kmsg.CreateACLsResponseResult, len(errs))}
	for i, err := range errs {
		response.Results[i].ErrorCode, response.Results[i].ErrorMessage = c.refuseChange(aclsPath, err, refusal)
	}
	return response
}

// deleteACLs finds and charges its answer first, so that no ACL is deleted and then left out of it.
func (c *conn) deleteACLs(ctx context.Context, request *kmsg.DeleteACLsRequest) kmsg.Response {
	acls, refusal := c.aclsFor(ctx, toAlterCluster)
	if refusal == nil && len(request.Filters) > maxFilterWork/max(acls.Len(), 1) {
		refusal = fault.Invalid.Errorf("%d filters are too many for %d ACLs", len(request.Filters), acls.Len()).Remedy("send fewer at a time")
	}
	errs, matches := make([]error, len(request.Filters)), make([][]auth.ACL, len(request.Filters))
	for i := 0; i < len(errs) && refusal == nil; i++ {
		asked := request.Filters[i]
		filter := auth.Filter{
			Type: asked.ResourceType, Name: asked.ResourceName, PatternType: asked.ResourcePatternType,
			Principal: asked.Principal, Host: asked.Host, Operation: asked.Operation, Permission: asked.PermissionType,
		}
		if errs[i] = filter.Check(); errs[i] != nil {
			continue
		}
		for a := range acls.All() {
			if !filter.Matches(a) {
				continue
			}
			if matches[i] = append(matches[i], a); !c.charge.add(ctx, 1, aclBytes(a)) {
				return nil
			}
		}
	}
	if refusal == nil {
		refusal = c.server.auth.ChangeACLs(c.principal.String(), func(set auth.ACLSet) {
			for _, a := range slices.Concat(matches...) {
				set.Remove(a)
			}
		})
	}
	response := &kmsg.DeleteACLsResponse{Results: make([]kmsg.DeleteACLsResponseResult, len(errs))}
	for i, err := range errs {
		result := &response.Results[i]
		if result.ErrorCode, result.ErrorMessage = c.refuseChange(aclsPath, err, refusal); result.ErrorCode != 0 {
			continue
		}
		for _, a := range matches[i] {
			result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: a.Type, ResourceName: a.Name, ResourcePatternType: a.PatternType,
				Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission,
			})
		}
	}
	return response
}
