package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// checkImage has umoci unpack the image. It then runs it with its own command and with that of the manual's Compose file,
// as a container's engine would: as its user, as process 1, and with nothing but its own files.
func checkImage(t *testing.T, image string) {
	harness.Need(t, "root", "umoci", "jq", "unshare", "ip")
	page, err := os.ReadFile(filepath.Join(harness.Root(), "docs/sharing.md"))
	require.NoError(t, err)
	composed := regexp.MustCompile(`command: >\n((?: {6}.*\n)+)`).FindSubmatch(page)
	require.NotNil(t, composed)

	box := harness.New(t)
	result := box.StartCmd(exec.Command("unshare", "--net", "--mount", "bash", "-ec", `
		ip link set lo up
		mkdir image; tar -C image -xf "$0"; umoci unpack --image image:$(jq -r '.[].RepoTags[]' image/manifest.json | cut -d: -f2) bundle
		config() { jq -r ".config.$1" image/$(jq -r '.[].Config' image/manifest.json); }
		mkdir bundle/rootfs/{proc,dev}; mount --rbind /dev bundle/rootfs/dev
		container=(unshare --pid --kill-child --mount-proc=bundle/rootfs/proc chroot --userspec $(config User) bundle/rootfs)
		topicfs=("${container[@]}" $(config 'Entrypoint[]'))
		healthy() { "${container[@]}" $(config 'Healthcheck.Test[1:][]') 2> /dev/null; }
		echo admin:secret | "${topicfs[@]}" append --create /data .topicfs/users
		echo 'allow admin all topic *' | "${topicfs[@]}" append /data .topicfs/acls
		printf '%s\n' security.protocol=SASL_PLAINTEXT sasl.mechanism=SCRAM-SHA-512 sasl.username=admin sasl.password=secret > client

		for run in "9092 $(config 'Cmd[]')" "29092 $1"; do
			set -- $run
			healthy || echo down
			"${topicfs[@]}" "${@:2}" &
			until healthy; do kill -0 $!; sleep 0.05; done
			echo through $1 | topicfs append --create -F client kafka://127.0.0.1:$1 t/append
			topicfs cat -F client kafka://127.0.0.1:$1 t/0/offset/-1
			kill $(cat /proc/$!/task/$!/children); wait $!
		done
		stat -c %u bundle/rootfs/data/t.topic`, image, string(composed[1]))).Wait()
	assert.Equal(t, "down\nthrough 9092\ndown\nthrough 29092\n65532\n", result.Stdout, result.Stderr)
}
