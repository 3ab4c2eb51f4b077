package test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// A broker changes a segment's bytes by truncating its file or by replacing it.
func TestABrokersPartKeepsItsInodeOnlyWhileItGrows(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	box := harness.New(t)
	box.Sh(`
		segment() { # of one batch for each word
			for word in $2; do echo $word | topicfs append --create own $1/append; done
			cp own/$1-0/*.log $1
		}
		segment old 'a b c d'; segment other 'A B C D E F'; segment third '1 2 3 4 5 6'
		mkdir -p broker/t-0`)
	// write keeps so many batches of the file, and goes on with those of another.
	write := func(kept, from, total string) {
		box.Sh(`batch=$(($(stat -c %s old) / 4)) file=broker/t-0/00000000000000000000.log
			truncate -s $(($1 * batch)) $file
			head -c $(($3 * batch)) $2 | tail -c +$(($1 * batch + 1)) >> $file`, kept, from, total)
	}
	write("0", "old", "2")
	mount := box.Mount("broker", "mnt", "--cache-dir", box.Path("cache"))
	const path = "mnt/t/0/parts/00000000000000000000.txt"
	seen, last := map[string]bool{}, ""
	expect := func(why, text string, sameInode bool) {
		t.Helper()
		inode := box.Sh(`stat -c %i "$1"`, path)
		require.Equal(t, text+"\n", box.Sh(`xargs < "$1"`, path), why)
		if sameInode {
			assert.Equal(t, last, inode, why)
		} else {
			assert.False(t, seen[inode], why)
		}
		seen[inode], last = true, inode
	}
	expect("at first", "a b", false)
	write("2", "old", "3")
	expect("grown", "a b c", true)
	mount.Stop()
	write("3", "old", "4")
	mount.Start()
	expect("grown between mounts", "a b c d", true)

	write("3", "old", "3")
	expect("truncated", "a b c", false)
	write("2", "other", "4")
	expect("truncated and grown again unseen", "a b C D", false)
	mount.Stop()
	write("1", "third", "5")
	mount.Start()
	expect("truncated and grown again between mounts", "a 2 3 4 5", false)
	mount.Restart()
	expect("remounted", "a 2 3 4 5", true)

	box.Sh(`cp other cleaned; mv cleaned broker/t-0/00000000000000000000.log.swap`)
	expect("being replaced by the cleaner", "A B C D E F", false)
	box.Sh(`mv broker/t-0/00000000000000000000.log{.swap,}`)
	expect("replaced by the cleaner", "A B C D E F", true)
	box.Sh(`printf '0\n1\nt 0 4\n' > broker/log-start-offset-checkpoint`)
	assert.Equal(t, "00000000000000000004.txt\nE\nF\n", box.Sh(`cd mnt/t/0/parts; ls; cat *`))
	mount.Stop()
}
