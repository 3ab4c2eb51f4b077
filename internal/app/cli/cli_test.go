package cli

import (
	"cmp"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func runLine(line string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = Run(strings.Fields("topicfs "+line), strings.NewReader(""), &out, &errs)
	return status, out.String(), errs.String()
}

func TestWrongUsageExitsTwoAndSaysWhy(t *testing.T) {
	t.Chdir(t.TempDir())
	const plan = "plan --records-per-day 1 --record-bytes 1 "
	for line, want := range map[string]string{
		"":                              "Commands:",
		"muont a b":                     `unknown command "muont"; did you mean mount?`,
		"help muont":                    "did you mean mount?",
		"--daemon mount a b":            "daemon",
		"mount a":                       "MNT is missing",
		"mount a b c":                   "too many arguments",
		"mount a b --deamon":            "did you mean --daemon?",
		"mount a b -X":                  "-X needs a value",
		"mount a b --daemon=perhaps":    "perhaps",
		"mount a b --cache-bytes lots":  "--cache-bytes",
		"mount localhost:9092 b":        "write kafka://HOST:PORT",
		"mount kafka:/localhost b":      "write kafka://HOST:PORT",
		"mount kafka//localhost:9092 b": "write kafka://HOST:PORT",
		"mount ~/data b":                "the ~ in ~/data was not expanded",
		"mount a b --cache-dir=~/c":     "the ~ in ~/c was not expanded",
		"mount a b --listen localhost":  `--listen: "localhost" has no port; write PORT or HOST:PORT`,
		"mount a b --listen 0 --advertise me@kafka:1":   "--advertise: an address takes no user",
		"mount a b --metrics-listen http://localhost:0": "--metrics-listen: the address takes no prefix",
		"cat a":                         "PATH is missing",
		"consume g --":                  "CMD is missing",
		"consume g --format xml -- cat": `unknown format "xml"`,
		"consume g --max-records 0 cat": "--max-records must be 1 or more",
		"consume --format raw --max-records 2 g cat": "one record to each run",
		"completion csh":                   "bash, zsh or fish",
		"plan":                             "--records-per-day is missing",
		plan + "--retention 7":             "needs a unit",
		plan + "--replicas 0":              "--replicas",
		plan + "--records-per-day 100.000": "is not a count",
		plan + "--records-per-day NaN":     "is not a count",
		plan + "--record-bytes -1":         "above zero",
	} {
		status, stdout, stderr := runLine(line)
		assert.Equal(t, exitUsage, status, line)
		assert.Contains(t, stderr, want, line)
		assert.Empty(t, stdout, line)
	}
	made, err := os.ReadDir(".")
	require.NoError(t, err)
	assert.Empty(t, made)
}

func TestFlagsMayStandAnywhere(t *testing.T) {
	for line, want := range map[string]string{
		"mount a -X k=v,w b --daemon":       "mount -X=k=v,w --daemon=true -- a b",
		"mount -F f a --config=g -Xk=v b":   "mount --config=f --config=g -X=k=v -- a b",
		"mount --log-file --daemon -- -a b": "mount --log-file=--daemon -- -a b",
		"consume g --follow -- grep -h --":  "consume --follow=true -- g grep -h --",
		"mount a -h":                        "mount --help",
		"help mount":                        "mount --help",
	} {
		got, err := flagsFirst(strings.Fields("topicfs " + line))
		require.NoError(t, err)
		assert.Equal(t, "topicfs "+want, strings.Join(got, " "))
	}
}

func TestEveryCommandAndFlagIsInTheHelpTheManualAndTheDocs(t *testing.T) {
	_, overview, _ := runLine("--help")
	_, page, _ := runLine("man")
	docs, err := os.ReadFile("../../../docs/commands.md")
	require.NoError(t, err)
	// These commands have some of their flags on a page of their own.
	pages := map[string]string{"mount": "clients", "serve": "clients", "consume": "consume", "copy": "copy"}
	for _, c := range commands() {
		own, err := os.ReadFile("../../../docs/" + cmp.Or(pages[c.name], "commands") + ".md")
		require.NoError(t, err)
		status, help, _ := runLine(c.name + " --help")
		assert.Equal(t, exitDone, status)
		_, example, _ := strings.Cut(help, "\nExample:\n")
		assert.Contains(t, example, "topicfs "+c.name)
		assert.Contains(t, overview, "\n  "+c.name+" ")
		assert.True(t, strings.Contains(page, ".SS topicfs "+c.name), "the manual lacks %s", c.name)
		assert.True(t, strings.Contains(string(docs), "`"+c.name), "docs/commands.md lacks %s", c.name)
		for _, f := range c.flags {
			name := spellings(f)[0]
			assert.Contains(t, help, name)
			assert.True(t, strings.Contains(page, name), "the manual lacks %s", name)
			assert.Regexp(t, "`([^`\n]* )?"+name, string(docs)+string(own), "the docs lack %s %s", c.name, name)
		}
	}
}

func TestPlan(t *testing.T) {
	for flags, want := range map[string]string{
		"--records-per-day 100M --record-bytes 1KB --retention 7d --replicas 3": "2.52 TB",
		"--records-per-day 100000000 --record-bytes 1000 --replicas 3":          "2.52 TB",
		"--records-per-day 1.5k --record-bytes 100 --retention 12h":             "90 kB",
		"--records-per-day 833 --record-bytes 1 --retention 1d":                 "1 kB",
	} {
		status, stdout, _ := runLine("plan " + flags)
		assert.Equal(t, exitDone, status)
		assert.Contains(t, stdout, "disk needed    "+want+"\n")
	}
}

func TestMountHelperLines(t *testing.T) {
	for line, want := range map[string]string{
		"/sbin/mount.topicfs d m -n -o ro,noatime,_netdev,nofail,x-systemd.idle-timeout=1,user=me": "--read-only --kernel-option=noatime -- d m",
		"topicfs d m -o rw,allow_other,exact_sizes,log-file=l,config=c,dev,suid":                   "--read-only=false --allow-other --exact-sizes --log-file=l --config=c -- d m",
		`mount.topicfs d m -o cleanup.policy="compact,delete",partitions=2`:                        "-X=cleanup.policy=compact,delete -X=partitions=2 -- d m",
		"mount.topicfs d m -o log.cleanup.policy=delete,compact,ro -t topicfs":                     "-X=log.cleanup.policy=delete,compact --read-only -- d m",
		"mount.topicfs d m -sv -o bogus":                                                           "-- d m",
	} {
		got, err := fromMountHelper(strings.Fields(line))
		require.NoError(t, err)
		assert.Equal(t, "topicfs mount --daemon "+want, strings.Join(got, " "))
	}
	for options, want := range map[string]string{
		"-o bogus": `unknown mount option "bogus"`, "-o remount": "cannot remount", "-o config": "needs a value",
		"-N 1": "not -N", "-f": "exit status 0",
	} {
		_, err := fromMountHelper(strings.Fields("mount.topicfs d m " + options))
		assert.ErrorContains(t, err, want)
	}
}

func TestASuggestionIgnoresCaseAndSeparators(t *testing.T) {
	known := []string{"order-events", "Payments", "-X"}
	assert.Equal(t, "; did you mean order-events?", suggest("ORDER_EVENTS", known))
	assert.Equal(t, "; did you mean Payments?", suggest("payment", known))
	assert.Equal(t, "; did you mean -X?", suggest("-x", known))
	assert.Empty(t, suggest("invoices", known))
}

func TestProgressOffATerminalPassesOnOnlyTheLines(t *testing.T) {
	var out strings.Builder
	progress := newCopyProgress(&out)
	finish := progress.show(func() (done, due int64) { return 1, 2 })
	_, err := progress.Write([]byte("a line\n"))
	finish()
	require.NoError(t, err)
	assert.Equal(t, "a line\n", out.String())
}
