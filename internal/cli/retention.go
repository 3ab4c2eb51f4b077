package cli

import (
	"context"
	"fmt"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/settings"
)

// retentionInForce says what a mount will delete, since Kafka's default of a week
// surprises those who expect a filesystem to keep things.
func retentionInForce(ctx context.Context, e *engine.Engine, mount *settings.Mount) []string {
	const mostTopics = 10
	switch traits := e.Traits(); {
	case traits.Folder == "":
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
		if own := describeRetention(topic.Info().Settings, mount.CleanerEnable); own != usual {
			lines = append(lines, fmt.Sprintf("retention of %s: %s", name, own))
		}
	}
	if more := len(lines) - 1 - mostTopics; more > 1 {
		lines = append(lines[:1+mostTopics], fmt.Sprintf("retention: %d more topics have their own", more))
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
