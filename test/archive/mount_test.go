package archive

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/test/internal/harness"
)

// mountTiered mounts a folder whose topic t has the numbers up to 200,000, most of them only in the archive.
func mountTiered(t *testing.T, flags ...string) (*server, *harness.Box, *harness.Mount) {
	t.Parallel()
	minio := startMinIO(t)
	box := boxFor(t, minio.address)
	mount := box.Mount("data", "mnt", append(flags, "--archive", place)...)
	box.Sh(`mkdir mnt/t; printf 'segment.bytes=500000\nlocal.retention.bytes=0\n' > mnt/t/config; seq 200000 | tee want >> mnt/t/append`)
	harness.Eventually(t, "the segments to leave the disk", func() bool { return box.Sh(`echo data/t-0/*.log | wc -w`) == "1\n" })
	awaitState(t, box, "mnt", "current")
	return minio, box, mount
}

func TestClientsFetchWhatHasLeftTheDisk(t *testing.T) {
	harness.Need(t, "kcat")
	_, box, mount := mountTiered(t, "--listen", "0")
	box.Sh(`kcat -b $1 -C -t t -e -q | cmp - want`, mount.ListenAddress())
	assert.Equal(t, "12346\n", box.Sh(`kcat -b $1 -C -t t -o 12345 -c 1 -q`, mount.ListenAddress()))
	assert.Equal(t, "t [0] offset 0\n", box.Sh(`kcat -b $1 -Q -t t:0:1000`, mount.ListenAddress()))

	client, err := kgo.NewClient(kgo.SeedBrokers(mount.ListenAddress()))
	require.NoError(t, err)
	defer client.Close()
	const earliestLocal, latestTiered, earliestPending = -4, -5, -6
	firstFile := box.Sh(`echo -n $((10#$(basename data/t-0/*.log .log)))`)
	for timestamp, want := range map[int64]string{earliestLocal: firstFile, latestTiered: "199999", earliestPending: "200000"} {
		request := kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: timestamp}}},
		}}
		response, err := request.RequestWith(t.Context(), client)
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(response.Topics[0].Partitions[0].Offset), timestamp)
	}
}

func TestAnErasureReachesCompressedRecordsThatHaveLeftTheDiskAndTheirHistory(t *testing.T) {
	harness.Need(t, "resend")
	_, box, mount := mountTiered(t, "-X", "compression.type=zstd")
	box.Sh(`test ! -e data/t-0/00000000000000000000.log; date +%s%3N > then; topicfs cat --as-of $(cat then) $archive t/log | cmp - want; echo 'erase 12345' > mnt/t/0/ctl`)
	mount.Crash()
	awaitState(t, box, "mnt", "current")
	box.Sh(`sed -i 12346d want; cmp mnt/t/log want; topicfs cat --as-of $(cat then) $archive t/log | cmp - want; topicfs check $archive`)
	assert.Empty(t, box.Sh(`grep -v 'server' mnt/.topicfs/errors || true`))
}

func TestARestoreHasTheLatestUsersAndACLs(t *testing.T) {
	t.Parallel()
	harness.Need(t, "kcat")
	box := boxFor(t, startMinIO(t).address)
	mount := box.Mount("data", "mnt", "--archive", place, "-X", "archive.sync=true")
	then := box.Sh(`mkdir mnt/t; printf '%s\n' ann:secret bob:secret >> mnt/.topicfs/users
		printf 'allow %s read topic t\n' ann bob >> mnt/.topicfs/acls
		echo kept >> mnt/t/append; sync mnt/t/append; sleep 0.01; date +%FT%T.%3NZ; sleep 0.01`)
	box.Sh(`echo later >> mnt/t/append; echo remove bob >> mnt/.topicfs/users; echo remove allow bob read topic t >> mnt/.topicfs/acls`)
	mount.Kill() // at once, since those writes have waited for the archive

	box.Sh(`rm -r data; topicfs restore --as-of $1 $2 data`, strings.TrimSpace(then), place)
	address := box.Mount("data", "restored", "--listen", "SASL_PLAINTEXT://0").ListenAddress()
	assert.Equal(t, "ann\nallow User:ann read topic t\n", box.Sh(`cut -d: -f1 restored/.topicfs/users | uniq; cat restored/.topicfs/acls`))
	assert.Equal(t, "kept\n", box.Sh(`kcat -b $1 -X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=PLAIN -X sasl.username=ann -X sasl.password=secret -C -t t -e -q`, address))
}

func TestAStalledStoreHoldsUpOnlyThoseWhoNeedIt(t *testing.T) {
	minio, box, mount := mountTiered(t, "--listen", "0", "-X", "archive.timeout.ms=90s")
	box.Sh(`mkdir mnt/other`)
	box.Sh(`gets() { grep 'requests_total{request="get"}' mnt/.topicfs/metrics || :; }; topicfs reload mnt; before=$(gets)
		ls -l mnt/t/{,0/}log mnt/t/0/parts; tail -n 1 mnt/t/{,0/}log; test "$(gets)" = "$before"`) // none of that needs an old record

	minio.process.Signal(syscall.SIGSTOP)
	defer minio.process.Signal(syscall.SIGCONT)
	box.Timeout = 25 * time.Second // well below what a request stalls for

	// Each waits in another kind of request.
	for _, reader := range []string{"cat mnt/t/log", "cat mnt/t/0/offset/5000", "stat mnt/t/log.jsonl", "cat mnt/t/0/log.follow"} {
		assert.Equal(t, 124, box.Try("timeout -s INT 0.5 "+reader).Code, reader)
	}
	waiting := box.Start(`cat mnt/t/log`)
	assert.Equal(t, "200000\nnew\n", box.Sh(`echo new | tee -a want mnt/other/append >> mnt/t/append; sync mnt/t/append; tail -n 2 mnt/t/0/log`))
	assert.Contains(t, box.Sh(`cat mnt/t/status`), "200001")
	assert.Regexp(t, `topicfs_archive_lag_seconds [1-9]|topicfs_archive_lag_seconds 0\.\d`, box.Sh(`cat mnt/.topicfs/metrics`))

	client, err := kgo.NewClient(kgo.SeedBrokers(mount.ListenAddress()), kgo.ConsumeTopics("t", "other"))
	require.NoError(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), box.Timeout)
	defer cancel()
	fetched := client.PollFetches(ctx)
	require.NoError(t, fetched.Err())
	assert.Equal(t, "other", fetched.Records()[0].Topic, "one client's other partitions")

	mount.Reload()
	minio.process.Signal(syscall.SIGCONT)
	result := waiting.Wait()
	require.Zero(t, result.Code, result.Stderr)
	assert.True(t, strings.HasPrefix(box.ReadFile("want"), result.Stdout) && len(result.Stdout) > 1_000_000)
	awaitState(t, box, "mnt", "current")
	box.Sh(`topicfs cat "$archive" t/log | cmp - want`)
}

func TestUmountSaysWhenTheArchiveIsBehindAndTheNextMountCatchesUp(t *testing.T) {
	minio, box, mount := mountTiered(t, "-X", "archive.timeout.ms=2s")
	minio.process.Kill()
	box.Sh(`echo late | tee -a want >> mnt/t/append`)
	awaitState(t, box, "mnt", "failing")
	assert.Contains(t, box.ReadFile("mnt/.topicfs/archive"), "connection refused")
	assert.Contains(t, box.ReadFile("mnt/.topicfs/metrics"), `topicfs_archive_state{state="failing"} 1`)
	assert.Contains(t, box.Try(`cat mnt/t/log`).Stderr, "Connection timed out")

	result := box.Try(`topicfs umount mnt`)
	assert.Equal(t, 1, result.Code)
	assert.Regexp(t, "on the disk, but not yet in the archive.*connection refused.*next opened for writing", result.Stderr)
	mount.Wait()

	mount.Flags = nil // the folder remembers
	mount.Start()
	box.Sh(`echo later | tee -a want >> mnt/t/append`)
	minio.start(t)
	awaitState(t, box, "mnt", "current")
	box.Sh(`topicfs cat "$archive" t/log | cmp - want; cmp mnt/t/log want`)
}

func TestReloadsAndCrashesLoseNothingThatASyncHasAcknowledged(t *testing.T) {
	harness.Need(t, "resend")
	_, box, mount := mountTiered(t, "-X", "archive.sync=true")
	follower := box.Mount(place, "far")
	tail := box.Start(`exec tail -n 0 -f far/t/0/log`)
	cold := harness.OpenFile(t, mount.Path("t/0/log"), os.O_RDONLY)
	writer := box.Start(`exec 3>> mnt/t/append; for ((i = 1; ; i++)); do echo line$i >&3; sync mnt/t/append; echo $i; test -e stop && break; done`)
	for round := range 6 {
		lines := strings.Count(writer.Stdout(), "\n")
		harness.Eventually(t, "the writer", func() bool { return strings.Count(writer.Stdout(), "\n") > lines+3 })
		[]func(){mount.Reload, mount.Crash, follower.Reload}[round%3]()
		got := make([]byte, 6)
		_, err := cold.ReadAt(got, int64(round)*200_000)
		require.NoError(t, err)
		assert.Equal(t, box.ReadFile("want")[round*200_000:][:6], string(got))
	}
	box.WriteFile("stop", "")
	result := writer.Wait()
	require.Zero(t, result.Code, result.Stderr)
	count := strings.Count(result.Stdout, "\n")
	mount.Kill()
	box.Sh(`topicfs cat "$archive" t/0/offset/200000- | cmp - <(seq -f line%g $1)`, fmt.Sprint(count))
	harness.Eventually(t, "tail -f elsewhere", func() bool { return strings.HasSuffix(tail.Stdout(), fmt.Sprintf("line%d\n", count)) })
	mount.Start()
}

func TestTwoWritersRaceForOneArchive(t *testing.T) {
	t.Parallel()
	box := boxFor(t, startMinIO(t).address)
	assert.Equal(t, "1\n", box.Sh(`
		for name in a b c d; do topicfs mount --daemon -X archive.sync=true --archive "$archive" $name.data $name 2> $name.error & done; wait
		grep -L 'archive of another data folder' *.error | cut -c1 > winner; wc -l < winner`))
	box.Sh(`ln -s $(cat winner) old; mkdir old/t`)

	writer := box.Start(`i=0; while echo $((++i)) >> old/t/append && sync old/t/append; do echo $i; done`)
	harness.Eventually(t, "the writer", func() bool { return len(writer.Stdout()) > 50 })
	box.Sh(`topicfs restore "$archive" new.data`)
	result := writer.Wait()
	assert.Contains(t, result.Stderr, "Read-only file system")
	assert.Regexp(t, `state=fenced\n(.*\n)+trouble=.*/new.data \(\w+\) has taken over`, box.ReadFile("old/.topicfs/archive"))
	assert.Equal(t, 1, box.Try(`topicfs umount $(cat winner)`).Code)
	assert.Equal(t, result.Stdout+"new\n", box.Sh(`echo new | topicfs append new.data t/append; topicfs cat "$archive" t/log`))
}

func TestAStoreThatIgnoresConditionsIsRefused(t *testing.T) {
	t.Parallel()
	rclone := startRclone(t)
	box := boxFor(t, rclone.address)
	result := box.Try(`topicfs mount --daemon --archive "$archive" data mnt`)
	assert.Equal(t, 1, result.Code)
	assert.Contains(t, result.Stderr, "ignores If-None-Match")
	assert.Empty(t, rclone.box.Sh(`find objects -type f`))
	box.Sh(`topicfs mount --daemon data mnt; test ! -e mnt/.topicfs/archive; topicfs umount mnt`)
}

func TestKeysComeFromAWSsFilesAndReachNeitherTheFolderALogNorPs(t *testing.T) {
	t.Parallel()
	minio := startMinIO(t)
	box := boxFor(t, minio.address)
	box.WriteFile("credentials", fmt.Sprintf("[backup]\naws_access_key_id = %s\naws_secret_access_key = %s\n", accessKey, secretKey))
	box.WriteFile("config", fmt.Sprintf("[profile backup]\nendpoint_url = http://%s\n", minio.address))
	printed := box.Sh(`
		AWS_SECRET_ACCESS_KEY=wrong-$1 topicfs mount --daemon --archive "$archive" data mnt 2>&1 && exit 1
		topicfs mount --archive s3://key:$1@bucket/prefix data mnt 2>&1 && exit 1
		topicfs ls "s3://bucket/prefix?secret=$1" 2>&1 && exit 1
		topicfs ls s3://absent/prefix 2>&1 && exit 1
		unset AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_ENDPOINT_URL
		export AWS_PROFILE=backup AWS_CONFIG_FILE=config AWS_SHARED_CREDENTIALS_FILE=credentials
		topicfs mount --daemon --log-file log --archive "$archive" data mnt 2>&1
		cp credentials renewed; sed -i s/$1/expired/ credentials
		topicfs reload mnt; mkdir mnt/t; echo hi >> mnt/t/append
		until grep state=failing mnt/.topicfs/archive; do sleep 0.1; done
		mv renewed credentials
		cat /proc/$(cat mnt/.topicfs/pid)/cmdline /proc/$(cat mnt/.topicfs/server.pid)/cmdline mnt/.topicfs/{config,archive,errors}
		topicfs umount mnt; topicfs cat "$archive" t/log; cat log; find data -type f -exec cat {} +`, secretKey)
	assert.NotContains(t, printed, secretKey)
	for _, want := range []string{"SignatureDoesNotMatch", "check the AWS credentials", "with no keys, server or options", "make the bucket first", "hi\n"} {
		assert.True(t, strings.Contains(printed, want), want)
	}
}
