package test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// badLineLoggers has real programs log 300 numbers, with a line that is too long after every 50th.
// rsyslog makes a failed batch again, so it may repeat lines.
const badLineLoggers = `
PATH=$PATH:/usr/sbin
mkdir mnt/{nginx,rsyslog,rsyslog-blocks,python,python-huge} temp
for topic in nginx rsyslog rsyslog-blocks python; do echo max.message.bytes=1000 > mnt/$topic/config; done
cat > nginx.conf <<END
pid $PWD/nginx.pid;
daemon off;
events {}
http {
	log_format number '\$arg_n';
	access_log $PWD/mnt/nginx/append number;
	$(for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $PWD/temp;"; done)
	server { listen unix:$PWD/nginx.sock; return 204; }
}
END
cat > rsyslog.conf <<END
module(load="imuxsock" SysSock.Use="off")
input(type="imuxsock" Socket="$PWD/syslog.sock")
template(name="number" type="string" string="%msg:2:\$%\\n")
if \$programname == "test" then {
	action(type="omfile" file="$PWD/mnt/rsyslog/append" template="number")
	action(type="omfile" file="$PWD/mnt/rsyslog-blocks/append" template="number" ioBufferSize="512")
}
END
nginx -e nginx.errors -p $PWD -c $PWD/nginx.conf & nginx=$!
rsyslogd -n -f rsyslog.conf -i $PWD/rsyslog.pid 2> rsyslog.errors & rsyslog=$!
eventually() { for _ in $(seq 1000); do "$@" && return; sleep 0.02; done; echo "gave up: $*"; return 1; }
eventually test -S syslog.sock -a -S nginx.sock
python3 - 2> python.errors <<'END'
import logging, socket, time
small, huge = logging.getLogger("small"), logging.getLogger("huge")
small.addHandler(logging.FileHandler("mnt/python/append"))
huge.addHandler(logging.FileHandler("mnt/python-huge/append"))
syslog = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
def send(text):
    small.error(text)
    syslog.sendto(b"<14>Jan  1 00:00:00 test: " + text.encode(), "syslog.sock")
    with socket.socket(socket.AF_UNIX) as web:
        web.connect("nginx.sock")
        web.sendall(b"GET /?n=%s HTTP/1.0\r\n\r\n" % text.encode())
        assert b" 204 " in web.recv(999)
for n in range(1, 301):
    send(str(n))
    huge.error(n)
    if n % 50 == 1:
        send("x" * (2000 + n))
        huge.error("x" * (1000000 + 50000 * n))
END
for topic in nginx rsyslog rsyslog-blocks python python-huge; do
	eventually grep -qx 300 mnt/$topic/log
	echo $topic $(seq 300 | comm -3 <(sort -u mnt/$topic/log) <(sort -) | wc -l) $(jq -r '"\(.path) \(.size)"' data/topicfs.unfinished* | sort -u | grep -c "^$topic/")
done
kill $nginx $rsyslog; wait
`

func TestRealLoggersGoOnPastABadLine(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	harness.Need(t, "root", "nginx", "rsyslogd", "python3", "jq")
	box := harness.New(t)
	box.Mount("data", "mnt")
	assert.Equal(t, "nginx 0 6\nrsyslog 0 6\nrsyslog-blocks 0 6\npython 0 6\npython-huge 0 6\n", box.Sh(badLineLoggers),
		"each topic, the lines that it lacks or should not have, and those that were set aside")
	assert.Contains(t, box.ReadFile("mnt/.topicfs/metrics"), `topicfs_fragments_dropped_total{topic="nginx"} 6`)
}

func TestCopiersStopAtABadLineWhereverItLies(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	harness.Need(t, "busybox", "uutils")
	box, _ := harness.MountWithTopic(t)
	line := "k\t" + strings.Repeat("v", 61) + "\n"
	for name, bad := range map[string]string{"invalid": "no tab\n", "long": "k\t" + strings.Repeat("x", 3<<20) + "\n"} {
		// The larger counts put it at the start of a piece of sendfile, and of a WRITE.
		for _, before := range []int{0, 1, 64 << 10 / len(line), 1 << 20 / len(line)} {
			box.WriteFile("in", strings.Repeat(line, before)+bad+strings.Repeat(line, 20_000))
			for _, copier := range []string{"cat in", "busybox cat in", harness.Uutils(t) + " cat in", "dd if=in bs=8M", "cat in | busybox cat", "sed '' in"} {
				result := box.Try(`mkdir mnt/c; { ` + copier + `; } > mnt/c/append.kv`)
				assert.NotZero(t, result.Code, "%s, with the %s line after %d", copier, name, before)
				stored := strings.Count(box.Sh(`cat mnt/c/log; echo delete > mnt/c/ctl`), "\n")
				assert.Equal(t, before, stored, "%s, with the %s line", copier, name)
			}
		}
	}
}

func TestABadLineFailsAloneAcrossAReloadAndACrash(t *testing.T) {
	t.Parallel()
	harness.Need(t, "resend", "root")
	box, mount := harness.MountWithTopic(t, "-X", "max.message.bytes=100")
	file := harness.OpenFile(t, mount.Path("t/append"), os.O_WRONLY)
	write := func(text string) error {
		_, err := file.WriteString(text)
		return err
	}
	long := strings.Repeat("x", 200)
	require.NoError(t, write("first\n"+long))
	mount.Reload()
	require.NoError(t, write(long))
	require.ErrorIs(t, write("end\nsecond\n"), syscall.EMSGSIZE)
	mount.Crash()
	require.NoError(t, write("end\nsecond\n"))
	require.NoError(t, file.Close())
	assert.Equal(t, "first\nsecond\n", box.ReadFile("mnt/t/log"))
	assert.Contains(t, box.ReadFile("data/topicfs.unfinished"), `"size":403,"value":"`+long+long+`end"`)
}
