// Package release tests what users are given: the packages, and an installation from source.
package release

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/markdown"
	"topicfs/test/internal/transcript"
)

const version = "1.2.3~test"

func TestPackages(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "dpkg-deb")
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		t.Run(arch, func(t *testing.T) {
			if arch != runtime.GOARCH && !harness.Soak() {
				t.Skip("only a soak compiles everything again, for another processor")
			}
			box := buildersBox(t)
			tarball, deb := fmt.Sprintf("topicfs-%s-linux-%s.tar.gz", version, arch), fmt.Sprintf("topicfs_%s_%s.deb", version, arch)
			made := box.Sh(`VERSION=$1 OUT=. "$2/scripts/package.sh" "$3"`, version, harness.Root(), arch)
			image := strings.Replace(tarball, ".tar.gz", ".oci.tar", 1)
			require.Equal(t, []string{box.Path(tarball), box.Path(deb), box.Path(image)}, strings.Fields(made))

			box.Sh(`mkdir local; tar -xf "$1" -C local --strip-components=1; dpkg-deb --raw-extract "$2" deb`, tarball, deb)
			assert.Equal(t, "Version: "+version+"\nArchitecture: "+arch+"\n", box.Sh(`dpkg-deb --field "$1" Version Architecture`, deb))
			box.Sh(`cd deb; md5sum --check --quiet DEBIAN/md5sums; sh -n DEBIAN/postinst; sh -n DEBIAN/prerm`)
			assert.FileExists(t, box.Path("local/share/zsh/site-functions/_topicfs"))
			assert.FileExists(t, box.Path("deb/usr/share/zsh/vendor-completions/_topicfs"))

			for name, prefix := range map[string]string{"tarball": box.Path("local"), "deb": box.Path("deb/usr")} {
				checkStatic(t, filepath.Join(prefix, "bin/topicfs"), machine)
				checkContents(t, box, prefix)
				if arch == runtime.GOARCH {
					assert.Contains(t, box.Sh(`"$1/bin/topicfs" --version`, prefix), "topicfs version "+version+" (")
					t.Run(name, func(t *testing.T) { runFirstExample(t, filepath.Join(prefix, "bin")) })
				}
			}
			if arch == runtime.GOARCH {
				t.Run("unit", func(t *testing.T) { checkUnit(t, box.Path("deb/usr")) })
				t.Run("image", func(t *testing.T) { checkImage(t, box.Path(image)) })
			}
		})
	}
}

func TestCloneAndGoInstall(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "git")
	box := buildersBox(t)
	// The origin is a commit of the working tree, so that changes are tested before they are committed.
	box.Sh(`
		unset "${!GIT_@}"
		export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
		git init --quiet --bare origin.git
		git --git-dir=origin.git --work-tree="$1" add --all
		git --git-dir=origin.git --work-tree="$1" -c user.name=test -c user.email= commit --quiet -m 'The working tree'
		git clone --quiet "file://$PWD/origin.git" clone
		cd clone
		# With the flags of scripts/package.sh, so that the two share Go's cache.
		GOBIN=$2 CGO_ENABLED=0 go install -trimpath .`, harness.Root(), box.Path("bin"))
	runFirstExample(t, box.Path("bin"))
}

// buildersBox allows for compiling everything from a cold cache on a busy machine.
func buildersBox(t *testing.T) *harness.Box {
	t.Helper()
	box := harness.New(t)
	box.Timeout = 15 * time.Minute
	return box
}

// runFirstExample runs the README's first example with the topicfs in the folder bin.
func runFirstExample(t *testing.T, bin string) {
	t.Helper()
	example := markdown.Read(t, "README.md").Intro.Transcript
	require.NotEmpty(t, example)
	script := filepath.Join(t.TempDir(), "readme.txtar")
	// The port 9092 may be anyone's, so the example's client is sent to a free one.
	text := fmt.Sprintf(`%% need kcat
$ PATH='%[1]s':$PATH; command -v topicfs
%[1]s/topicfs
$ topicfs mount --daemon --listen 0 data mnt 2> log
$ kcat() { command kcat "${@/localhost:9092/$(sed -n 's/.*clients are served on //p' log)}"; }
$ tail() { command tail "$@" | head -n 2; return 0; }
%[2]s$ topicfs umount mnt
`, bin, example)
	require.NoError(t, os.WriteFile(script, []byte(text), 0o644))
	transcript.Run(t, transcript.Local(), script)
}

func checkStatic(t *testing.T, path string, machine elf.Machine) {
	t.Helper()
	binary, err := elf.Open(path)
	require.NoError(t, err)
	defer binary.Close()
	assert.Equal(t, machine, binary.Machine)
	for _, segment := range binary.Progs {
		assert.NotContains(t, []elf.ProgType{elf.PT_INTERP, elf.PT_DYNAMIC}, segment.Type, "%s is not static", path)
	}
}

func checkContents(t *testing.T, box *harness.Box, prefix string) {
	t.Helper()
	box.Sh(`test "$1/sbin/mount.topicfs" -ef "$1/bin/topicfs"`, prefix)
	assert.Contains(t, box.Sh(`gzip -dc "$1/share/man/man1/topicfs.1.gz"`, prefix), ".TH TOPICFS 1")
	for file, text := range map[string]string{
		"lib/systemd/system/topicfs.service":           "Type=notify",
		"share/bash-completion/completions/topicfs":    "--allow-other",
		"share/fish/vendor_completions.d/topicfs.fish": "allow-other",
		"share/doc/topicfs/LICENSE":                    "The topicfs authors",
		"share/doc/topicfs/copyright":                  "==== github.com/hanwen/go-fuse/v2 ====",
	} {
		assert.Contains(t, box.ReadFile(filepath.Join(prefix, file)), text, file)
	}
	for _, page := range markdown.Manual(t) {
		assert.FileExists(t, filepath.Join(prefix, "share/doc/topicfs", page.Path))
	}
}

// checkUnit has systemd verify the unit, and then runs its command line with no systemd.
func checkUnit(t *testing.T, prefix string) {
	t.Helper()
	harness.Need(t, "systemd-analyze", "fuse", "root")
	box := harness.New(t)
	// systemd looks for a bare program name only in the system's own folders.
	unit := box.ReadFile(filepath.Join(prefix, "lib/systemd/system/topicfs.service"))
	box.WriteFile("topicfs.service", strings.ReplaceAll(unit, "=topicfs ", "="+prefix+"/bin/topicfs "))
	// An unknown key or a bad value gets only a warning, with the unit's name in it.
	assert.NotContains(t, box.Sh(`systemd-analyze verify --man=no ./topicfs.service 2>&1`), "topicfs.service")

	service := box.Start(`
		eval "$(sed -n 's/^Environment=//p' topicfs.service)"
		SOURCE=data MOUNTPOINT=mnt
		eval "exec $(sed -n 's/^ExecStart=//p' topicfs.service)"`)
	harness.Eventually(t, "the mount", func() bool { return harness.Mounted(box.Path("mnt")) || !service.Running() })
	assert.Equal(t, "topicfs_server_reloads_total 1\n", box.Sh(`
		MOUNTPOINT=mnt; eval "$(sed -n 's/^ExecReload=//p' topicfs.service)"
		grep ^topicfs_server_reloads mnt/.topicfs/metrics; mkdir mnt/orders; topicfs umount mnt`))
	assert.Zero(t, service.Wait().Code)
}
