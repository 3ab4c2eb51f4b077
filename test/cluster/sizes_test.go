package cluster

import "testing"

// Python's tarfile and busybox tar take the size from stat, then open, and read that much.
func testSizesBeforeAnOpen(_ *testing.T, s *session) {
	s.mountTopic("-X", "compression.type=zstd")
	s.mount("exact", "--exact-sizes")
	s.mount("small", "--exact-sizes", "--cache-bytes", "1MiB")
	s.Sh(`mkdir $T/1; yes $(printf %0200d 0) | head -n 20000 >> $T/0/append || true; head -c 3000000 /dev/urandom | base64 >> $T/1/append`)
	s.expect("", `for f in log 0/log 0/log.jsonl 0/offset/7 1/log.kv 1/offset/100-; do
		estimate=$(stat -c %s $T/$f) exact=$(stat -c %s exact/$N/$f) counted=$(stat -c %s small/$N/$f)
		size=$(cat $T/$f | wc -c)
		(( estimate > size && exact == size && counted == size )) || echo $f $size $estimate $exact $counted
	done`)
	s.expect("", `tar -c small/$N/1/log | tar -xO | cmp - $T/1/log`)
}
