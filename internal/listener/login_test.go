package listener

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/auth"
	"topicfs/internal/base/budget"
)

// newSASLFixture has the user ann, whose password is secret.
func newSASLFixture(t *testing.T, acls ...string) *fixture {
	f := newFixture(t)
	f.protocol = SASLPlaintext
	f.restart()
	f.createTopic("t")
	f.changeUsers("ann:secret")
	f.changeACLs(acls...)
	return f
}

func (f *fixture) changeUsers(line string) {
	change, err := auth.ParseUserLine(line)
	require.NoError(f.t, err)
	require.NoError(f.t, f.server.auth.ChangeUsers("the test", func(set auth.UserSet) { require.NoError(f.t, change(set)) }))
}

func (f *fixture) changeACLs(lines ...string) {
	for _, line := range lines {
		change, err := auth.ParseACLLine(line)
		require.NoError(f.t, err)
		require.NoError(f.t, f.server.auth.ChangeACLs("the test", func(set auth.ACLSet) { require.NoError(f.t, change(set)) }))
	}
}

func (w wire) logIn(name, password string) *kmsg.SASLAuthenticateResponse {
	require.Zero(w.t, ask[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: auth.Plain}).ErrorCode)
	return ask[*kmsg.SASLAuthenticateResponse](w, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("\x00" + name + "\x00" + password)})
}

func (f *fixture) ann() wire {
	w := f.dial()
	require.Zero(f.t, w.logIn("ann", "secret").ErrorCode)
	return w
}

func TestNothingButALoginIsAnsweredBeforeIt(t *testing.T) {
	f := newSASLFixture(t, "allow * all topic *", "allow * all cluster")
	for _, h := range handlers() {
		if key := kmsg.Key(h.ApiKey); key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate {
			continue
		}
		request := kmsg.RequestForKey(h.ApiKey)
		request.SetVersion(h.MaxVersion)
		fresh, halfway := f.dial(), f.dial()
		ask[*kmsg.SASLHandshakeResponse](halfway, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
		require.Zero(t, ask[*kmsg.SASLAuthenticateResponse](halfway, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=ann,r=x")}).ErrorCode)
		for _, w := range []wire{fresh, halfway} {
			w.send(request)
			w.requireClosed()
		}
	}
	f.awaitLog("set its security.protocol to SASL_PLAINTEXT")

	held, _ := budget.Connections.Usage()
	w := f.dial()
	assert.NotEmpty(t, ask[*kmsg.ApiVersionsResponse](w, &kmsg.ApiVersionsRequest{}).ApiKeys)
	now, _ := budget.Connections.Usage()
	assert.LessOrEqual(t, now, held)
	_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, maxLoginFrameBytes+1), 0, byte(kmsg.SASLAuthenticate)))
	require.NoError(t, err)
	w.requireClosed()
}

func TestAFailedLoginEndsTheConnectionAndTellsNothing(t *testing.T) {
	f := newSASLFixture(t)
	wrong, unknown := f.dial(), f.dial()
	refusal := wrong.logIn("ann", "hunter2")
	assert.Equal(t, kerr.SaslAuthenticationFailed.Code, refusal.ErrorCode)
	assert.Equal(t, refusal, unknown.logIn("eve\nforged", "hunter2"))
	for _, w := range []wire{wrong, unknown} {
		w.requireClosed()
		w.Close()
	}
	f.awaitLog(`the login of \"ann\" by PLAIN has failed`)
	f.awaitLog(`\"eve\\nforged\"`)
	assert.NotContains(t, f.logged(), "hunter2")

	w := f.dial()
	refused := ask[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "GSSAPI"})
	assert.Equal(t, kerr.UnsupportedSaslMechanism.Code, refused.ErrorCode)
	assert.Equal(t, []string{"SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"}, refused.SupportedMechanisms)
	w.requireClosed()
	assert.Equal(t, kerr.IllegalSaslState.Code, ask[*kmsg.SASLHandshakeResponse](f.ann(), &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: auth.Plain}).ErrorCode)
}

func TestTheFirstVersionOfTheHandshakeTakesBareMessages(t *testing.T) {
	f := newSASLFixture(t, "allow ann write topic t")
	for password, admitted := range map[string]bool{"secret": true, "wrong": false} {
		w, message := f.dial(), "\x00ann\x00"+password
		require.Zero(t, ask[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Mechanism: auth.Plain}).ErrorCode)
		_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
		require.NoError(t, err)
		_, err = io.ReadFull(w, make([]byte, sizeBytes))
		if assert.Equal(t, admitted, err == nil); admitted {
			assert.Zero(t, w.produce("t", newBatch(nil, "a")).ErrorCode)
		}
	}
}

func TestGuessesFromOneAddressTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, began := &origin{turn: make(chan struct{}, 1)}, time.Now()
		var guessers sync.WaitGroup
		for i := range 20 {
			guessers.Go(func() { assert.NoError(t, o.try(t.Context(), func() bool { return i%2 == 0 })) })
		}
		guessers.Wait()
		assert.Equal(t, 10*failedLoginDelay, time.Since(began))
	})
}

func TestSilentConnectionsCrowdOutOnlyTheirOwnOrigin(t *testing.T) {
	f := newSASLFixture(t, "allow ann write topic t")
	loggedIn := f.ann()
	loggedIn.produce("t", newBatch(nil, "a")) // after which it is surely no longer pending
	f.server.pending.mu.Lock()
	f.server.pending.limit = 4
	f.server.pending.mu.Unlock()
	slow, silent := f.dial(), []wire(nil)
	for range 10 {
		socket, err := (&net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.MustParseAddrPort("127.0.0.2:0"))}).DialContext(f.ctx(), "tcp", f.address)
		require.NoError(t, err)
		defer socket.Close()
		require.NoError(t, socket.SetDeadline(time.Now().Add(patience)))
		silent = append(silent, wire{socket, t})
	}
	for _, w := range silent[:7] {
		w.requireClosed()
	}
	f.awaitLog("over 4 have yet to log in")
	assert.Zero(t, slow.logIn("ann", "secret").ErrorCode)
	assert.Zero(t, loggedIn.produce("t", newBatch(nil, "a")).ErrorCode)
}

func TestARemovedRightOrUserEndsAtOnce(t *testing.T) {
	f := newSASLFixture(t, "allow ann read,write topic t")
	writer, reader := f.ann(), f.ann()
	waitAt := func(offset int64) *kmsg.FetchRequest {
		request := fetchRequest("t", 1000, offset)
		request.MaxWaitMillis = int32(patience.Milliseconds())
		reader.send(request)
		writer.produce("missing", nil) // so that the fetch has most likely begun to wait, though it need not have
		return request
	}
	waiting := waitAt(0)
	f.changeACLs("remove allow ann read topic t")
	require.Zero(t, writer.produce("t", newBatch(nil, "a")).ErrorCode)
	fetched := receive[*kmsg.FetchResponse](reader, waiting).Topics[0].Partitions[0]
	assert.Equal(t, kerr.TopicAuthorizationFailed.Code, fetched.ErrorCode)
	assert.Empty(t, fetched.RecordBatches)

	f.changeACLs("allow ann read topic t")
	f.changeUsers("ann:rotated")
	waitAt(1)
	f.changeUsers("remove ann")
	f.changeUsers("ann:secret")
	reader.requireClosed()
	writer.requireClosed()
	f.awaitLog("its credential has been removed")
}

func TestALoginUnderWayEndsWithItsCredential(t *testing.T) {
	f := newSASLFixture(t)
	w := f.dial()
	ask[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: auth.Plain})
	f.changeUsers("ann:rotated")
	response := ask[*kmsg.SASLAuthenticateResponse](w, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00ann\x00secret")})
	assert.Equal(t, kerr.SaslAuthenticationFailed.Code, response.ErrorCode)
}

func TestDamagedFilesLetNobodyIn(t *testing.T) {
	f := newSASLFixture(t, "allow ann write topic t")
	damage := func(name string) {
		f.stop()
		require.NoError(t, os.WriteFile(filepath.Join(f.dir, name), []byte(strings.Repeat("x", 100)), 0o600))
		f.start()
	}
	damage(auth.ACLsFile)
	assert.Equal(t, kerr.TopicAuthorizationFailed.Code, f.ann().produce("t", newBatch(nil, "a")).ErrorCode)
	require.Error(t, f.server.auth.ChangeACLs("the test", func(auth.ACLSet) {}), "a change would replace what may yet be repaired")
	damage(auth.UsersFile)
	w := f.dial()
	w.send(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: auth.Plain})
	w.requireClosed()
	w.Close()
	f.awaitLog("nobody can log in")
}

func TestWhatAPrincipalMakesIsClosedToUnixUsers(t *testing.T) {
	f := newSASLFixture(t, "allow ann all topic *", "allow ann all transactional-id *")
	w, ctx := f.ann(), f.ctx()
	require.Zero(t, ask[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("made")}}}).Topics[0].ErrorCode)
	init := &kmsg.InitProducerIDRequest{TransactionalID: new("id"), TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1}
	require.Zero(t, ask[*kmsg.InitProducerIDResponse](w, init).ErrorCode)
	other := f.as(4001)
	_, err := other.topic(ctx, "made", toDescribe)
	assert.Equal(t, kerr.TopicAuthorizationFailed.Code, codeOf(err))
	assert.Equal(t, kerr.TransactionalIDAuthorizationFailed.Code, codeOf(other.authorize(context.Background(), toTransact, named("id"))))
}

// The fixture has users of both kinds of salt, ACLs of each shape, and a group of KIP-848 in the middle of a rebalance.
func TestStoredUsersACLsAndConsumersOpenWhole(t *testing.T) {
	f := newFixture(t)
	f.stop()
	f.dir, f.protocol = t.TempDir(), SASLPlaintext
	require.NoError(t, os.CopyFS(f.dir, os.DirFS("testdata/team-1")))
	f.start()
	assert.Zero(t, f.dial().logIn("b b", "other").ErrorCode)
	acls, err := f.server.auth.ACLs()
	require.NoError(t, err)
	assert.Equal(t, `deny "User:CN=a,O=b" read topic t* from 10.0.0.0/8
allow User:ann all topic t*
allow User:* read group *
allow User:ann alter cluster
`, string(acls.Text()))

	w := f.ann()
	heartbeat := func(id string, epoch int32, owned ...int32) *kmsg.ConsumerGroupHeartbeatResponse {
		topic, _ := f.server.findTopic("t")
		response := ask[*kmsg.ConsumerGroupHeartbeatResponse](w, &kmsg.ConsumerGroupHeartbeatRequest{
			Version: 1, Group: "g", MemberID: id, MemberEpoch: epoch, RebalanceTimeoutMillis: 60_000,
			Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: topic.ID, Partitions: owned}},
		})
		require.Zero(t, response.ErrorCode)
		return response
	}
	assert.Empty(t, heartbeat("second", 2).Assignment.Topics, "the first has yet to revoke")
	assert.EqualValues(t, 2, heartbeat("first", 1, 0, 1).MemberEpoch)
	assert.Equal(t, []int32{2, 3}, heartbeat("second", 2).Assignment.Topics[0].Partitions)
}
