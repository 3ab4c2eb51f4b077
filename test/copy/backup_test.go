package copy_test

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

func TestABackupUnderWritersAndCleanersHasTheSameOffsetsAndGroups(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fuse", "jq")
	box := harness.New(t)
	box.Mount("data", "mnt", "-X", "segment.bytes=20000", "-X", "file.delete.delay.ms=0")
	box.Sh(`mkdir -p mnt/{state,events}/groups/g; echo cleanup.policy=compact > mnt/state/config; echo retention.bytes=100000 > mnt/events/config
		chmod 700 mnt/state; chmod 600 mnt/events/config`)
	// Each record's value is its offset.
	load := box.Start(`for ((n = 0; n < 5000000; n += 500)); do
		[ ! -e stop ] || break
		seq $n $((n + 499)) | tee -a mnt/events/append | awk '{print $1 % 700 "\t" $1}' >> mnt/state/append.kv
		for topic in state events; do
			echo clean > mnt/$topic/ctl
			echo "{\"partition\":0,\"next_offset\":$((n + 250))}" > mnt/$topic/groups/g/offsets.jsonl
		done
	done`)
	harness.Eventually(t, "retention has begun", func() bool { return box.Sh(`jq .start_offset mnt/events/status.jsonl`) != "0\n" })

	backUp := func(dir string) {
		result := tryCopy(box, "--groups", "data", dir)
		require.Contains(t, []int{0, 3}, result.Code, result.Stderr)
		assert.Equal(t, result.Code == 3, strings.Contains(result.Stderr, "retention took"))
		assert.Contains(t, box.Sh(`topicfs check $1`, dir), "no problems")
		assert.Equal(t, "true\n", box.Sh(`topicfs cat $1 {state,events}/log.jsonl | jq -s 'all(.offset == (.value | tonumber))'`, dir))
		assert.Equal(t, "700\n", box.Sh(`topicfs cat $1 state/log.kv | cut -f1 | sort -u | wc -l`, dir))
		assert.Equal(t, "250 250\n", box.Sh(`topicfs cat $1 {state,events}/groups/g/offsets.jsonl | jq '.next_offset % 500' | xargs`, dir))
	}
	for i := range 3 {
		backUp("growing")
		backUp("single" + strconv.Itoa(i))
	}
	require.True(t, load.Running(), load.Stderr())
	box.WriteFile("stop", "")
	require.Zero(t, load.Wait().Code)

	backUp("growing")
	backUp("last")
	box.Mount("growing", "grown")
	box.Mount("last", "restored")
	const describe = `cd $1; cat {state,events}/{log.jsonl,groups/g/offsets} | cksum; grep -hv -e '^#' -e retention.ms=-1 {state,events}/config
		jq -c '[.start_offset, .end_offset]' {state,events}/status.jsonl; stat -c %a state events/config`
	assert.Equal(t, box.Sh(describe, "mnt"), box.Sh(describe, "restored"))
	const latest = `cd $1; cat {state,events}/groups/g/{offsets,pending.jsonl} state/keys/*`
	assert.Equal(t, box.Sh(latest, "mnt"), box.Sh(latest, "grown"))
}

func TestAStartFarFromZeroIsKept(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	const start = "10000000001" // inside the batch, which lies past 2^33
	box.Sh(`seq 3 | topicfs append --create own t/append; mkdir -p broker/t-0
		{ printf '\0\0\0\2\x54\x0b\xe4\0'; tail -c +9 own/t-0/*.log; } > broker/t-0/00000000010000000000.log
		printf '0\n1\nt 0 %s\n' $1 > broker/log-start-offset-checkpoint`, start)
	mustCopy(t, box, "broker", "backup")
	assert.Equal(t, read(t, box, "broker", "t/0/log.jsonl"), read(t, box, "backup", "t/0/log.jsonl"))
	assert.Equal(t, start+"\n", box.Sh(`topicfs cat backup t/status.jsonl | jq .start_offset`))
	assert.Contains(t, box.Sh(`topicfs check backup`), "no problems")
}

func TestSettingsAndGroupsFollowTheSourceButYieldToTheDestination(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	const set = `echo "$3" | topicfs append $1 t/$2`
	box.Mount("data", "mnt")
	box.Sh(`mkdir -p mnt/t/groups/{moved,left}; seq 9 >> mnt/t/append; printf 'retention.ms=1000000\nsegment.ms=2000000\nflush.ms=5\n' > mnt/t/config`)
	mustCopy(t, box, "--groups", "data", "backup")
	box.Sh(set, "backup", "config", "retention.ms=-1")
	box.Sh(set, "backup", "groups/left/offsets.jsonl", `{"partition":0,"next_offset":7}`)
	box.Sh(`printf 'retention.ms=3000000\nsegment.ms=4000000\nflush.ms=\n' > mnt/t/config
		echo '{"partition":0,"next_offset":8}' > mnt/t/groups/moved/offsets.jsonl`)
	mustCopy(t, box, "--groups", "data", "backup")
	assert.Equal(t, "partitions=1 retention.ms=-1 segment.ms=4000000\n", box.Sh(`topicfs cat backup t/config | grep -v '^#' | xargs`))
	assert.Equal(t, "9 8 9\n", box.Sh(`topicfs cat backup t/groups/{moved,left}/pending | xargs`))
}

func TestFollowingRidesOutBothSidesAndPicksUpWhatIsNew(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	from, to := listen(t, box, "from"), listen(t, box, "to")
	box.WriteFile("hasty", "default.api.timeout.ms=500\nrequest.timeout.ms=500\n")
	arrives := func(path, want string) {
		t.Helper()
		harness.Eventually(t, path+" holds "+want, func() bool { return box.Try(`topicfs cat to $1 | xargs`, path).Stdout == want+"\n" })
	}
	const add = `echo $3 | topicfs append --create "$1" $2`
	waits := func(p *harness.Process, times int) {
		t.Helper()
		harness.Eventually(t, "the copy waits", func() bool { return strings.Count(p.Stderr(), "the copy waits") >= times })
	}

	to.stop()
	follower := box.StartCmd(copyCommand(box, "--follow", "-F", "hasty", "--dest-config", "hasty", from.source(), to.source()))
	waits(follower, 1)
	to.start(t)
	box.Sh(add, from.source(), "t/0/append", "a")
	arrives("t/0/log", "a")

	to.Kill()
	box.Sh(add, from.source(), "t/0/append", "b")
	waits(follower, 2)
	from.Kill()
	box.Sh(add, "from", "t/config", "partitions=2")
	box.Sh(add, "from", "t/1/append", "c")
	box.Sh(add, "from", "later/append", "d")
	to.start(t)
	waits(follower, 3)
	from.start(t)
	arrives("t/0/log", "a b")
	arrives("t/1/log", "c")
	arrives("later/log", "d")

	follower.Signal(syscall.SIGTERM)
	result := follower.Wait()
	assert.Zero(t, result.Code, result.Stderr)
	assert.Contains(t, result.Stdout, "copied 4 records")
}

func TestATerminalShowsProgress(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	box.Sh(`seq 1000 | topicfs append --create data t/append`)
	terminal := box.Start(`{ until [ -e stop ]; do sleep 0.05; done; printf '\3'; } | script -qfec 'topicfs copy --follow data backup' /dev/null`)
	harness.Eventually(t, "the bar is drawn", func() bool { return strings.Contains(terminal.Stdout(), "1000/1000") })
	box.WriteFile("stop", "")
	assert.Contains(t, terminal.Wait().Stdout, "copied 1000 records")
}
