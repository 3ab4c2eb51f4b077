package test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/test/internal/harness"
)

// loggers has real programs log and follow while the server is reloaded and killed 20 times each.
const loggers = `
PATH=$PWD:$PATH:/usr/sbin
topicfs mount --daemon data mnt --kernel-option nodiratime 2> /dev/null
mkdir mnt/{nginx,rsyslog,python} mnt/nginx/groups/g temp
cat > nginx.conf <<END
pid $PWD/nginx.pid;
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
if \$programname == "test" then action(type="omfile" file="$PWD/mnt/rsyslog/append" template="number")
END
nginx -e stderr -c $PWD/nginx.conf
rsyslogd -n -f rsyslog.conf -i $PWD/rsyslog.pid &
cat mnt/nginx/log.follow > followed &
tail -s 0.01 -n +1 -F mnt/rsyslog/log > tailed 2>&1 &
topicfs consume --follow mnt/nginx/groups/g -- cat > consumed &
eventually() { for _ in $(seq 3000); do "$@" && return; sleep 0.02; done; echo "gave up: $*"; return 1; }
eventually test -S syslog.sock
python3 - > sent <<'END' & sender=$!
import logging.handlers, os, socket, time
log = logging.getLogger()
log.addHandler(logging.FileHandler("mnt/python/append"))
log.addHandler(logging.handlers.WatchedFileHandler("mnt/python/append"))
syslog = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
n = 0
while not os.path.exists("stop"):
    n += 1
    log.error(n)
    syslog.sendto(b"<14>Jan  1 00:00:00 test: %d" % n, "syslog.sock")
    with socket.socket(socket.AF_UNIX) as web:
        web.connect("nginx.sock")
        web.sendall(b"GET /?n=%d HTTP/1.0\r\n\r\n" % n)
        assert b" 204 " in web.recv(999)
    print(n)
    time.sleep(0.002)
END
eventually test -s followed
for _ in $(seq 20); do
	sleep 0.0$((RANDOM % 4)); topicfs reload mnt
	sleep 0.0$((RANDOM % 4 + 1)); kill -9 $(< mnt/.topicfs/server.pid)
	stat mnt/.topicfs/help > /dev/null
done
touch stop; wait $sender
for copy in mnt/nginx/log mnt/rsyslog/log followed tailed consumed; do
	eventually cmp --silent sent $copy || cmp sent $copy
done
sed p sent | cmp - mnt/python/log
grep ^topicfs_server_ mnt/.topicfs/metrics
test $(wc -l < sent) -gt 40
topicfs umount mnt
`

func TestRealLoggersNoticeNoReloadAndNoCrash(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "resend", "nginx", "rsyslogd", "python3", "fusermount3", "setpriv")
	for user, as := range map[string]string{"root": "", "through fusermount3": "setpriv --reuid 65534 --regid 65534 --clear-groups"} {
		t.Run(user, func(t *testing.T) {
			box := harness.New(t)
			box.WriteFile("loggers", loggers)
			assert.Equal(t, "topicfs_server_reloads_total 20\ntopicfs_server_restarts_total 20\n", inOwnMachine(t, box, asOnADesktop+`
				PATH=/usr/bin:/bin:$PATH `+as+` bash -e "$OLDPWD/loggers"`))
		})
	}
}
