package conformance

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

// certified is the subject of the certificate app.crt, as both servers spell it.
const certified = "CN=app,O=Team"

// aclsByUser has a user with each right alone, one with all rights but each, and one for each other shape of ACL.
func aclsByUser() map[string][]acl {
	const topic, group, txnID, cluster = kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup, kmsg.ACLResourceTypeTransactionalId, kmsg.ACLResourceTypeCluster
	right := func(operation kmsg.ACLOperation, kind kmsg.ACLResourceType) acl {
		if kind == cluster {
			return allow("", operation, kind, "kafka-cluster")
		}
		return allow("", operation, kind, "*")
	}
	var all, fromHere, fromElsewhere []acl
	users := map[string][]acl{"none": nil, "root": nil}
	for _, kind := range []kmsg.ACLResourceType{topic, group, txnID, cluster} {
		a := right(kmsg.ACLOperationAll, kind)
		all = append(all, a)
		fromHere = append(fromHere, edited(a, func(a *acl) { a.Host = "127.0.0.1" }))
		fromElsewhere = append(fromElsewhere, edited(a, func(a *acl) { a.Host = "127.0.0.2" }))
	}
	for kind, operations := range map[kmsg.ACLResourceType]string{
		topic: "read write create delete alter describe describe-configs alter-configs", group: "read delete describe", txnID: "write describe",
		cluster: "create delete alter describe cluster-action describe-configs alter-configs idempotent-write",
	} {
		for _, name := range strings.Fields(operations) {
			operation, _ := kmsg.ParseACLOperation(name) // an unknown one would be refused by both servers
			users[fmt.Sprintf("only-%s-%s", name, kind)] = []acl{right(operation, kind)}
			users[fmt.Sprintf("all-but-%s-%s", name, kind)] = append(slices.Clone(all), denial(right(operation, kind)))
		}
	}
	onT := allow("", kmsg.ACLOperationAll, topic, "t")
	maps.Copy(users, map[string][]acl{
		"all": all, "from-here": fromHere, "from-elsewhere": fromElsewhere,
		"by-name":           {onT, allow("", kmsg.ACLOperationAll, group, "g"), allow("", kmsg.ACLOperationAll, txnID, "x")},
		"by-prefix":         {prefixed(onT), prefixed(allow("", kmsg.ACLOperationAll, group, "g"))},
		"denied-by-prefix":  append(slices.Clone(all), denial(prefixed(onT))),
		"denied-the-public": append(slices.Clone(all), denial(allow("", kmsg.ACLOperationAll, topic, "public"))),
		"writer-overruled":  {allow("", kmsg.ACLOperationWrite, topic, "t"), denial(prefixed(onT))},
		certified:           append(slices.Clone(all), denial(right(kmsg.ACLOperationWrite, topic))),
	})
	return users
}

// guarded is one of the two servers, with a listener for each kind of principal.
type guarded struct {
	*session
	sasl, ssl string
	keys      *harness.Box
}

func (g *guarded) prepare(users map[string][]acl) {
	g.session.prepare()
	topics := []kmsg.CreateTopicsRequestTopic{newTopic("t", 1), newTopic("u", 1), newTopic("public", 1)}
	for n := range len(users) + 2 {
		topics = append(topics, newTopic(fmt.Sprint("t-doomed-", n), 1))
	}
	g.ask("", creation(topics...))
	salted, err := pbkdf2.Key(sha256.New, "secret", []byte("salt"), 4096, sha256.Size)
	require.NoError(g.t, err)
	credentials, acls := &kmsg.AlterUserSCRAMCredentialsRequest{}, []acl{allow("User:*", kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, "public")}
	for name, own := range users {
		credentials.Upsertions = append(credentials.Upsertions, upsertion{Name: name, Mechanism: 1, Iterations: 4096, Salt: []byte("salt"), SaltedPassword: salted})
		for _, a := range own {
			acls = append(acls, edited(a, func(a *acl) { a.Principal = "User:" + name }))
		}
	}
	g.ask("", credentials)
	for _, result := range ask[*kmsg.CreateACLsResponse](g.session, "", &kmsg.CreateACLsRequest{Creations: acls}).Results {
		require.Zero(g.t, result.ErrorCode)
	}
	g.settle()
	g.ask("", with(commit("g", 0, 1), func(r *kmsg.OffsetCommitRequest) { r.Topics[0].Topic = "t" }))
	require.NotEmpty(g.t, ask[*kmsg.ConsumerGroupHeartbeatResponse](g.session, "", joining("c", "member", "t")).Assignment.Topics)
	harness.Eventually(g.t, "a transaction coordinator", func() bool {
		g.ask("", &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKeys: []string{"x"}})
		init := &kmsg.InitProducerIDRequest{TransactionalID: new("x"), TransactionTimeoutMillis: timeoutMillis, ProducerID: -1, ProducerEpoch: -1}
		return ask[*kmsg.InitProducerIDResponse](g.session, "", init).ErrorCode == 0
	})
}

func (g *guarded) connect(address string) *session {
	s := *g.session
	s.address, s.socket = address, nil
	return &s
}

func (g *guarded) bySASL(user string) *session {
	s, mechanism := g.connect(g.sasl), scram.Auth{User: user, Pass: "secret"}.AsSha256Mechanism()
	s.ask("", &kmsg.SASLHandshakeRequest{Mechanism: mechanism.Name()})
	exchange, message, err := mechanism.Authenticate(g.t.Context(), "")
	for done := false; !done; {
		require.NoError(g.t, err)
		response := ask[*kmsg.SASLAuthenticateResponse](s, "", &kmsg.SASLAuthenticateRequest{SASLAuthBytes: message})
		require.Zero(g.t, response.ErrorCode, user)
		done, message, err = exchange.Challenge(response.SASLAuthBytes)
	}
	return s
}

func (g *guarded) byCertificate(name string) *session {
	s, authority := g.connect(g.ssl), x509.NewCertPool()
	authority.AppendCertsFromPEM([]byte(g.keys.ReadFile("ca.crt")))
	pair, err := tls.LoadX509KeyPair(g.keys.Path(name+".crt"), g.keys.Path(name+".key"))
	require.NoError(g.t, err)
	socket, err := tls.DialWithDialer(&net.Dialer{Timeout: harness.Patience}, "tcp", g.ssl, &tls.Config{RootCAs: authority, Certificates: []tls.Certificate{pair}})
	require.NoError(g.t, err)
	g.t.Cleanup(func() { socket.Close() })
	s.socket = socket
	return s
}

// rights is all in an answer that depends on rights.
type rights struct{ refusals, listed, operations string }

func (s *session) rightsIn(row rightsRow) rights {
	_, newest := s.versions(row.request)
	var refusals, listed, operations []string
	var walk func(name string, f field)
	walk = func(name string, f field) {
		switch text := strings.Trim(f.value, `"`); {
		case strings.HasSuffix(text, "AUTHORIZATION_FAILED"):
			refusals = append(refusals, text)
		case strings.HasSuffix(name, "AuthorizedOperations"):
			operations = append(operations, text)
		case row.lists && slices.Contains([]string{"t", "u", "g", "c", "x"}, text) && (name != "Group" || row.request.Key() == kmsg.ListGroups.Int16()):
			listed = append(listed, text)
		}
		for name, part := range f.parts {
			walk(name, part)
		}
	}
	walk("", normalize(s.askIn(newest, "", row.request)))
	join := func(found []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(found))), " ")
	}
	if refusals != nil { // Kafka fills some of these in even so
		operations = nil
	}
	return rights{join(refusals), join(listed), join(operations)}
}

func (r rightsRow) String() string {
	return strings.TrimSpace(kmsg.NameForKey(r.request.Key()) + " " + r.name)
}

// TestEveryRequestOfEveryPrincipal compares with Kafka's standard authorizer. Kafka has no Unix users,
// so the owner is compared with its super user, and another with what each row says.
func TestEveryRequestOfEveryPrincipal(t *testing.T) {
	t.Parallel()
	harness.Need(t, "kafka", "fuse", "root")
	box := harness.New(t)
	box.MakeCertificates(map[string]string{"app": "/O=Team/CN=app", "nobody": "/CN=nobody"})
	box.Sh(`cat server.key server.crt > server.pem`)
	cluster := kafka.Start(t, kafka.Options{Listeners: []string{"SASL:SASL_PLAINTEXT", "SSL:SSL"}, Properties: append([]string{
		"auto.create.topics.enable=true", "group.consumer.session.timeout.ms=600000", "group.consumer.max.session.timeout.ms=600000",
		"sasl.enabled.mechanisms=SCRAM-SHA-256", "listener.name.sasl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
		"ssl.keystore.type=PEM", "ssl.keystore.location=" + box.Path("server.pem"), "ssl.client.auth=required",
		"ssl.truststore.type=PEM", "ssl.truststore.location=" + box.Path("ca.crt"),
	}, withAuthorizer...)})
	addresses := box.Mount("data", "mnt", "--allow-other", "-X", "group.consumer.session.timeout.ms=600000",
		"--listen", "PLAINTEXT://0", "--listen", "SASL_PLAINTEXT://0", "--listen", "SSL://0",
		"--tls-cert", "server.crt", "--tls-key", "server.key", "--tls-client-ca", "ca.crt").ListenAddresses(3)

	owner := &session{t: t, address: addresses[0], now: time.Now().UnixMilli()}
	owner.offered = ask[*kmsg.ApiVersionsResponse](owner, "", kmsg.NewPtrApiVersionsRequest()).ApiKeys
	ours := &guarded{owner, addresses[1], addresses[2], box}
	theirs := &guarded{ours.connect(cluster.Address), cluster.Listener(t, "SASL"), cluster.Listener(t, "SSL"), box}
	users := aclsByUser()
	theirs.prepare(users)
	ours.prepare(users)
	for _, api := range owner.offered {
		hasRow := slices.ContainsFunc(owner.rightsRows(0), func(row rightsRow) bool { return row.request.Key() == api.ApiKey })
		assert.True(t, hasRow || slices.Contains(refusedToAll, kmsg.Key(api.ApiKey)), "%s is offered, and has no row", kmsg.NameForKey(api.ApiKey))
	}

	seen, cells := map[string]map[rights]bool{}, 0
	for n, user := range append(slices.Sorted(maps.Keys(users)), "the owner") {
		connect := func(g *guarded) *session {
			switch user {
			case "the owner":
				return g.connect(g.address)
			case certified:
				return g.byCertificate("app")
			}
			return g.bySASL(user)
		}
		toKafka, toUs := connect(theirs), connect(ours)
		for _, row := range owner.rightsRows(n) {
			want := toKafka.rightsIn(row)
			if got := toUs.rightsIn(row); got != want {
				t.Errorf("%s as %s: Kafka gives %q, and we %q", row, user, want, got)
			}
			if cells++; seen[row.String()] == nil {
				seen[row.String()] = map[rights]bool{}
			}
			seen[row.String()][want] = true
		}
	}
	for _, row := range owner.rightsRows(0) {
		assert.Equal(t, row.open, len(seen[row.String()]) == 1, "whether %s is answered alike for all", row)
	}
	t.Logf("%d answers to %d principals", cells, len(users)+1)

	for granted, mode := range []string{anyMode: "700", mode711: "711", mode755: "755", mode777: "777"} {
		box.Sh(`chmod $1 mnt/{t,u,public,t-doomed-$2}`, mode, fmt.Sprint(len(users)+1))
		nobody := ours.byCertificate("nobody")
		for _, row := range owner.rightsRows(len(users) + 1) {
			got := nobody.rightsIn(row)
			passed := got.refusals == "" && (!row.lists || got.listed != "")
			assert.Equal(t, unixNeed(granted) >= row.unix, passed, "%s as another Unix user, under the mode %s: %q", row, mode, got)
		}
	}
}
