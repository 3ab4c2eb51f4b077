package auth

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
)

// Kafka's spellings.
const (
	// Wildcard stands for every name or host.
	Wildcard = "*"
	// ClusterName is the name of the one resource of the type cluster.
	ClusterName = "kafka-cluster"
	// UserPrefix and a user's name make a principal.
	UserPrefix = "User:"
	everyone   = UserPrefix + Wildcard
)

// Pattern is the resources that an ACL is about.
type Pattern struct {
	Type        kmsg.ACLResourceType
	Name        string
	PatternType kmsg.ACLResourcePatternType
}

func (p Pattern) isPrefix() bool { return p.PatternType == kmsg.ACLResourcePatternTypePrefixed }

func (p Pattern) matches(name string) bool {
	if p.isPrefix() {
		return strings.HasPrefix(name, p.Name)
	}
	return p.Name == name || p.Name == Wildcard
}

// ACL allows or denies one operation to a principal who comes from a host.
type ACL struct {
	Pattern
	Principal, Host string
	Operation       kmsg.ACLOperation
	Permission      kmsg.ACLPermissionType
}

// Check refuses what Kafka does. It also refuses a host's name, which would never match, so that a denial would do nothing.
func (a ACL) Check() error {
	_, isNetwork := parseNetwork(a.Host)
	switch {
	case a.Type < kmsg.ACLResourceTypeTopic || a.Type > kmsg.ACLResourceTypeUser:
		return fault.Invalid.Errorf("an ACL cannot have the resource type %s", a.Type)
	case !a.isPrefix() && a.PatternType != kmsg.ACLResourcePatternTypeLiteral:
		return fault.Invalid.Errorf("an ACL cannot have the pattern type %s", a.PatternType)
	case a.Operation < kmsg.ACLOperationAll || a.Operation > twoPhaseCommit:
		return fault.Invalid.Errorf("an ACL cannot have the operation %s", a.Operation)
	case a.Permission != kmsg.ACLPermissionTypeAllow && a.Permission != kmsg.ACLPermissionTypeDeny:
		return fault.Invalid.Errorf("an ACL must either allow or deny")
	case a.Name == "":
		return fault.Invalid.Errorf("an ACL needs a resource's name").Remedy("write %s for all", Wildcard)
	case a.Type == kmsg.ACLResourceTypeCluster && a.Name != ClusterName:
		return fault.Invalid.Errorf("the cluster's name in an ACL is %s", ClusterName)
	case !strings.Contains(a.Principal, ":") || a.Principal == UserPrefix:
		return fault.Invalid.Errorf("%.100q is no principal", a.Principal).Remedy("write %sNAME", UserPrefix)
	case a.Host != Wildcard && !isNetwork:
		return fault.Invalid.Errorf("%.100q is no address", a.Host).Remedy("write one such as 10.0.0.1, 10.0.0.0/8 or %s", Wildcard)
	}
	return nil
}

func parseNetwork(host string) (network netip.Prefix, ok bool) {
	if address, err := netip.ParseAddr(host); err == nil {
		address = address.Unmap()
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	network, err := netip.ParsePrefix(host)
	return network, err == nil
}

// covers reports whether the ACL is about an operation. As in Kafka, the right to use or change a thing includes
// the right to describe it, while a denial includes nothing more.
func (a ACL) covers(operation kmsg.ACLOperation) bool {
	switch {
	case a.Operation == operation || a.Operation == kmsg.ACLOperationAll:
		return true
	case a.Permission == kmsg.ACLPermissionTypeDeny:
		return false
	case operation == kmsg.ACLOperationDescribe:
		return slices.Contains([]kmsg.ACLOperation{kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter}, a.Operation)
	}
	return operation == kmsg.ACLOperationDescribeConfigs && a.Operation == kmsg.ACLOperationAlterConfigs
}

// Filter chooses ACLs to describe or delete. A field that is nil, or Kafka's ANY, takes all.
type Filter struct {
	Type                  kmsg.ACLResourceType
	PatternType           kmsg.ACLResourcePatternType
	Name, Principal, Host *string
	Operation             kmsg.ACLOperation
	Permission            kmsg.ACLPermissionType
}

// Check refuses a filter with a value that Kafka does not have.
func (f Filter) Check() error {
	if f.Type < kmsg.ACLResourceTypeAny || f.Type > kmsg.ACLResourceTypeUser ||
		f.PatternType < kmsg.ACLResourcePatternTypeAny || f.PatternType > kmsg.ACLResourcePatternTypePrefixed ||
		f.Operation < kmsg.ACLOperationAny || f.Operation > twoPhaseCommit ||
		f.Permission < kmsg.ACLPermissionTypeAny || f.Permission > kmsg.ACLPermissionTypeAllow {
		return fault.Invalid.Errorf("the filter has an unknown resource type, pattern type, operation or permission")
	}
	return nil
}

// Matches takes the pattern type MATCH for all ACLs that apply to the name.
func (f Filter) Matches(a ACL) bool {
	is := func(wanted *string, value string) bool { return wanted == nil || *wanted == value }
	named := is(f.Name, a.Name) && (f.PatternType == kmsg.ACLResourcePatternTypeAny || f.PatternType == a.PatternType)
	if f.PatternType == kmsg.ACLResourcePatternTypeMatch {
		named = f.Name == nil || a.matches(*f.Name)
	}
	return named && is(f.Principal, a.Principal) && is(f.Host, a.Host) &&
		(f.Type == kmsg.ACLResourceTypeAny || f.Type == a.Type) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == a.Operation) &&
		(f.Permission == kmsg.ACLPermissionTypeAny || f.Permission == a.Permission)
}
