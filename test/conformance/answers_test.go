package conformance

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

// answerAlike sends the same requests to a broker and to the listener. The answers may differ only as
// testdata/differences.txt says. The broker must be new, have an authorizer, and make topics on first use.
func answerAlike(t *testing.T, cluster *kafka.Cluster) {
	address, now := serve(t), time.Now().UnixMilli()
	offered := ask[*kmsg.ApiVersionsResponse](&session{t: t, address: address}, "", kmsg.NewPtrApiVersionsRequest()).ApiKeys
	converse := func(address string) *session {
		s := &session{t: t, address: address, now: now, offered: offered, answers: map[string]field{}, asked: map[int16]bool{}}
		s.prepare()
		for _, requests := range []func(*session){
			askOfTheCluster, askToMakeTopics, askForMetadata, askToChangeTopics, askOfSettings, askToChangeSettings,
			askToProduce, askWithSequences, askToFetch, askForOffsets, askToDeleteRecords,
			askToCommit, askToJoin, askToRebalance, askAsAStaticMember, askInTransactions,
			askAsConsumers, askAsToolsDo, askOfACLs, askOfUsers,
		} {
			requests(s)
		}
		return s
	}
	theirs, ours := converse(cluster.Address), converse(address)
	for _, api := range offered {
		assert.True(t, ours.asked[api.ApiKey], "%s is offered, and has no case", kmsg.NameForKey(api.ApiKey))
	}

	var found []string
	either := maps.Clone(theirs.answers)
	maps.Copy(either, ours.answers)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		found = append(found, differences(name+": ", theirs.answers[name], ours.answers[name])...)
	}
	t.Logf("%d answers to %d kinds of request differ in %d fields", len(either), len(ours.asked), len(found))
	unlisted := slices.Clone(found)
	for _, line := range intendedDifferences(t) {
		listed := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*") + "$").MatchString
		if unlisted = slices.DeleteFunc(unlisted, listed); !slices.ContainsFunc(found, listed) {
			t.Errorf("listed, but no longer so: %s", line)
		}
	}
	if len(unlisted) > 0 {
		t.Errorf("not listed in differences.txt:\n%s", strings.Join(unlisted, "\n"))
	}
}

// withAuthorizer leaves the clients of the plain listener free. It also has the members of KIP-848 get their targets at once, as ours do.
var withAuthorizer = []string{
	"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS",
	"group.consumer.assignment.interval.ms=0", "group.consumer.assignor.offload.enable=false",
}

func intendedDifferences(t *testing.T) (lines []string) {
	list, err := os.ReadFile("testdata/differences.txt")
	require.NoError(t, err)
	for paragraph := range strings.SplitSeq(strings.TrimSpace(string(list)), "\n\n") {
		require.True(t, strings.HasPrefix(paragraph, "# "), "no reason is given for:\n%s", paragraph)
		lines = append(lines, slices.DeleteFunc(strings.Split(paragraph, "\n"), func(line string) bool { return strings.HasPrefix(line, "#") })...)
	}
	return lines
}

// serve starts a listener with those of the broker's properties that show in a topic's settings.
func serve(t *testing.T) (address string) {
	box := harness.New(t)
	served := box.StartCmd(exec.Command(box.Binary(), "serve", "data", "--listen", "0", "-X", "log.segment.delete.delay.ms=3600000"))
	return served.ListenAddress()
}

// session is the requests to one of the two servers, and its answers by the name of their case.
type session struct {
	t       *testing.T
	address string
	now     int64 // the same for both, so that they store the same bytes
	offered []kmsg.ApiVersionsResponseApiKey

	socket   net.Conn
	barriers int
	answers  map[string]field
	asked    map[int16]bool
}

func (s *session) versions(request kmsg.Request) (oldest, newest int16) {
	for _, api := range s.offered {
		if api.ApiKey == request.Key() {
			return api.MinVersion, api.MaxVersion
		}
	}
	return 0, 0
}

// ask uses the newest version that the listener offers. An answer without a name is not compared.
func ask[R kmsg.Response](s *session, name string, request kmsg.Request) R {
	_, newest := s.versions(request)
	response, answered := s.askIn(newest, name, request).(R)
	require.True(s.t, answered, "%s hung up on %s", s.address, name)
	return response
}

func (s *session) ask(name string, request kmsg.Request) {
	_, newest := s.versions(request)
	s.askIn(newest, name, request)
}

func (s *session) askInEveryVersion(name string, request kmsg.Request) {
	oldest, newest := s.versions(request)
	for version := oldest; version <= newest; version++ {
		s.askIn(version, fmt.Sprintf("%s, v%d", name, version), request)
	}
}

// askIn returns nil if the server hangs up.
func (s *session) askIn(version int16, name string, request kmsg.Request) kmsg.Response {
	request.SetVersion(version)
	s.send(request)
	return s.receive(name, request)
}

func (s *session) send(request kmsg.Request) {
	if s.socket == nil {
		socket, err := net.Dial("tcp", s.address)
		require.NoError(s.t, err)
		s.t.Cleanup(func() { socket.Close() })
		s.socket = socket
	}
	require.NoError(s.t, s.socket.SetDeadline(time.Now().Add(harness.Patience)))
	_, err := s.socket.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, request, 1))
	require.NoError(s.t, err)
}

func (s *session) receive(name string, request kmsg.Request) (response kmsg.Response) {
	var size int32
	err := binary.Read(s.socket, binary.BigEndian, &size)
	require.False(s.t, errors.Is(err, os.ErrDeadlineExceeded), "%s does not answer %s", s.address, name)
	if err != nil {
		s.socket = nil
	} else {
		frame := make([]byte, size)
		_, err = io.ReadFull(s.socket, frame)
		require.NoError(s.t, err)
		response, frame = request.ResponseKind(), frame[4:]
		if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
			frame = frame[1:]
		}
		require.NoError(s.t, response.ReadFrom(frame), name)
	}
	if name != "" {
		name = kmsg.NameForKey(request.Key()) + " " + name
		require.Empty(s.t, s.answers[name].value, "two cases are named %s", name)
		s.answers[name], s.asked[request.Key()] = normalize(response), true
	}
	return response
}

// prepare waits for what a broker makes only on first use.
func (s *session) prepare() {
	s.create("barrier", 1)
	harness.Eventually(s.t, "a group coordinator", func() bool {
		s.ask("", &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{"g"}})
		return ask[*kmsg.OffsetFetchResponse](s, "", fetchCommits("g", "barrier", 0)).Groups[0].ErrorCode == 0
	})
	harness.Eventually(s.t, "producer ids", func() bool {
		return ask[*kmsg.InitProducerIDResponse](s, "", kmsg.NewPtrInitProducerIDRequest()).ErrorCode == 0
	})
}

// settle waits until a broker has applied what its controller has agreed to. It applies changes in
// order, but shows each a moment before it is done with it, so it takes two further ones to be sure.
func (s *session) settle() {
	for range 2 {
		s.barriers++
		want := strconv.Itoa(s.barriers)
		s.ask("", alter("barrier", kmsg.IncrementalAlterConfigOpSet, "segment.jitter.ms="+want))
		harness.Eventually(s.t, "the broker to catch up", func() bool {
			configs := ask[*kmsg.DescribeConfigsResponse](s, "", describe("barrier", "segment.jitter.ms")).Resources[0].Configs
			return len(configs) == 1 && *configs[0].Value == want
		})
	}
}
