package source

import "time"

// Dated is a Topic that may know the latest LastAppend of its partitions without asking each.
type Dated interface {
	LastAppend() time.Time
}

// LastAppendOf asks each partition of a topic.
func LastAppendOf(t Topic) (latest time.Time) {
	for number := range t.Info().Partitions {
		if at := t.Partition(number).LastAppend(); at.After(latest) {
			latest = at
		}
	}
	return latest
}
