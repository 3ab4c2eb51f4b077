package test

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/test/internal/harness"
)

// outcomes has what becomes of one record, for each policy and each way in.
//
//   - Stored, with the time of its append (now), or with the timestamp that it brought (own).
//   - Stored and also compressed (zstd), reported as past retention (warn), or truncated and reported (cut).
//   - Set aside and reported (drop).
//   - Refused with nothing stored, for the cause in capitals that refusalCauses explains.
//
// Plain lines and raw values bring neither a key nor a timestamp, and .kv and keys/ bring no timestamp.
// A copy restores what another log has accepted, so it keeps all as it was.
const outcomes = `
policy         append kv    jsonl raw   at-N  keys  staged s.kv  s.jsonl consume Produce copy  command Go
none           now    now   now   now   now   now   now    now   now     now     now     own   now     now
max-bytes      SIZE   SIZE  SIZE  SIZE  SIZE  SIZE  SIZE   SIZE  SIZE    SIZE    SIZE    own   SIZE    SIZE
truncate       cut    SIZE  SIZE  SIZE  cut   SIZE  cut    SIZE  SIZE    cut     SIZE    own   SIZE    SIZE
unfinished     now    now   now   now   now   now   now    now   now     now     now     own   now     now
drop           drop   drop  drop  now   drop  now   drop   drop  drop    drop    now     own   drop    now
keyed          KEY    now   now   KEY   KEY   now   KEY    now   now     KEY     now     own   now     now
keyless        KEY    KEY   KEY   KEY   KEY   now   KEY    KEY   KEY     KEY     KEY     own   KEY     KEY
create-time    now    now   own   now   now   now   now    now   own     now     own     own   own     own
append-time    now    now   now   now   now   now   now    now   now     now     now     own   now     now
too-old        now    now   OLD   now   now   now   now    now   OLD     now     OLD     own   OLD     OLD
too-new        now    now   AHEAD now   now   now   now    now   AHEAD   now     AHEAD   own   AHEAD   AHEAD
expired        now    now   warn  now   now   now   now    now   warn    now     warn    own   warn    warn
zstd           zstd   zstd  zstd  zstd  zstd  zstd  zstd   zstd  zstd    zstd    zstd    own   zstd    zstd
late-max-bytes SIZE   SIZE  SIZE  SIZE  SIZE  SIZE  SIZE   SIZE  SIZE    SIZE    SIZE    own   SIZE    SIZE
late-compact   KEY    KEY   KEY   KEY   KEY   now   KEY    KEY   KEY     KEY     KEY     own   KEY     KEY
late-time-type now    now   now   now   now   now   now    now   now     now     now     own   now     now
late-too-old   now    now   OLD   now   now   now   now    now   OLD     now     OLD     own   OLD     OLD
late-zstd      zstd   zstd  zstd  zstd  zstd  zstd  zstd   zstd  zstd    zstd    zstd    own   zstd    zstd
members        now    now   now   now   now   now   BUSY   BUSY  BUSY    BUSY    now     own   now     now
late-members   now    now   now   now   now   now   BUSY   BUSY  BUSY    BUSY    now     own   now     now
read-only      ROFS   ROFS  ROFS  ROFS  ROFS  ROFS  ROFS   ROFS  ROFS    ROFS    ROFS    own   now     ROFS
`

// refusalCauses has the words by which an error or its report names each cause.
var refusalCauses = map[string]string{
	"max.message.bytes": "SIZE", "needs a key": "KEY", "before.max.ms": "OLD", "after.max.ms": "AHEAD",
	"live members": "BUSY", "read-only": "ROFS", "needs a writable": "ROFS",
}

// policy is the topic's state, and what is special about the record.
type policy struct {
	// config holds from the start. late is set once a way in has begun the record, and before it ends it.
	config, late string
	// The group that some ways commit to has a member from the start, or gets one at the time of late.
	members, lateMembers bool
	// readOnly is for the mount and the Go API. The commands have no such mode.
	readOnly bool

	keyless, unfinished bool
	age                 time.Duration // of the record's timestamp, or 0 if it brings none
}

var policies = map[string]policy{
	"none":           {},
	"max-bytes":      {config: "max.message.bytes=200"},
	"truncate":       {config: "max.message.bytes=200\noversize.line.policy=truncate"},
	"unfinished":     {unfinished: true},
	"drop":           {config: "unfinished.line.policy=drop", unfinished: true},
	"keyed":          {config: "cleanup.policy=compact"},
	"keyless":        {config: "cleanup.policy=compact", keyless: true},
	"create-time":    {age: time.Minute},
	"append-time":    {config: "message.timestamp.type=LogAppendTime", age: time.Minute},
	"too-old":        {config: "message.timestamp.before.max.ms=30000", age: time.Minute},
	"too-new":        {config: "message.timestamp.after.max.ms=1000", age: -30 * time.Minute},
	"expired":        {config: "retention.ms=3600000", age: 2 * time.Hour},
	"zstd":           {config: "compression.type=zstd"},
	"late-max-bytes": {late: "max.message.bytes=200"},
	"late-compact":   {late: "cleanup.policy=compact", keyless: true},
	"late-time-type": {late: "message.timestamp.type=LogAppendTime", age: time.Minute},
	"late-too-old":   {late: "message.timestamp.before.max.ms=30000", age: time.Minute},
	"late-zstd":      {late: "compression.type=zstd"},
	"members":        {members: true},
	"late-members":   {lateMembers: true},
	"read-only":      {readOnly: true},
}

// Each way sends the attempt's record, and calls midway as late as it can before the record is final.
var waysIn = map[string]func(*attempt) error{
	"append":  func(a *attempt) error { return a.writeFile("append", a.line(a.value)) },
	"kv":      func(a *attempt) error { return a.writeFile("append.kv", a.kv()) },
	"jsonl":   func(a *attempt) error { return a.writeFile("append.jsonl", a.jsonl()) },
	"raw":     func(a *attempt) error { return a.writeFile("append.raw", a.value) },
	"at-N":    func(a *attempt) error { return a.writeFile("0/append.at-0", a.line(a.value)) },
	"keys":    func(a *attempt) error { return a.writeFile("keys/k", a.value) },
	"staged":  func(a *attempt) error { return a.stage("append.staged", a.line(a.value)) },
	"s.kv":    func(a *attempt) error { return a.stage("append.kv.staged", a.kv()) },
	"s.jsonl": func(a *attempt) error { return a.stage("append.jsonl.staged", a.jsonl()) },
	"consume": (*attempt).consume,
	"Produce": (*attempt).produce,
	"copy":    (*attempt).copy,
	"command": (*attempt).command,
	"Go":      (*attempt).goAPI,
}

func TestEveryWayInMeetsEveryPolicy(t *testing.T) {
	t.Parallel()
	rows := strings.Split(strings.TrimSpace(outcomes), "\n")
	ways := strings.Fields(rows[0])[1:]
	require.Len(t, ways, len(waysIn))
	require.Len(t, rows[1:], len(policies))
	for column, way := range ways {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			box := harness.New(t)
			mount := box.Mount("data", "mnt", "--listen", "0")
			box.Sh("mkdir mnt/in; echo job > mnt/in/append")
			for number, row := range rows[1:] {
				cells := strings.Fields(row)
				t.Run(cells[0], func(t *testing.T) {
					require.Contains(t, policies, cells[0])
					a := &attempt{policy: policies[cells[0]], t: t, box: box, mount: mount, name: fmt.Sprintf("topic%02d", number)}
					a.prepare(way)
					a.expect(cells[1+column], waysIn[way](a))
				})
			}
		})
	}
}

// attempt is one cell of the table. It has a topic and a group on the topic "in", both of one name.
type attempt struct {
	policy
	t     *testing.T
	box   *harness.Box
	mount *harness.Mount
	name  string

	key       []byte
	value     string
	timestamp time.Time

	midwayAt time.Time
	commits  bool            // the way moves the group together with the record
	told     strings.Builder // what it has reported outside .topicfs/errors
}

func (a *attempt) prepare(way string) {
	a.value = strings.Repeat("v", 500)
	if !a.keyless {
		a.key = []byte("k")
	}
	if a.age != 0 {
		a.timestamp = time.Now().Add(-a.age)
	}
	require.NoError(a.t, errors.Join(os.Mkdir(a.mount.Path(a.name), 0o755), os.Mkdir(a.groupFile(""), 0o755)))
	if way == "keys" { // only a compacted topic has keys/
		a.configure("cleanup.policy=compact,delete")
	}
	a.configure(a.config)
	if a.members {
		a.join()
	}
	if a.readOnly {
		flags := a.mount.Flags
		a.mount.Flags = []string{"--read-only"}
		a.mount.Restart()
		a.t.Cleanup(func() {
			a.mount.Flags = flags
			a.mount.Restart()
		})
	}
}

func (a *attempt) groupFile(name string) string { return a.mount.Path("in/groups", a.name, name) }

func (a *attempt) configure(config string) {
	if config != "" {
		require.NoError(a.t, os.WriteFile(a.mount.Path(a.name, "config"), []byte(config+"\n"), 0))
	}
}

func (a *attempt) client(options ...kgo.Opt) *kgo.Client {
	// Without retries, a client closes at once when its mount has been restarted on another port.
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(a.mount.ListenAddress()), kgo.RequestRetries(0))...)
	require.NoError(a.t, err)
	a.t.Cleanup(client.Close)
	return client
}

func (a *attempt) join() {
	member := a.client(kgo.ConsumerGroup(a.name), kgo.ConsumeTopics("in"), kgo.DisableAutoCommit())
	ctx, cancel := context.WithTimeout(a.t.Context(), harness.Patience)
	defer cancel()
	require.Len(a.t, member.PollFetches(ctx).Records(), 1)
}

func (a *attempt) midway() {
	a.configure(a.late)
	if a.lateMembers {
		a.join()
	}
	time.Sleep(2 * time.Millisecond) // so that a timestamp from before differs from all later ones
	a.midwayAt = time.Now().Truncate(time.Millisecond)
}

func (a *attempt) line(text string) string {
	if a.unfinished {
		return text
	}
	return text + "\n"
}

func (a *attempt) kv() string { return a.line(string(a.key) + "\t" + a.value) }

func (a *attempt) jsonl() string {
	object := map[string]any{"value": a.value}
	if a.key != nil {
		object["key"] = string(a.key)
	}
	if !a.timestamp.IsZero() {
		object["timestamp"] = a.timestamp.UnixMilli()
	}
	text, err := json.Marshal(object)
	require.NoError(a.t, err)
	return a.line(string(text))
}

func (a *attempt) writeFile(name, text string) error {
	file, err := os.OpenFile(a.mount.Path(a.name, name), os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	if _, err = file.WriteString(text[:len(text)-1]); err == nil {
		a.midway()
		_, err = file.WriteString(text[len(text)-1:])
	}
	return errors.Join(err, file.Close())
}

func (a *attempt) stage(name, text string) error {
	a.commits = true
	staged, err := os.OpenFile(a.mount.Path(a.name, name), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer staged.Close()
	token, err := bufio.NewReader(staged).ReadString('\n')
	require.NoError(a.t, err)
	commit, err := os.OpenFile(a.groupFile("commit.staged"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer commit.Close()
	if _, err = staged.WriteString(text); err == nil {
		a.midway()
		_, err = fmt.Fprintln(commit, strings.TrimSpace(token), 0, 0)
	}
	return err
}

func (a *attempt) consume() error {
	a.commits = true
	a.box.WriteFile("output", a.line(a.value))
	const command = "cat output; touch $0.begun; until [ -e $0.go ]; do sleep 0.01; done"
	worker := a.box.Start(`topicfs consume "$1" --output "mnt/$2/append" -- sh -c "$3" "$2"`, a.groupFile(""), a.name, command)
	harness.Eventually(a.t, "the command's output", func() bool {
		_, err := os.Stat(a.box.Path(a.name + ".begun"))
		return err == nil || !worker.Running()
	})
	a.midway()
	a.box.WriteFile(a.name+".go", "")
	return a.ended(worker.Wait())
}

func (a *attempt) ended(result harness.Result) error {
	a.told.WriteString(result.Stderr)
	if result.Code != 0 {
		return fmt.Errorf("exit status %d", result.Code)
	}
	return nil
}

func (a *attempt) produce() error {
	if a.readOnly {
		return a.ended(a.box.Try("topicfs mount data other --read-only --listen 0"))
	}
	client := a.client(kgo.ProducerBatchCompression(kgo.NoCompression()))
	a.midway()
	ctx, cancel := context.WithTimeout(a.t.Context(), harness.Patience)
	defer cancel()
	return client.ProduceSync(ctx, &kgo.Record{Topic: a.name, Key: a.key, Value: []byte(a.value), Timestamp: a.timestamp}).FirstErr()
}

// unmounted is for the ways that need the data folder to themselves.
func (a *attempt) unmounted(send func() error) error {
	a.midway()
	a.mount.Stop()
	defer a.mount.Start()
	return send()
}

func (a *attempt) copy() error {
	a.timestamp = cmp.Or(a.timestamp, time.Now().Add(-time.Second))
	a.box.Sh(`printf %s "$2" | topicfs append --create origin "$1/append.jsonl"`, a.name, a.jsonl())
	return a.unmounted(func() error { return a.ended(a.box.Try(`topicfs copy origin data "$1"`, a.name)) })
}

func (a *attempt) command() error {
	return a.unmounted(func() error {
		return a.ended(a.box.Try(`printf %s "$2" | topicfs append data "$1/append.jsonl"`, a.name, a.jsonl()))
	})
}

func (a *attempt) goAPI() error {
	return a.unmounted(func() error {
		ctx, log := a.t.Context(), slog.New(slog.NewTextHandler(&a.told, nil))
		e, err := engine.Open(ctx, a.box.Path("data"), engine.Options{ReadOnly: a.readOnly, Log: log})
		require.NoError(a.t, err)
		topic, err := e.Topic(ctx, a.name)
		require.NoError(a.t, err)
		return errors.Join(topic.Append(ctx, 0, &engine.Record{Key: a.key, Value: []byte(a.value), Time: a.timestamp}), e.Close())
	})
}

func (a *attempt) expect(want string, sendErr error) {
	// What a close ends is stored or reported a moment after the close has returned.
	got, reports := a.outcome(sendErr)
	for deadline := time.Now().Add(5 * time.Second); got != want && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
		got, reports = a.outcome(sendErr)
	}
	assert.Equal(a.t, want, got, "%s", reports)
	moved := a.box.ReadFile(a.groupFile("pending")) == ""
	assert.Equal(a.t, a.commits && sendErr == nil, moved, "whether the group has moved")
	assert.Subset(a.t, strings.Fields(a.box.ReadFile(a.mount.Path(a.name, "config"))), strings.Fields(a.config+"\n"+a.late))
}

func (a *attempt) outcome(sendErr error) (outcome, reports string) {
	reports = fmt.Sprintln(sendErr, a.told.String())
	for line := range strings.Lines(a.box.ReadFile(a.mount.Path(".topicfs/errors"))) {
		if strings.Contains(line, a.name) {
			reports += line
		}
	}
	reported := func(words string) bool { return strings.Contains(reports, words) }
	log := a.box.ReadFile(a.mount.Path(a.name, "log.jsonl"))
	switch {
	case log == "" && sendErr != nil:
		var causes []string
		for words, cause := range refusalCauses {
			if reported(words) {
				causes = append(causes, cause)
			}
		}
		slices.Sort(causes)
		return strings.Join(causes, "+"), reports
	case log == "" && reported("unfinished.line.policy is drop"):
		return "drop", reports
	case log == "" || sendErr != nil:
		return "the call and the log disagree", reports
	}
	var stored struct {
		Value     string
		Timestamp int64
	}
	require.NoError(a.t, json.Unmarshal([]byte(log), &stored))
	own := stored.Timestamp == a.timestamp.UnixMilli()
	switch {
	case !own && (stored.Timestamp < a.midwayAt.UnixMilli() || stored.Timestamp > time.Now().UnixMilli()):
		return "stamped at another time", reports
	case stored.Value != a.value && strings.HasPrefix(a.value, stored.Value) && reported("was cut to"):
		return "cut", reports
	case stored.Value != a.value:
		return "changed without a report", reports
	case batch.Batch(a.box.ReadFile("data/"+a.name+"-0/00000000000000000000.log")).Codec() == batch.Zstd:
		return "zstd", reports
	case reported("past retention"):
		return "warn", reports
	case own:
		return "own", reports
	}
	return "now", reports
}
