package clients

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

// team is a mount whose user ann may write to the topic logins. Its address is the owner's listener.
type team struct {
	*broker
	byProtocol map[string]string
}

func mountForTeam(t *testing.T) team {
	b := &broker{Box: harness.New(t), t: t}
	b.MakeCertificates(nil)
	b.mount = b.Mount("data", "mnt", "--tls-cert", "server.crt", "--tls-key", "server.key",
		"--listen", "PLAINTEXT://0", "--listen", "SASL_PLAINTEXT://0", "--listen", "SASL_SSL://0")
	addresses := b.mount.ListenAddresses(3)
	b.setAddress(addresses[0])
	b.Env = append(b.Env, "SASL="+addresses[1])
	b.Sh(`mkdir mnt/logins; echo ann:sécret >> mnt/.topicfs/users; echo allow ann write topic logins >> mnt/.topicfs/acls`)
	return team{b, map[string]string{"SASL_PLAINTEXT": addresses[1], "SASL_SSL": addresses[2]}}
}

// Each client is given logins as ADDRESS PROTOCOL MECHANISM PASSWORD. It sends each to the topic, or prints that it was refused.
func TestEachClientLogsInByEachMechanism(t *testing.T) {
	t.Parallel()
	for name, logIn := range map[string]func(t *testing.T, b team, logins []string) string{
		"Java": func(t *testing.T, b team, logins []string) string {
			return b.Sh("LC_ALL=C.UTF-8 "+java+` "${@:2}"`, append([]string{kafka.Classpath(t), testdata("LogIn.java")}, logins...)...)
		},
		"librdkafka": func(t *testing.T, b team, logins []string) string {
			return b.Sh(`"$@"`, append([]string{harness.Python(t), testdata("log_in.py")}, logins...)...)
		},
		"KafkaJS": func(t *testing.T, b team, logins []string) string {
			harness.Need(t, "node")
			return b.Sh(`NODE_PATH=$1/node_modules KAFKAJS_LOG_LEVEL=nothing node "${@:2}"`, append([]string{installed(t, "kafkajs"), testdata("log_in.js")}, logins...)...)
		},
		"franz-go": logInWithFranzGo,
		"a mount": func(_ *testing.T, b team, logins []string) string {
			return b.Sh(`for login; do
				read -r address protocol mechanism password <<< "$login"
				printf '%s\n' security.protocol=$protocol sasl.mechanism=$mechanism ssl.ca.location=ca.crt sasl.username=ann 'sasl.password=${f:secrets:p}' \
					config.providers=f config.providers.f.class=FileConfigProvider > client
				echo p=$password > secrets
				if topicfs mount --daemon -F client --cache-dir cache kafka://$address remote 2> log; then
					echo "$login" >> remote/logins/append; topicfs umount remote
				else grep -q SASL_AUTHENTICATION_FAILED log; echo refused; fi
			done`, logins...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := mountForTeam(t)
			var right, wrong []string
			for protocol, address := range b.byProtocol {
				for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"} {
					right, wrong = append(right, fmt.Sprint(address, " ", protocol, " ", mechanism, " sécret")), append(wrong, fmt.Sprint(address, " ", protocol, " ", mechanism, " guess"))
				}
			}
			assert.Equal(t, strings.Repeat("refused\n", len(wrong)), logIn(t, b, append(wrong, right...)))
			assert.Equal(t, strings.Join(right, "\n")+"\n", b.ReadFile("mnt/logins/log"))
			assert.NotRegexp(t, "sécret|guess", b.mount.Log()+b.Sh(`cat data/topicfs.* mnt/.topicfs/{users,errors,notices}`))
		})
	}
}

func logInWithFranzGo(t *testing.T, b team, logins []string) (printed string) {
	authority := x509.NewCertPool()
	authority.AppendCertsFromPEM([]byte(b.ReadFile("ca.crt")))
	for _, login := range logins {
		fields := strings.Fields(login)
		auth := scram.Auth{User: "ann", Pass: fields[3]}
		options := []kgo.Opt{kgo.SeedBrokers(fields[0]), kgo.SASL(map[string]sasl.Mechanism{
			"SCRAM-SHA-256": auth.AsSha256Mechanism(), "SCRAM-SHA-512": auth.AsSha512Mechanism(), "PLAIN": plain.Auth{User: "ann", Pass: fields[3]}.AsMechanism(),
		}[fields[2]])}
		if fields[1] == "SASL_SSL" {
			options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: authority}))
		}
		client, err := kgo.NewClient(options...)
		require.NoError(t, err)
		if err := client.Ping(t.Context()); err != nil {
			require.ErrorIs(t, err, kerr.SaslAuthenticationFailed)
			printed += "refused\n"
		} else {
			require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "logins", Value: []byte(login)}).FirstErr())
		}
		client.Close()
	}
	return printed
}

func TestKafkasToolsManageUsersAndACLs(t *testing.T) {
	t.Parallel()
	harness.Need(t, "kcat")
	b := mountForTeam(t)
	b.tool("ConfigCommand", "--alter --entity-type users --entity-name bob --add-config SCRAM-SHA-256=[password=his],SCRAM-SHA-512=[iterations=8192,password=his]")
	b.tool("AclCommand", "--add --allow-principal User:bob --consumer --group g --topic log --resource-pattern-type prefixed")
	assert.Contains(t, b.ReadFile("mnt/.topicfs/acls"), "allow User:bob read topic log*\n")
	assert.Contains(t, b.tool("AclCommand", "--list --topic logins --resource-pattern-type match"), "principal=User:ann, host=*, operation=WRITE, permissionType=ALLOW")
	assert.Regexp(t, "'ann' are .*SCRAM-SHA-256=iterations=4096.* 'bob' are .*SCRAM-SHA-512=iterations=8192", b.tool("ConfigCommand", "--describe --entity-type users"))

	const bob = `kcat -b $SASL -X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=PLAIN -X sasl.username=bob -X sasl.password=his`
	reader := b.Start(`exec ` + bob + ` -G g1 -X auto.offset.reset=earliest -u -q -E logins`)
	shows := func(want string) { harness.Eventually(t, want, func() bool { return reader.Stdout() == want }) }
	b.Sh(`echo one >> mnt/logins/append`)
	shows("one\n")
	b.mount.Reload()
	b.mount.Crash()
	b.Sh(`echo two >> mnt/logins/append`)
	shows("one\ntwo\n")
	assert.Contains(t, b.Try(`echo x | `+bob+` -P -t logins`).Stderr, "authorization failed")

	b.Sh(`echo remove bob >> mnt/.topicfs/users; echo three >> mnt/logins/append`)
	harness.Eventually(t, "the next login to fail", func() bool { return strings.Contains(b.mount.Log(), `the login of "bob" by PLAIN has failed`) })
	shows("one\ntwo\n")
	b.tool("AclCommand", "--remove --force --topic log --resource-pattern-type prefixed")
	assert.NotContains(t, b.ReadFile("mnt/.topicfs/acls"), "topic log*")
}

func TestToolsGetTrueAnswers(t *testing.T) {
	t.Parallel()
	b := mount(t)
	b.Sh(`mkdir mnt/t; seq 5 >> mnt/t/append; echo delete-before 2 > mnt/t/0/ctl`)
	assert.Regexp(t, `LeaderId: 1 .* MaxFollowerLag: 0 .* CurrentVoters: \[\{"id": 1,`, b.tool("MetadataQuorumCommand", "describe --status"))
	assert.Regexp(t, `group.version .* FinalizedVersionLevel: 1 .* transaction.version .* FinalizedVersionLevel: 2`, b.tool("FeatureCommand", "describe"))
	assert.Equal(t, "No partition reassignments found.", b.tool("ReassignPartitionsCommand", "--list"))
	assert.Equal(t, "t:0:2", b.tool("GetOffsetShell", "--topic t --time earliest-local"))
}

// The two networks are what Compose makes of an inner and an outer listener: neither can reach the other's address.
func TestClientsInTwoNetworksEachReachTheirOwnListener(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	harness.Need(t, "root", "unshare", "nsenter", "ip", "kcat")
	box := harness.New(t)
	box.MakeCertificates(nil)
	result := box.StartCmd(exec.Command("unshare", "--net", "bash", "-ec", `
		ip link set lo up
		for n in 1 2; do
			unshare --net sleep 600 & holder[n]=$!
			until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.01; done
			ip link add to$n type veth peer name eth0 netns $!
			ip address add 10.0.$n.1/24 dev to$n; ip link set to$n up
			nsenter --net -t $! sh -ec "ip address add 10.0.$n.2/24 dev eth0; ip link set eth0 up"
		done
		trap 'kill ${holder[*]}' EXIT
		echo ann:secret | topicfs append --create data .topicfs/users
		echo allow ann all topic t from 10.0.1.2$'\n'allow ann read topic t from 10.0.2.0/24 | topicfs append data .topicfs/acls
		topicfs serve --daemon --log-file log data --tls-cert server.crt --tls-key server.key \
			--listen SASL_PLAINTEXT://0.0.0.0:9092 --advertise 10.0.1.1:9092 --listen SASL_SSL://0.0.0.0:9093 --advertise 10.0.2.1:9093
		printf '%s\n' sasl.username=ann sasl.password=secret > client
		printf '%s\n' security.protocol=SASL_PLAINTEXT sasl.mechanism=SCRAM-SHA-512 | cat client - > inner
		printf '%s\n' security.protocol=SASL_SSL sasl.mechanism=PLAIN ssl.ca.location=ca.crt | cat client - > outer
		inner() { nsenter --net -t ${holder[1]} "$@"; }
		outer() { nsenter --net -t ${holder[2]} "$@"; }

		echo across | inner topicfs append --create -F inner kafka://10.0.1.1:9092 t/append
		outer kcat -F outer -b 10.0.2.1:9093 -C -t t -e -q
		outer kcat -F outer -b 10.0.2.1:9093 -L | grep -o 'at [0-9.:]*'
		echo no | outer kcat -F outer -b 10.0.2.1:9093 -P -t t 2>&1 | grep -o 'authorization failed'
		outer topicfs ping SASL_SSL://10.0.2.1:9093
		outer topicfs ping 10.0.1.1:9092 2>&1 | grep -o 'network is unreachable'
		inner topicfs ls -F inner -X sasl.mechanism=PLAIN kafka://10.0.1.1:9092 2>&1 | grep -o UNSUPPORTED_SASL_MECHANISM`)).Wait()
	assert.Equal(t, "across\nat 10.0.2.1:9093\nauthorization failed\nnetwork is unreachable\nUNSUPPORTED_SASL_MECHANISM\n", result.Stdout, result.Stderr)
}

func TestOnlyTheOwnerUsesTheFilesOfUsersAndACLs(t *testing.T) {
	t.Parallel()
	harness.Need(t, "root", "setpriv")
	b := mount(t, "--allow-other")
	b.Sh(`echo ann:secret >> mnt/.topicfs/users; echo allow ann read topic t >> mnt/.topicfs/acls`)
	for _, name := range []string{"users", "acls"} {
		before := b.ReadFile("mnt/.topicfs/" + name)
		for _, script := range []string{`cat $0`, `echo '#' >> $0`} {
			assert.Contains(t, b.Try(`setpriv --reuid 65534 --regid 65534 --clear-groups sh -c "$1" mnt/.topicfs/$2`, script, name).Stderr, "Permission denied")
		}
		for _, script := range []string{`echo '#' > $1`, `chmod 666 $1`} {
			assert.Contains(t, b.Try(script, "mnt/.topicfs/"+name).Stderr, "not permitted")
		}
		assert.Equal(t, before, b.ReadFile("mnt/.topicfs/"+name))
	}
	assert.NotZero(t, b.Try(`/bin/echo bob hunter2 >> mnt/.topicfs/users`).Code)
	b.mount.Stop()
	assert.NotContains(t, b.mount.Log(), "hunter2")
	assert.Empty(t, b.Try(`grep -rl -e hunter2 -e secret data`).Stdout)

	b.Sh(`printf X | dd of=data/topicfs.acls conv=notrunc status=none; echo lost > data/topicfs.users`)
	assert.Regexp(t, `(?s)topicfs.users: both copies.*topicfs.acls: one of`, b.Try(`topicfs check data 2>&1`).Stdout)
	assert.Equal(t, "allow User:ann read topic t\n", b.Sh(`topicfs check --repair data > /dev/null || :; topicfs check data > /dev/null; topicfs cat data .topicfs/{users,acls}`))
}
