package conformance

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/test/internal/harness"
)

// Kafka 2.8.2 wrote the fixture under three values of message.format.version: offsets 0-3 in
// v0, 4-8 in v1 and 9-11 in v2. Offsets 2-3 and 6-7 lie in gzip wrappers.
func TestOldFormatsAreNamedWithTheFirstReadableOffset(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	box.Sh(`cp -r "$1" split; mkdir -p joined/old-0; cat split/old-0/*.log > joined/old-0/00000000000000000000.log`,
		filepath.Join(harness.Root(), "test/conformance/testdata/kafka-2.8"))
	for folder, named := range map[string]string{"split": "0-3 are intact but have message format v0", "joined": "0-8 are intact but have message formats v0 and v1"} {
		mount := box.Mount(folder, "mnt", "--cache-dir", box.Path("cache"))
		assert.Contains(t, box.Try(`cat mnt/old/0/log`).Stderr, "Input/output error")
		for _, message := range []string{box.ReadFile("mnt/.topicfs/errors"), box.Try(`topicfs check "$1"`, folder).Stdout} {
			assert.Contains(t, message, named)
			assert.Contains(t, message, "the first offset that can be read is 9")
		}
		assert.Equal(t, "j\nk\nl\n", readText(t, mount.Path("old/0/offset/9-")))
		mount.Stop()
	}
	dumped := box.Try(`topicfs dump joined/old-0/*.log`)
	assert.Contains(t, dumped.Stdout, "last_offset=7 format=v1\n")
	assert.Contains(t, dumped.Stderr, "the first offset that can be read after them is 9")

	box.Sh(`printf X | dd of=joined/old-0/00000000000000000000.log bs=1 seek=26 conv=notrunc status=none`)
	assert.Contains(t, box.Try(`topicfs cat joined old/0/log`).Stderr, "nor a valid message of an old format", "what fails its CRC is damage")
}
