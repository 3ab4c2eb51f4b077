package archive

import (
	"context"
	"slices"
	"time"

	"topicfs/internal/base/fault"
)

// AsOf returns the last image that was taken at or before a time.
func (a *Archive) AsOf(ctx context.Context, at time.Time) (Image, error) {
	var head *Catalog
	a.view(func(c *Catalog) { head = c.clone() })
	ms := at.UnixMilli()
	if ms >= head.Image.TimeMs {
		return head.Image, nil
	}
	if ms < head.HistoryFromMs {
		return Image{}, a.errNoHistory(head.HistoryFromMs)
	}
	image, journal := newImage(), head.Journal
	next := slices.IndexFunc(head.Snapshots, func(s snapshot) bool { return s.TimeMs > ms })
	if next < 0 {
		next = len(head.Snapshots)
	} else if later, err := a.readSnapshot(ctx, head.Snapshots[next].Point); err == nil {
		journal = later.Journal
	} else {
		return image, err
	}
	if next > 0 {
		earlier, err := a.readSnapshot(ctx, head.Snapshots[next-1].Point)
		if err != nil {
			return image, err
		}
		image = earlier.Image
	}
	for _, change := range journal {
		if change.TimeMs > ms && image.TimeMs == 0 {
			return image, a.errNoHistory(change.TimeMs)
		} else if change.TimeMs > ms {
			break
		}
		logs, err := image.changedLogs(change)
		if err != nil {
			return image, fault.Damaged.Errorf("the history of %s is damaged: %w", a.location, err)
		}
		image.install(change, logs)
	}
	return image, a.useReplacements(ctx, head, image)
}

func (a *Archive) errNoHistory(fromMs int64) error {
	return fault.Invalid.Errorf("the history of %s begins at %s", a.location, time.UnixMilli(fromMs).UTC().Format(TimeLayout)).
		Remedy("give that time or a later one")
}
