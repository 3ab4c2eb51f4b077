package settings

import (
	"math"
	"regexp"
	"strconv"
	"strings"

	"topicfs/internal/base/fault"
)

var (
	trailingComment = regexp.MustCompile(`^(.+?)\s*(#|//).*$`)
	// quoted leaves out empty quotes, since an empty value takes a topic's setting away.
	quoted = regexp.MustCompile(`^\s*(?:"([^"]+)"|'([^']+)'|“([^”]+)”)\s*$`)
	// laterKey finds what may be another setting in a value.
	laterKey = regexp.MustCompile(`[,;\s]([a-z][\w.]*)\s*=`)
)

// plainValue takes off what people put around a value: quotes as in a shell script, and a comment.
// Where those could be part of the value, it leaves them.
func plainValue(key, value string) (string, error) {
	if !isClientKey(key) || strings.HasSuffix(key, ".ms") || strings.HasSuffix(key, ".bytes") || strings.HasSuffix(key, "acks") {
		value = trailingComment.ReplaceAllString(strings.TrimSpace(value), "$1")
	}
	// A shell command, like a password, may really be in quotes.
	if parts := quoted.FindStringSubmatch(value); parts != nil && !isCredential(key) && key != "sasl.oauthbearer.token.command" {
		value = strings.TrimSpace(strings.Join(parts[1:], ""))
	}
	if isSecret(key) { // it may hold anything, and is never shown
		return value, nil
	}
	// Taken for part of the value, the later setting would be lost, or shown in an error although it is a secret.
	for _, later := range laterKey.FindAllStringSubmatch(value, -1) {
		if isMountKey(later[1]) {
			return "", fault.Invalid.Errorf("%s follows in its value", later[1]).Remedy("give each setting a line, or an -X, of its own")
		}
	}
	return value, nil
}

func isCredential(key string) bool {
	return isLiteral(key) || strings.HasSuffix(key, ".password") || strings.HasSuffix(key, ".secret")
}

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
	if noEquivalent[key+"="+value] {
		return "", true
	}
	limits, listed := narrower[key]
	n, err := strconv.ParseInt(value, 10, 64)
	nearest := min(max(n, limits.minimum), limits.maximum)
	return strconv.FormatInt(nearest, 10), listed && err == nil && nearest != n
}
