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
		return nil // Load has refused such settings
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
		limits = append(limits, "after "+exactTime(t.RetentionMs))
	}
	if t.RetentionBytes >= 0 {
		limits = append(limits, "beyond "+exactBytes(t.RetentionBytes)+" in a partition")
	}
	if t.Delete && len(limits) > 0 {
		rules = append(rules, "deleted "+strings.Join(limits, " or "))
	}
	if len(rules) == 0 {
		return "records are kept for good"
	}
	return "records are " + strings.Join(rules, " and ")
}

type unit struct {
	name string
	size int64
}

// exactTime and exactBytes give a setting as it could be typed, in the largest unit that divides it.
func exactTime(millis int64) string {
	return exact(millis, "ms", []unit{{"d", 24 * 60 * 60 * 1000}, {"h", 60 * 60 * 1000}, {"m", 60 * 1000}, {"s", 1000}})
}

func exactBytes(size int64) string {
	return exact(size, "B", []unit{
		{"TB", 1e12}, {"TiB", 1 << 40}, {"GB", 1e9}, {"GiB", 1 << 30}, {"MB", 1e6}, {"MiB", 1 << 20}, {"KB", 1e3}, {"KiB", 1 << 10},
	})
}

func exact(n int64, smallest string, larger []unit) string {
	for _, u := range larger {
		if n != 0 && n%u.size == 0 {
			return fmt.Sprint(n/u.size, u.name)
		}
	}
	return fmt.Sprint(n, smallest)
}
