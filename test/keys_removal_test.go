package test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/test/internal/harness"
)

func TestARecursiveRemovalTakesNothing(t *testing.T) {
	t.Parallel()
	harness.Need(t, "busybox", "python3")
	const contents = `cat mnt/t/log.jsonl; ls $K mnt/t/groups`
	box, _ := mountWithKeys(t)
	for _, removal := range []string{
		`rm -rf mnt/t`,
		`rm -rf mnt/t/*`,
		`rm -rf mnt`,
		`busybox rm -rf mnt/t`,
		harness.Uutils(t) + ` rm -rf mnt/t`,
		`find mnt/t -delete`,
		`find mnt/t -mindepth 1 -delete`,
		`find mnt/t -type f -delete`,
		`busybox find mnt/t -mindepth 1 -delete`,
		`python3 -c 'import shutil; shutil.rmtree("mnt/t")'`,
		`python3 -c 'import shutil; shutil.rmtree("mnt/t", ignore_errors=True)'`,
	} {
		before := box.Sh(`mkdir -p mnt/t; printf 'cleanup.policy=compact\npartitions=2\n' > mnt/t/config
			mkdir -p mnt/t/groups/{g,h}; echo 1 > $K/a; echo 2 > $K/b; ` + contents)
		result := box.Try(removal)
		assert.Equal(t, strings.Contains(removal, "ignore_errors"), result.Code == 0, removal)
		assert.Equal(t, before, box.Try(contents).Stdout, removal)
	}
}

func TestKeysAndGroupsCanStillBeRemovedByName(t *testing.T) {
	t.Parallel()
	harness.Need(t, "python3")
	box, _ := mountWithKeys(t)
	for _, removal := range []string{
		`rm $K/a $K/b`,
		`rm -rf $K/*`,
		`find $K -type f -delete`,
		`rm mnt/t/log $K/* || true`,
		`python3 -c 'import os, shutil
try: shutil.rmtree("mnt/t")
except OSError: os.remove("mnt/t/keys/a"); os.remove("mnt/t/keys/b")'`,
	} {
		assert.Empty(t, box.Sh(`echo 1 > $K/a; echo 2 > $K/b; rm -rf mnt/t || true; `+removal+`; ls $K`), removal)
	}
	assert.Empty(t, box.Sh(`mkdir mnt/t/groups/{g,h}; rmdir mnt/t/groups/*; ls mnt/t/groups`))
}

func TestKeysDeletedAfterGrowthStayDeleted(t *testing.T) {
	t.Parallel()
	box, mount := mountWithKeys(t)
	box.Sh(`echo delete.retention.ms=0 > mnt/t/config
		printf '%s\told\n' {a..h} kept >> mnt/t/append.kv
		echo partitions=5 > mnt/t/config
		printf '{"key":"%s","value":null}\n' {a..h} >> mnt/t/append.jsonl
		for i in 1 2 3; do printf 'roll\nclean\n' > mnt/t/ctl; done`)
	mount.Restart()
	assert.Equal(t, "kept\n", box.Sh(`ls $K`))
}

func TestARefusedMoveChangesNothing(t *testing.T) {
	t.Parallel()
	box, _ := mountWithKeys(t)
	before := box.Sh(`head -c 2000 /dev/zero > $K/big; echo old > $K/target
		echo max.message.bytes=1000 > mnt/t/config; cat mnt/t/log.jsonl`)
	assert.Contains(t, box.Try(`mv $K/big $K/target`).Stderr, "Message too long")
	assert.Equal(t, before, box.Sh(`cat mnt/t/log.jsonl`))
}
