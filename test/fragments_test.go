package test

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// endlessWriters write without end, and with writes that end in mid-record. Each whole record's value ends in END.
var endlessWriters = map[string]string{
	"append":       `exec awk 'BEGIN { for (;;) printf "%d ab END\n", i++ }' >> mnt/$1/append`,
	"append.kv":    `exec awk 'BEGIN { for (;;) printf "k%d\tabc END\n", i++ }' >> mnt/$1/append.kv`,
	"append.jsonl": `exec awk 'BEGIN { for (;;) printf "{\"value\":\"%d END\"}\n", i++ }' >> mnt/$1/append.jsonl`,
	"append.raw":   `while { printf 'a '; printf 'b '; printf END; } >> mnt/$1/append.raw; do :; done`,
	"keys":         `echo cleanup.policy=compact > mnt/$1/config; while { printf 'a '; printf 'b '; printf END; } > mnt/$1/keys/k; do :; done`,
}

func TestKilledWritersAndStopsLeaveOnlyWholeRecords(t *testing.T) {
	t.Parallel()
	harness.Need(t, "awk", "jq")
	rounds := 2
	if harness.Soak() {
		rounds = 100
	}
	random := rand.New(rand.NewPCG(1, 2))
	box := harness.New(t)
	mount := box.Mount("data", "mnt")
	causes := ""
	for round := range 2 * rounds {
		var writers []*harness.Process
		for file, script := range endlessWriters {
			require.NoError(t, os.Mkdir(mount.Path(file), 0o755))
			writers = append(writers, box.Start(script, file))
		}
		for file := range endlessWriters {
			harness.Eventually(t, "a record from "+file, func() bool {
				info, err := os.Stat(mount.Path(file, "log"))
				return err == nil && info.Size() > 0
			})
		}
		time.Sleep(time.Duration(random.Int64N(int64(20 * time.Millisecond))))
		if round%2 == 0 {
			mount.Stop()
		}
		for _, writer := range writers {
			writer.Signal([]syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGHUP}[random.IntN(3)])
			writer.Wait()
		}
		if round%2 == 0 {
			mount.Start()
		}
		causes += box.Sh(`cat mnt/*/status > /dev/null; [ ! -e data/topicfs.unfinished ] || jq -r .cause data/topicfs.unfinished`)
		for file := range endlessWriters {
			assert.Empty(t, box.Sh(`sed -n '/ END$/!p' mnt/$1/log; echo delete > mnt/$1/ctl`, file), "round %d, %s", round, file)
		}
	}
	assert.Contains(t, causes, "topicfs stopped while the file was open")
	assert.Contains(t, causes, "its writer was killed by SIG")
}

func TestOnlyTheWritersOwnDeathDropsAFragment(t *testing.T) {
	t.Parallel()
	harness.Need(t, "python3", "node")
	const die = `sh -c 'printf "$0"; kill -9 $$'`
	for script, want := range map[string]string{
		`printf a >> append`:                                                                     "a\n",
		`{ printf a; /bin/true; echo b; } >> append`:                                             "ab\n",
		`sh -c 'printf a; exit 9' >> append`:                                                     "a\n",
		`{ printf a; ` + die + ` ''; echo b; } >> append`:                                        "ab\n",
		`{ /usr/bin/printf a; ` + die + ` ''; } >> append`:                                       "a\n",
		die + ` 'a\nhalf' >> append`:                                                             "a\n",
		`{ ` + die + ` half; echo b; } >> append`:                                                "b\n",
		`bash -c 'exec 3>> append; printf half >&3; kill -9 $$'`:                                 "",
		`{ printf a; ` + die + ` b; printf c; } >> append.raw`:                                   "",
		`node -e 'require("fs").writeSync(1, "a")' >> append`:                                    "a\n",
		`node -e 'require("fs").write(1, "half", () => process.kill(process.pid, 9))' >> append`: "",
		// The child closes its copy inside execve.
		`python3 -c 'import os; f = open("append", "a"); f.write("a"); f.flush(); os.execv("/bin/true", ["true"])'`: "a\n",
	} {
		box, _ := harness.MountWithTopic(t)
		box.Try(`cd mnt/t; ` + script)
		assert.Equal(t, want, box.ReadFile("mnt/t/log"), script)
		box.Close()
	}
}

func TestAKilledWriterChangesNoKeySettingOrCommit(t *testing.T) {
	t.Parallel()
	box, _ := harness.MountWithTopic(t)
	box.Sh(`cd mnt/t; seq 20 >> append; mkdir groups/g; echo cleanup.policy=compact > config; echo old > keys/k`)
	const state = `cd mnt/t; cat keys/k config groups/g/offsets`
	before := box.Sh(state)
	box.Try(`cd mnt/t; die() { sh -c 'printf "$0"; kill -9 $$' "$1"; }
		die half > keys/k; die '' > keys/k; die half >> keys/k; die retention.ms=1 > config; die '0 1' > groups/g/commit`)
	assert.Equal(t, before, box.Sh(state))
	assert.Contains(t, box.ReadFile("mnt/.topicfs/errors"), "an unfinished value of 4 bytes was not stored: its writer was killed by SIGKILL")
	assert.Contains(t, box.ReadFile("mnt/.topicfs/metrics"), `topicfs_fragments_dropped_total{topic="t"} 5`)
}

func TestFragmentsAreKeptAsideWithinABound(t *testing.T) {
	t.Parallel()
	const fragmentBytes, keptBytes, fileBytes = 5 << 20, 4 << 20, 32 << 20
	box, mount := harness.MountWithTopic(t, "-X", "unfinished.line.policy=drop", "-X", "max.message.bytes=8MiB")
	for range 9 {
		require.NoError(t, os.WriteFile(mount.Path("t/append"), []byte(strings.Repeat("x", fragmentBytes)), 0))
	}
	box.Sh(`printf 'whole\n\xff' >> mnt/t/append; printf '{"value":' >> mnt/t/append.jsonl`)
	assert.Equal(t, "whole\n", box.ReadFile("mnt/t/log"))
	assert.LessOrEqual(t, len(box.ReadFile("data/topicfs.unfinished.old")), fileBytes)
	var kept []string
	for line := range strings.Lines(box.ReadFile("data/topicfs.unfinished")) {
		var entry struct {
			Path, Value string
			Size        int
			Binary      []byte `json:"value_base64"`
		}
		require.NoError(t, json.Unmarshal([]byte(line), &entry))
		value := entry.Value + string(entry.Binary)
		kept = append(kept, fmt.Sprintf("%s %d %d %.9q", entry.Path, entry.Size, len(value), value))
	}
	large := fmt.Sprintf(`t/append %d %d "xxxxxxxxx"`, fragmentBytes, keptBytes)
	assert.Equal(t, []string{large, large, `t/append 1 1 "\xff"`, `t/append.jsonl 9 9 "{\"value\":"`}, kept)
}

func TestAnOversizeLineIsCutWhereTheTopicSaysSo(t *testing.T) {
	t.Parallel()
	box, _ := harness.MountWithTopic(t)
	box.WriteFile("in", "first\n"+strings.Repeat("é", 5000)+"\nlast\n")
	box.Sh(`echo max.message.bytes=1001 > mnt/t/config`)
	assert.Contains(t, box.Try(`cat in >> mnt/t/append`).Stderr, "Message too long")
	box.Sh(`echo oversize.line.policy=truncate > mnt/t/config; cat in >> mnt/t/append; dd if=in bs=77 status=none >> mnt/t/append`)
	cut := "first\n" + strings.Repeat("é", 465) + "\nlast\n"
	assert.Equal(t, "first\n"+cut+cut, box.ReadFile("mnt/t/log"))
	assert.Contains(t, box.ReadFile("mnt/.topicfs/errors"), "was cut to its first 930 bytes")
	assert.Contains(t, box.ReadFile("mnt/.topicfs/metrics"), `topicfs_lines_truncated_total{topic="t"} 2`)
	assert.Contains(t, box.Try(`sed 's/^/k\t/' in >> mnt/t/append.kv`).Stderr, "Message too long", "only plain lines are cut")
}

func TestAFollowerThatIsBehindEndsBetweenRecords(t *testing.T) {
	t.Parallel()
	for _, view := range []string{"log.follow", "log.jsonl.follow"} {
		for _, end := range []string{"topicfs umount mnt", "echo delete > mnt/t/ctl"} {
			box, mount := harness.MountWithTopic(t)
			box.Sh(`seq -f '%09.0f END' 100000 >> mnt/t/append`)
			follow := harness.OpenFile(t, mount.Path("t", view), os.O_RDONLY)
			_, err := io.ReadFull(follow, make([]byte, 5000))
			require.NoError(t, err)
			ending := box.Start(end)
			harness.Eventually(t, end, func() bool { _, err := os.Stat(mount.Path("t/log")); return err != nil })
			// On a slow machine the daemon may have gone, and an error is no false end.
			if rest, err := io.ReadAll(follow); err == nil {
				assert.Regexp(t, `END("})?\n$`, string(rest[max(len(rest)-20, 0):]), "%s, %s", view, end)
			}
			require.NoError(t, follow.Close())
			assert.Zero(t, ending.Wait().Code)
			box.Close()
		}
	}
}
