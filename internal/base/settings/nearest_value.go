package settings

import (
	"math"
	"strconv"
)

// narrower holds our range for the keys whose range is wider in a broker, old or new, or in librdkafka.
// A value outside it is moved to its edge. That is safe, since none of these keys decides what is deleted.
var narrower = map[string]struct{ minimum, maximum int64 }{
	"default.replication.factor":      {1, math.MaxInt16},
	"log.cleaner.dedupe.buffer.size":  {1, never},
	"log.flush.interval.ms":           {0, never},
	"log.flush.scheduler.interval.ms": {0, never},
	"log.roll.jitter.ms":              {0, never},
	"log.segment.bytes":               {1024, math.MaxInt32},
}

// noEquivalent lists the values of librdkafka and of Kafka Streams that leave a setting of ours as it is.
var noEquivalent = map[string]bool{
	"compression.codec=inherit": true,
	"compression.type=inherit":  true,
	"partitioner=random":        true,
	"partitioner=fnv1a":         true,
	"partitioner=fnv1a_random":  true,
	"replication.factor=-1":     true,
	"log.roll.ms=-1":            true,
	"log.roll.ms=0":             true,
}

// nearestValue stands in for a value that Kafka's own tools take from a file and we do not.
// It returns "" if the line is to be passed over, and false if the value needs no stand-in.
func nearestValue(key, value string) (string, bool) {
	value = withoutComment(value)
	if noEquivalent[key+"="+value] {
		return "", true
	}
	limits, listed := narrower[key]
	n, err := strconv.ParseInt(value, 10, 64)
	nearest := min(max(n, limits.minimum), limits.maximum)
	return strconv.FormatInt(nearest, 10), listed && err == nil && nearest != n
}
