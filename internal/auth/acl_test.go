package auth

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

func aclsOf(t require.TestingT, lines ...string) *ACLs {
	acls := new(ACLs)
	for _, line := range lines {
		change, err := ParseACLLine(line)
		require.NoError(t, err, line)
		set := acls.edit()
		require.NoError(t, change(set), line)
		acls = set.result()
	}
	return acls
}

func TestAnACLCanBeTypedInManyWays(t *testing.T) {
	for want, lines := range map[string][]string{
		"allow User:ann read topic orders\n": {
			"allow ann read topic orders", "ALLOW user:ann Read Topic orders  # why", `allow "ann" read topic "orders" from *`, "allow\tann\u00a0read topic orders",
		},
		"deny User:* describe-configs cluster\n":                                        {"deny * DescribeConfigs cluster", "deny User:* DESCRIBE_CONFIGS cluster kafka-cluster"},
		"allow \"User:CN=a,O=b\" all transactional-id \"a b\"* from 10.0.0.0/8\n":       {`allow "CN=a,O=b" all TransactionalId "a b"* from 10.0.0.0/8`},
		"allow User:ann read group \"g*\"\n":                                            {`allow ann read group "g*"`},
		"allow User:ann read topic * from ::1\nallow User:ann write topic * from ::1\n": {"allow ann write,read topic * from ::1"},
		"": {"# nothing"},
	} {
		for _, line := range lines {
			assert.Equal(t, want, string(aclsOf(t, line).Text()), line)
		}
	}
}

func TestAMistypedACLIsRefusedWithItsCause(t *testing.T) {
	for line, cause := range map[string]string{
		"ann read topic orders": "no ACL", "allow ann read, write topic t": "no ACL", "allow ann read topic": "no ACL", "remove": "no ACL",
		"allow ann reed topic t": "no operation", "allow ann read, topic t": "no operation", "allow ann read queue t": "no type of resource",
		"deny ann read topic 'secret'": "unusual in a name", "deny ann read topic “secret”": "unusual in a name", "deny ann read topic a,b": "unusual in a name",
		"deny ann read topic *-secret": "unusual in a name", "deny ann,bob read topic t": "unusual in a name", "deny an* read topic t": "cannot be a prefix",
		"deny Group:ops read topic t": "no user", "deny User: read topic t": "no principal", `deny ann read topic "t`: "not closed", `deny ann read topic ""`: "needs a resource's name",
		"deny ann read topic t from localhost": "no address", "deny ann read topic t from 10.0.*": "no address", "allow ann alter cluster mine": "kafka-cluster",
	} {
		_, err := ParseACLLine(line)
		assert.ErrorContains(t, err, cause, line)
	}
	change, err := ParseACLLine("remove allow ann read,write topic t")
	require.NoError(t, err)
	set := aclsOf(t, "allow ann read topic t").edit()
	assert.ErrorContains(t, change(set), "no ACL to remove: allow User:ann write topic t")
	assert.Empty(t, set.edits)
}

func anyACL(names *rapid.Generator[string]) *rapid.Generator[ACL] {
	return rapid.Custom(func(t *rapid.T) ACL {
		a := ACL{
			Pattern: Pattern{
				kmsg.ACLResourceType(rapid.IntRange(2, 7).Draw(t, "type")), names.Draw(t, "name"), kmsg.ACLResourcePatternType(rapid.IntRange(3, 4).Draw(t, "pattern")),
			},
			Principal:  rapid.SampledFrom([]string{UserPrefix, UserPrefix, "user:", ":"}).Draw(t, "kind") + names.Draw(t, "principal"),
			Host:       rapid.SampledFrom([]string{"*", "*", "10.0.0.1", "10.0.0.0/30", "0:0:0:0:0:0:0:1"}).Draw(t, "host"),
			Operation:  kmsg.ACLOperation(rapid.IntRange(2, 15).Draw(t, "operation")),
			Permission: kmsg.ACLPermissionType(rapid.IntRange(2, 3).Draw(t, "permission")),
		}
		if a.Type == kmsg.ACLResourceTypeCluster {
			a.Name = ClusterName
		}
		return a
	}).Filter(func(a ACL) bool { return a.Check() == nil })
}

// The lines are also how ACLs are stored, so whatever a client can make must come back from one.
func TestEveryACLComesBackFromItsLine(t *testing.T) {
	odd := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "*", `"`, `\`, " ", "\n", "#", ":", ",", "from", "remove", "\xff", "é", "\u2028"}), 1, 3)
	names := rapid.OneOf(rapid.String(), rapid.Map(odd, func(parts []string) string { return strings.Join(parts, "") }))
	rapid.Check(t, func(t *rapid.T) {
		for _, a := range rapid.SliceOfN(anyACL(names), 20, 20).Draw(t, "acls") {
			require.NotContains(t, a.String(), "\n")
			require.Equal(t, []ACL{a}, slices.Collect(aclsOf(t, a.String()).All()), a.String())
			require.Zero(t, aclsOf(t, a.String(), "remove "+a.String()).Len())
		}
	})
}

func TestASetIsWhatItsChangesMake(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pool := rapid.SliceOfN(anyACL(rapid.SampledFrom([]string{"a", "ab"})), 8, 8).Draw(t, "acls")
		acls, want := new(ACLs), map[ACL]bool{}
		for range 6 {
			set := acls.edit()
			for _, a := range rapid.SliceOf(rapid.SampledFrom(pool)).Draw(t, "edited") {
				require.Equal(t, want[a], set.has(a))
				if want[a] = rapid.Bool().Draw(t, "added"); want[a] {
					set.Add(a)
				} else {
					set.Remove(a)
					delete(want, a)
				}
			}
			acls = set.result()
			require.Equal(t, slices.SortedFunc(maps.Keys(want), compareACLs), slices.Collect(acls.All()))
		}
	})
}

func TestWhichACLsAllowARequest(t *testing.T) {
	acls := aclsOf(t, "allow ann read topic orders*", "deny ann read topic orders-secret", "allow * write topic logs from 10.0.0.0/24",
		"allow bob all topic *", "deny bob describe topic hidden", "deny * all topic locked", "allow ann alter-configs topic t from 0:0:0:0:0:0:0:1")
	for request, allowed := range map[string]bool{
		"ann read topic orders": true, "ann read topic orders-1": true, "ann read topic order": false, "ann write topic orders": false,
		"ann read group orders": false, "Ann read topic orders": false, "ann read topic orders-secret": false, "ann describe topic orders-secret": true,
		"eve write topic logs from 10.0.0.7": true, "eve describe topic logs from 10.0.0.7": true, "eve write topic logs from 10.0.1.7": false,
		"bob delete topic any": true, "bob describe topic hidden": false, "bob read topic hidden": true, "bob read topic locked": false,
		"ann describe-configs topic t": true, "ann describe topic t": false, "ann describe-configs topic t from 127.0.0.1": false,
	} {
		if !strings.Contains(request, " from ") {
			request += " from ::1"
		}
		a := aclsOf(t, "allow "+request).sorted[0]
		assert.Equal(t, allowed, acls.Allows(Request{a.Principal, netip.MustParseAddr(a.Host), a.Operation, a.Type}, a.Name), request)
	}
}

func TestWhetherSomeNameIsAllowed(t *testing.T) {
	write := Request{"User:ann", netip.IPv6Loopback(), kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTopic}
	for lines, allowed := range map[string]bool{
		"allow ann write topic t": true, "allow * all topic *;deny ann write topic t*": true, "allow ann write topic t*;deny ann write topic t": true,
		"allow ann read topic t": false, "allow bob write topic t": false, "allow ann write topic ta*;deny * all topic t*": false,
		"allow ann write topic t;deny ann write topic *": false, "allow ann write group t": false,
	} {
		assert.Equal(t, allowed, aclsOf(t, strings.Split(lines, ";")...).AllowsSome(write), lines)
	}
}

func FuzzLines(f *testing.F) {
	f.Add(`allow "CN=a" read,write group "a b"* from ::1 # why`)
	f.Add(`"a b":SCRAM-SHA-256$4096:YQ==$YQ==:YQ==`)
	f.Fuzz(func(t *testing.T, line string) {
		acls, users := new(ACLs).edit(), UserSet{}
		if change, err := ParseACLLine(line); err == nil && change(acls) == nil {
			again := aclsOf(t, slices.Collect(strings.Lines(string(acls.result().Text())))...)
			require.Equal(t, slices.Collect(acls.result().All()), slices.Collect(again.All()))
		}
		if change, err := ParseUserLine(line); err == nil && change(users) == nil {
			again := usersOf(t, strings.Split(strings.TrimSpace(string(newUsers(users, "").Text()))+"\n#", "\n")...)
			require.Equal(t, users, again.credentials)
		}
	})
}
