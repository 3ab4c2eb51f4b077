package auth

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
)

// twoPhaseCommit is the last of Kafka's operations, which kmsg has no name for.
const twoPhaseCommit kmsg.ACLOperation = 15

// These are in the order of Kafka's codes.
var (
	operationNames = []string{
		kmsg.ACLOperationAll: "all", "read", "write", "create", "delete", "alter", "describe", "cluster-action",
		"describe-configs", "alter-configs", "idempotent-write", "create-tokens", "describe-tokens", "two-phase-commit",
	}
	typeNames       = []string{kmsg.ACLResourceTypeTopic: "topic", "group", "cluster", "transactional-id", "delegation-token", "user"}
	permissionNames = []string{kmsg.ACLPermissionTypeDeny: "deny", "allow"}
)

var joined = strings.NewReplacer("-", "", "_", "").Replace

// codeOf also takes the spellings of Kafka's tools, such as DescribeConfigs and DESCRIBE_CONFIGS.
func codeOf(what string, names []string, text string) (int8, error) {
	code := slices.IndexFunc(names, func(name string) bool { return name != "" && strings.EqualFold(joined(name), joined(text)) })
	if code < 0 {
		return 0, fault.Invalid.Errorf("%.100q is no %s", text, what).Remedy("write one of %s", strings.Trim(strings.Join(names, ", "), ", "))
	}
	return int8(code), nil
}

// Describe says what a request asks for, in the words of an ACL's line.
func (r Request) Describe(name string) string {
	pattern := Pattern{r.Type, name, kmsg.ACLResourcePatternTypeLiteral}
	return fmt.Sprintf("%s %s %s", principalText(r.Principal), operationNames[r.Operation], pattern)
}

func principalText(principal string) string {
	switch {
	case principal == everyone:
		return principal
	case strings.HasPrefix(principal, UserPrefix):
		return quoteIfNeeded(principal)
	}
	return fmt.Sprintf("%q", principal)
}

func (p Pattern) String() string {
	switch kind := typeNames[p.Type]; {
	case p.isPrefix():
		return kind + " " + quoteIfNeeded(p.Name) + Wildcard
	case p.Type == kmsg.ACLResourceTypeCluster:
		return kind
	case p.Name == Wildcard:
		return kind + " " + Wildcard
	default:
		return kind + " " + quoteIfNeeded(p.Name)
	}
}

// String gives the line of an ACL that has passed its Check.
func (a ACL) String() string {
	line := fmt.Sprintf("%s %s %s %s", permissionNames[a.Permission], principalText(a.Principal), operationNames[a.Operation], a.Pattern)
	if a.Host != Wildcard {
		line += " from " + quoteIfNeeded(a.Host)
	}
	return line
}

var errACLForm = fault.Invalid.Errorf("the line is no ACL").
	Remedy("write [remove] allow|deny PRINCIPAL OPERATION[,OPERATION] TYPE NAME[*] [from HOST], such as: allow User:ann read topic orders")

// ParseACLLine returns what a line does to a set. A comment does nothing.
func ParseACLLine(line string) (func(ACLSet) error, error) {
	words, err := splitWords(line)
	removes := len(words) > 0 && words[0].is("remove")
	var acls []ACL
	if removes {
		acls, err = parseACLs(words[1:])
	} else if len(words) > 0 {
		acls, err = parseACLs(words)
	}
	return func(set ACLSet) error {
		for _, a := range acls {
			// After a typing error, the owner would otherwise believe that a right had ended.
			if removes && !set.has(a) {
				return fault.Invalid.Errorf("there is no ACL to remove: %s", a).Remedy("write it as the file lists it")
			}
		}
		for _, a := range acls {
			set.set(a, !removes)
		}
		return nil
	}, err
}

// parseACLs returns one for each operation.
func parseACLs(words []word) (acls []ACL, err error) {
	a := ACL{Host: Wildcard}
	if n := len(words); n >= 6 && words[n-2].is("from") {
		if a.Host = words[n-1].text; words[n-1].starred {
			a.Host += Wildcard
		}
		words = words[:n-2]
	}
	if len(words) == 4 && words[3].is("cluster") {
		words = append(words[:4:4], word{text: ClusterName})
	}
	if len(words) != 5 || !words[0].is("allow") && !words[0].is("deny") || words[2].starred || words[3].starred {
		return nil, errACLForm
	}
	if a.Permission = kmsg.ACLPermissionTypeDeny; words[0].is("allow") {
		a.Permission = kmsg.ACLPermissionTypeAllow
	}
	if a.Principal, err = parsePrincipal(words[1]); err != nil {
		return nil, err
	}
	if a.Pattern, err = parsePattern(words[3], words[4]); err != nil {
		return nil, err
	}
	for name := range strings.SplitSeq(words[2].text, ",") {
		code, err := codeOf("operation", operationNames, name)
		if a.Operation = kmsg.ACLOperation(code); err == nil {
			err = a.Check()
		}
		if err != nil {
			return nil, err
		}
		acls = append(acls, a)
	}
	return acls, nil
}

// parsePrincipal takes a bare name for a user's. Kafka stores other types of principal too, which no client of ours has.
func parsePrincipal(w word) (string, error) {
	kind, name, hasKind := strings.Cut(w.text, ":")
	switch {
	case !hasKind:
		name = w.text
	case w.quoted && !w.starred:
		return w.text, nil
	case !strings.EqualFold(kind+":", UserPrefix):
		return "", fault.Invalid.Errorf("%.100q is no user", w.text).Remedy("write %sNAME", UserPrefix)
	}
	switch {
	case w.starred && name != "":
		return "", fault.Invalid.Errorf("a principal cannot be a prefix").Remedy("name one user, or write %s for all", everyone)
	case w.starred:
		return everyone, nil
	}
	return UserPrefix + name, w.checkName()
}

func parsePattern(kind, name word) (Pattern, error) {
	code, err := codeOf("type of resource", typeNames, kind.text)
	if err != nil {
		return Pattern{}, err
	}
	p := Pattern{kmsg.ACLResourceType(code), name.text, kmsg.ACLResourcePatternTypeLiteral}
	if name.starred && name.text == "" && !name.quoted {
		p.Name = Wildcard
	} else if name.starred {
		p.PatternType = kmsg.ACLResourcePatternTypePrefixed
	}
	return p, name.checkName()
}
