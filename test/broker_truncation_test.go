package test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/test/internal/harness"
)

// A follower truncates its log in place and writes on, so that the file may never be seen to shrink.
func TestABrokersLogThatIsTruncatedAndGrowsAgainIsReadAnew(t *testing.T) {
	t.Parallel()
	for name, regrown := range map[string]string{
		"the same size":   "D E",
		"larger batches":  "D,E,F,G H,I",
		"a longer record": "DDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDD E",
	} {
		t.Run(name, func(t *testing.T) {
			box := harness.New(t)
			box.Sh(`write() { for words in $2; do tr , '\n' <<< $words | topicfs append --create $1 t/append; done; }
				write old 'a b c'; cp -a old new; write old 'd e'; write new "$1"
				mkdir -p broker/t-0; cp old/t-0/*.log broker/t-0`, regrown)
			box.Mount("broker", "mnt", "--cache-dir", box.Path("cache"))
			assert.Equal(t, "a b c d e\n", box.Sh(`xargs < mnt/t/0/log`))
			follower := box.Start(`cat mnt/t/0/log.follow`)
			harness.Eventually(t, "the follower has caught up", func() bool { return follower.Stdout() == "a\nb\nc\nd\ne\n" })

			box.Sh(`dd if=$(echo new/t-0/*.log) of=$(echo broker/t-0/*.log) conv=notrunc status=none`)
			assert.Equal(t, box.Sh(`topicfs cat new t/0/log`), box.Sh(`cat mnt/t/0/log`))
			assert.Contains(t, follower.Wait().Stderr, "Stale file handle")
			assert.Equal(t, "a\nb\nc\nd\ne\n", follower.Stdout())
		})
	}
}
