package daemon

import (
	"context"
	"fmt"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/settings"
)

// retentionInForce says what a mount will delete, and which copies it will leave alone.
func retentionInForce(ctx context.Context, e *engine.Engine, mount *settings.Mount) []string {
	const maxTopics = 10
	switch traits := e.Source().Traits(); {
	case traits.Remote:
		return []string{"retention: as the cluster has it; each topic's config shows it"}
	case traits.ReadOnly:
		return []string{"retention: none, since the mount is read-only"}
	}
	defaults, err := mount.Topic(nil)
	if err != nil {
		return nil // Parse has refused such settings
	}
	usual := describeRetention(defaults, mount.CleanerEnable)
	lines := []string{"retention: " + usual + ", unless a topic's config says otherwise"}
	names, _ := e.Topics(ctx) // a folder's topics are listed from memory
	for _, name := range names {
		topic, err := e.Topic(ctx, name)
		if err != nil {
			continue
		}
		if awaits, _ := topic.AwaitsPromotion(); awaits { // the cleaner reports a disk that cannot tell
			lines = append(lines, fmt.Sprintf("retention of %s: none, since it is a copy; echo promote > %s/ctl has it cleaned", name, name))
		} else if own := describeRetention(topic.Info().Settings, mount.CleanerEnable); own != usual {
			lines = append(lines, fmt.Sprintf("retention of %s: %s", name, own))
		}
	}
	if more := len(lines) - 1 - maxTopics; more > 1 {
		lines = append(lines[:1+maxTopics], fmt.Sprintf("retention: %d more topics have their own", more))
	}
	return lines
}

func describeRetention(t *settings.Topic, cleanerRuns bool) string {
	var rules, limits []string
	if t.Compact && cleanerRuns {
		rules = append(rules, "compacted to each key's latest value")
	}
	if t.RetentionMs >= 0 {
		limits = append(limits, "after "+exact(t.RetentionMs, settings.ParseMillis, "d", "h", "m", "s", "ms"))
	}
	if t.RetentionBytes >= 0 {
		size := exact(t.RetentionBytes, settings.ParseBytes, "TB", "TiB", "GB", "GiB", "MB", "MiB", "KB", "KiB", "B")
		limits = append(limits, "beyond "+size+" in a partition")
	}
	if t.Delete && len(limits) > 0 {
		rules = append(rules, "deleted "+strings.Join(limits, " or "))
	}
	if len(rules) == 0 {
		return "records are kept for good"
	}
	return "records are " + strings.Join(rules, " and ")
}

// exact gives a setting as it could be typed: in the first of some units that divides it. The last unit is worth 1.
func exact(n int64, parse func(string) (int64, error), units ...string) string {
	for _, unit := range units {
		if size, err := parse("1" + unit); err == nil && n != 0 && n%size == 0 {
			return fmt.Sprint(n/size, unit)
		}
	}
	return fmt.Sprint(n, units[len(units)-1])
}
