package listener

import (
	"io/fs"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
)

// connected returns the server's view of a new connection, and the client's end.
func connected(t *testing.T, address string) (*conn, *net.TCPConn) {
	socket, err := net.Listen("tcp", address)
	if err != nil {
		t.Skipf("this machine cannot listen on %s: %v", address, err)
	}
	defer socket.Close()
	client, err := net.Dial("tcp", socket.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	accepted, err := socket.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { accepted.Close() })
	raw, err := accepted.(*net.TCPConn).SyscallConn()
	require.NoError(t, err)
	return &conn{raw: raw, local: addrPort(accepted.LocalAddr()), remote: addrPort(accepted.RemoteAddr())}, client.(*net.TCPConn)
}

func TestOnlyAnOpenSocketNamesItsUser(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		for how, end := range map[string]func(*net.TCPConn){
			"closed": func(client *net.TCPConn) { client.Close() },
			"reset": func(client *net.TCPConn) {
				require.NoError(t, client.SetLinger(0))
				client.Close()
			},
		} {
			t.Run(address+" "+how, func(t *testing.T) {
				c, client := connected(t, address)
				uid, err := c.peerUID()
				require.NoError(t, err)
				assert.EqualValues(t, os.Geteuid(), uid)
				_, err = client.Write(encode(&kmsg.ApiVersionsRequest{}))
				require.NoError(t, err)
				end(client)
				_, err = c.peerUID()
				assert.Error(t, err)
			})
		}
	}
}

func TestAListenerOnThePeersPortIsNotThePeer(t *testing.T) {
	c, _ := connected(t, "127.0.0.1:0")
	other, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer other.Close()
	c.remote = addrPort(other.Addr())
	_, err = c.peerUID()
	assert.ErrorContains(t, err, "no process on this machine holds its socket")
}

func TestAClientHasTheRightsOfItsUserInTheMount(t *testing.T) {
	f := newFixture(t)
	topic, ctx := f.createTopic("t"), f.ctx()
	c := f.as(4001, 4002)
	name := "t"
	codes := map[string]func() int16{
		"describe": func() int16 {
			return c.metadata(ctx, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}).(*kmsg.MetadataResponse).Topics[0].ErrorCode
		},
		"fetch": func() int16 {
			return c.fetch(ctx, fetchRequest(name, 1, 0)).(*fetchResponse).topics[0].partitions[0].errorCode
		},
		"produce": func() int16 {
			request := produceRequest(name, newBatch(nil, "a"))
			request.Acks = 1
			return c.produce(ctx, request).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode
		},
		"configure": func() int16 {
			return c.alterConfigs(ctx, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{
				{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name},
			}}).(*kmsg.AlterConfigsResponse).Resources[0].ErrorCode
		},
		"grow": func() int16 {
			return codeOf(c.grow(ctx, kmsg.CreatePartitionsRequestTopic{Topic: name, Count: 2}, true))
		},
		"truncate": func() int16 {
			return c.deleteRecords(ctx, &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{
				{Topic: name, Partitions: make([]kmsg.DeleteRecordsRequestTopicPartition, 1)},
			}}).(*kmsg.DeleteRecordsResponse).Topics[0].Partitions[0].ErrorCode
		},
	}
	allowed := func(access engine.Access) (actions []string) {
		require.NoError(t, topic.SetAccess(ctx, access))
		for action, try := range codes {
			if code := try(); code == 0 {
				actions = append(actions, action)
			} else {
				assert.Equal(t, kerr.TopicAuthorizationFailed.Code, code, action)
			}
		}
		return actions
	}
	all := []string{"describe", "fetch", "produce", "configure", "grow", "truncate"}
	assert.Empty(t, allowed(engine.Access{Mode: 0o776}))
	assert.Empty(t, c.visibleTopics(ctx, toDescribe))
	assert.ElementsMatch(t, all, allowed(engine.Access{UID: 4001, Mode: 0o700}))
	assert.ElementsMatch(t, all, allowed(engine.Access{GID: 4002, Mode: 0o770}))
	assert.ElementsMatch(t, all[:2], allowed(engine.Access{Mode: 0o755}))
	require.NoError(t, topic.Chmod(ctx, "append", 0o622))
	assert.ElementsMatch(t, all[:3], allowed(engine.Access{Mode: 0o755}))

	for mode, want := range map[fs.FileMode][2]bool{0o755: {false, false}, 0o777: {true, true}, 0o1777: {true, false}} {
		f.server.opts.Root = engine.Access{Mode: mode}
		assert.Equal(t, want, [2]bool{c.authorize(ctx, toCreate, named("new")) == nil, c.authorize(ctx, toDelete, resource{topic: topic}) == nil}, "%o", mode)
	}
	f.server.opts.Root = engine.Access{Mode: 0o700}
	assert.Empty(t, allowed(engine.Access{Mode: 0o777}))
}
