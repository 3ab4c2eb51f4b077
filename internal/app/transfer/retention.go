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

// retention is what a topic's settings let it keep. A larger number keeps more.
type retention struct {
	compacts                      bool
	ageMs, bytes                  int64
	tombstonesMs, compactionLagMs int64
}

func retentionOf(own *settings.Topic) retention {
	r := retention{own.Compact, noLimit, noLimit, own.DeleteRetentionMs, own.MinCompactionLagMs}
	if own.Delete && own.RetentionMs >= 0 {
		r.ageMs = own.RetentionMs
	}
	if own.Delete && own.RetentionBytes >= 0 {
		r.bytes = own.RetentionBytes
	}
	return r
}

func (r retention) settings() map[string]string {
	limit := func(n int64) string {
		if n == noLimit {
			return "-1"
		}
		return fmt.Sprint(n)
	}
	var policy []string
	if r.compacts {
		policy = append(policy, "compact")
	}
	if !r.compacts || r.ageMs != noLimit || r.bytes != noLimit {
		policy = append(policy, "delete")
	}
	return map[string]string{
		policyKey: strings.Join(policy, ","), retentionMsKey: limit(r.ageMs), retentionBytesKey: limit(r.bytes),
		tombstonesKey: fmt.Sprint(r.tombstonesMs), compactionLagKey: fmt.Sprint(r.compactionLagMs),
	}
}

// keepAllCopied changes the wanted settings so that a cluster keeps at least what it keeps now. A retention that was
// lowered by mistake in the source must not empty the backup too, and a cluster does not wait for a promotion before it cleans.
func (t *topicCopy) keepAllCopied(wanted map[string]string, own []settings.Entry) {
	if _, storedTo := t.state.furthest(); storedTo == 0 && !t.state.Keyless {
		return
	}
	source, dest := retentionOf(t.source.Info().Settings), retentionOf(t.dest.Info().Settings)
	kept := retention{ // all that either keeps
		source.compacts && dest.compacts && !t.state.Keyless, max(source.ageMs, dest.ageMs), max(source.bytes, dest.bytes),
		max(source.tombstonesMs, dest.tombstonesMs), max(source.compactionLagMs, dest.compactionLagMs),
	}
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
				t.warnOnce("shorter "+key, fmt.Errorf("the source's %s=%s is not carried over, since the destination would keep less",
					key, wanted[key]))
			}
			wanted[key] = carried[key]
		}
	}
}
