package transfer

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"topicfs/internal/base/settings"
)

const (
	policyKey         = "cleanup.policy"
	retentionMsKey    = "retention.ms"
	retentionBytesKey = "retention.bytes"
	tombstonesKey     = "delete.retention.ms"
	compactionLagKey  = "min.compaction.lag.ms"

	noLimit = math.MaxInt64
)

// keeping is what a topic's settings let it keep. A larger number keeps more.
type keeping struct {
	compacts                      bool
	ageMs, bytes                  int64
	tombstonesMs, compactionLagMs int64
}

func keepingOf(own *settings.Topic) keeping {
	k := keeping{own.Compact, noLimit, noLimit, own.DeleteRetentionMs, own.MinCompactionLagMs}
	if own.Delete && own.RetentionMs >= 0 {
		k.ageMs = own.RetentionMs
	}
	if own.Delete && own.RetentionBytes >= 0 {
		k.bytes = own.RetentionBytes
	}
	return k
}

// union keeps all that either keeps.
func (k keeping) union(other keeping) keeping {
	return keeping{
		k.compacts && other.compacts, max(k.ageMs, other.ageMs), max(k.bytes, other.bytes),
		max(k.tombstonesMs, other.tombstonesMs), max(k.compactionLagMs, other.compactionLagMs),
	}
}

func (k keeping) settings() map[string]string {
	limit := func(n int64) string {
		if n == noLimit {
			return "-1"
		}
		return fmt.Sprint(n)
	}
	var policy []string
	if k.compacts {
		policy = append(policy, "compact")
	}
	if !k.compacts || k.ageMs != noLimit || k.bytes != noLimit {
		policy = append(policy, "delete")
	}
	return map[string]string{
		policyKey: strings.Join(policy, ","), retentionMsKey: limit(k.ageMs), retentionBytesKey: limit(k.bytes),
		tombstonesKey: fmt.Sprint(k.tombstonesMs), compactionLagKey: fmt.Sprint(k.compactionLagMs),
	}
}

// keepAllCopied changes the wanted settings so that a cluster, which has no promotion to wait for,
// keeps all that it keeps now. A slip in the source must not reach its backup too.
func (t *topicCopy) keepAllCopied(wanted map[string]string, own []settings.Entry) {
	if !t.state.hasStored() && !t.state.Keyless {
		return
	}
	dest := keepingOf(t.dest.Info().Settings)
	kept := keepingOf(t.source.Info().Settings).union(dest)
	kept.compacts = kept.compacts && !t.state.Keyless
	now, next, carried := dest.settings(), kept.settings(), t.state.Config
	// A policy means something only with its limits, so the three change together or not at all.
	together := []string{policyKey, retentionMsKey, retentionBytesKey}
	newPolicy := next[policyKey] != now[policyKey]
	mayChange := len(t.inTheWayOfPolicy(own, strings.Contains(next[policyKey], "delete"))) == 0
	for key, value := range next {
		switch {
		case newPolicy && slices.Contains(together, key):
			if wanted[key] = carried[key]; mayChange {
				wanted[key] = value
			}
		case value == wanted[key]:
		case value != now[key] && (wanted[key] != "" || carried[key] != ""):
			wanted[key] = value
		default:
			if wanted[key] != "" && carried[key] == value && !t.state.Keyless {
				t.warnOnce("shorter "+key, fmt.Errorf("the source's %s=%s is not carried over, since the destination would keep less", key, wanted[key]))
			}
			wanted[key] = carried[key]
		}
	}
}
