// Package cluster tests mounts of real Kafka brokers. The transcripts under
// testdata/script/portable cover what a cluster has in common with a data folder.
package cluster

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

const (
	password   = "a=b$c#d"
	scramLogin = "org.apache.kafka.common.security.scram.ScramLoginModule required"
)

// broker is the one broker that most tests share, each with topics of its own.
type broker struct {
	*kafka.Cluster
	certificates *certificates
}

func TestOneBroker(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fuse", "kcat", "kafka")
	certificates := newCertificates(t)
	b := broker{certificates: certificates, Cluster: kafka.Start(t, kafka.Options{
		Listeners:  []string{"MUTUAL:SSL", "SECURE:SASL_SSL", "NAMED:SSL", "TOKENS:SASL_PLAINTEXT"},
		SCRAMUsers: []string{"app:app-secret", "guest:guest-secret", "worker:worker-secret"},
		Properties: []string{
			"num.partitions=2", "log.cleaner.backoff.ms=100",
			"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
			"super.users=User:ANONYMOUS;User:app;User:CN=client",
			"ssl.keystore.type=PEM", "ssl.keystore.location=" + certificates.path("broker.pem"),
			"ssl.truststore.type=PEM", "ssl.truststore.location=" + certificates.path("ca.pem"),
			"listener.name.mutual.ssl.client.auth=required",
			"listener.name.named.ssl.keystore.location=" + certificates.path("localhost.pem"),
			"listener.name.tokens.sasl.enabled.mechanisms=OAUTHBEARER",
			"listener.name.tokens.oauthbearer.connections.max.reauth.ms=3600000",
			"listener.name.tokens.oauthbearer.sasl.jaas.config=" + oauthLogin + ` unsecuredLoginStringClaim_sub="broker";`,
			"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
			"listener.name.secure.scram-sha-256.sasl.jaas.config=" + scramLogin + ";",
			"listener.name.secure.scram-sha-512.sasl.jaas.config=" + scramLogin + ";",
			`listener.name.secure.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_app="` + password + `";`,
		},
	})}
	run := func(t *testing.T, tests map[string]func(*testing.T, *session), parallel bool) {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) {
				if parallel {
					t.Parallel()
				}
				test(t, b.newSession(t, name))
			})
		}
	}
	t.Run("shared", func(t *testing.T) {
		run(t, map[string]func(*testing.T, *session){
			"two-mounts-and-kcat": testTwoMountsAndKcat,
			"receipts":            testReceiptsAmongOtherWriters,
			"compression":         testCompression,
			"sizes":               testSizesBeforeAnOpen,
			"transactions":        testTransactions,
			"follow":              testFollow,
			"others-topics":       testOthersTopics,
			"settings":            testTopicSettings,
			"deleting":            testDeletingNeedsLeave,
			"groups":              testGroups,
			"whole-groups":        testWholeGroups,
			"members":             testMembers,
			"retained-offsets":    testRetainedOffsets,
			"go-api":              testGoAPI,
			"fetched-bytes":       testFetchedBytes,
			"cache-truth":         testCacheStaysTrue,
			"too-large":           testViewTooLargeForTheCache,
			"tail":                testTailOutlastsTheCache,
			"cache-folder":        testCacheFolder,
			"logins":              testLogins,
			"refused-logins":      testRefusedLogins,
			"tokens":              testTokens,
			"token-renewal":       testTokenRenewal,
			"refused-tokens":      testRefusedTokens,
			"acls":                testACLs,
			"worker":              testProducerAndConsumerACLs,
			"quota":               testQuota,
			"saved-config":        testSavedConfigChangesNothing,
			"last-timestamp":      testLastTimestamp,
		}, true)
	})
	// These take the broker away.
	run(t, map[string]func(*testing.T, *session){"frozen": testFrozenBroker}, false)
	run(t, map[string]func(*testing.T, *session){"takeover": testTakeover}, false)
	run(t, map[string]func(*testing.T, *session){"away": testBrokerAway}, false)
	run(t, map[string]func(*testing.T, *session){"lost-tail": testLostTail}, false)
	// This comes last, since its topics would slow the broker's restarts.
	run(t, map[string]func(*testing.T, *session){"many-topics": testManyTopics}, false)
}

// session is one test's box. Its scripts have the broker's address in $B, the name of
// a topic of their own in $N, and that topic's folder in $T.
type session struct {
	*harness.Box
	broker
	t     *testing.T
	ctx   context.Context
	topic string
	admin *kadm.Client
}

func (b broker) newSession(t *testing.T, topic string) *session {
	ctx, cancel := context.WithTimeout(t.Context(), 10*harness.Patience)
	t.Cleanup(cancel)
	s := &session{Box: harness.New(t), broker: b, t: t, ctx: ctx, topic: topic, admin: kadm.NewClient(b.Client(t))}
	s.Env = append(s.Env, "B="+b.Address, "N="+topic, "T=mnt/"+topic)
	return s
}

func (s *session) mount(dir string, flags ...string) *harness.Mount {
	return s.Mount(s.Source(), dir, append([]string{"--cache-dir", s.Path("cache")}, flags...)...)
}

// mountTopic mounts on mnt, and makes the session's topic with one partition.
func (s *session) mountTopic(flags ...string) *harness.Mount {
	m := s.mount("mnt", append(flags, "-X", "num.partitions=1")...)
	s.Sh(`mkdir $T`)
	return m
}

func (s *session) expect(want, script string, args ...string) {
	s.t.Helper()
	assert.Equal(s.t, want, s.Sh(script, args...), script)
}

func (s *session) eventually(want, script string) {
	s.t.Helper()
	harness.Eventually(s.t, fmt.Sprintf("%s to print %q", script, want), func() bool { return s.Try(script).Stdout == want })
}

// refused expects a script to fail with an errno's text, and the mount on mnt to say why.
func (s *session) refused(script, errno, reason string) {
	s.t.Helper()
	result := s.Try(script)
	assert.NotZero(s.t, result.Code, script)
	assert.Contains(s.t, result.Stderr, errno, script)
	assert.Contains(s.t, s.ReadFile("mnt/.topicfs/errors"), reason, script)
}

func (s *session) awaitOutput(p *harness.Process, want string) {
	s.t.Helper()
	harness.Eventually(s.t, fmt.Sprintf("%d bytes of output", len(want)), func() bool { return len(p.Stdout()) >= len(want) || !p.Running() })
	require.True(s.t, want == p.Stdout(), "got %.200q\n%s", p.Stdout(), p.Stderr())
}

func (s *session) produce(client *kgo.Client, values ...string) {
	s.t.Helper()
	for _, value := range values {
		require.NoError(s.t, client.ProduceSync(s.ctx, &kgo.Record{Topic: s.topic, Value: []byte(value)}).FirstErr())
	}
}

// bytesRead returns what a daemon read while a script ran: from brokers, and also from
// its cache and the kernel, so it is an upper bound on what was fetched.
func (s *session) bytesRead(m *harness.Mount, script string) int64 {
	s.t.Helper()
	before := s.ioCounter(m, "rchar")
	s.Sh(script)
	read := s.ioCounter(m, "rchar") - before
	s.t.Logf("%d bytes for: %s", read, script)
	return read
}

func (s *session) ioCounter(m *harness.Mount, name string) int64 {
	counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", m.ServerPID()))
	require.NoError(s.t, err)
	n, err := strconv.ParseInt(string(regexp.MustCompile(name + `: (\d+)`).FindSubmatch(counters)[1]), 10, 64)
	require.NoError(s.t, err)
	return n
}
