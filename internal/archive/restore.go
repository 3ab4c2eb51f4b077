package archive

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/base/fault"
)

// Takeover says how a restore takes an archive over.
type Takeover struct {
	// Writer is the new folder's, as for NewWriter.
	Writer string
	// AsOf, unless zero, puts the archive back to an earlier image. History keeps the later ones.
	AsOf time.Time
	// KeepLatest has the files that never go back.
	KeepLatest []string
}

// TakeOver opens an archive, and fences its writer. It returns the image and the link that the new folder is to have.
func TakeOver(ctx context.Context, location string, opts Options, t Takeover) (a *Archive, image Image, link Link, err error) {
	a = newArchive(location, "", opts)
	err = a.inTurn(ctx, func() error {
		err := a.load(ctx)
		skipsGap := isGap(err) && !t.AsOf.IsZero() && t.AsOf.UnixMilli() <= a.catalog.Image.TimeMs
		if err != nil && !skipsGap {
			return err
		}
		// A time that history lacks must be refused before anybody is fenced.
		if _, err := t.imageOf(ctx, a); err != nil {
			return err
		}
		if err := a.checkConditions(ctx); err != nil {
			return err
		}
		if skipsGap {
			return a.claimPastGap(ctx, t.Writer)
		}
		return a.claimInsistently(ctx, t.Writer)
	})
	if err == nil {
		image, err = t.imageOf(ctx, a)
	}
	if err == nil {
		err = a.inTurn(ctx, func() error {
			p := a.nextPoint(t.Writer)
			p.Restored, p.Rewound = true, image.TimeMs < a.catalog.Image.TimeMs
			p.Image = a.catalog.Image.changeTo(Image{p.TimeMs, image.Files, image.Logs})
			err := a.put(ctx, p, nil, fewTries())
			link = Link{Location: location, ID: a.catalog.ArchiveID, Writers: []string{t.Writer}, FilesPoint: p.Number, Rewinds: a.catalog.Rewinds}
			return err
		})
	}
	if errors.Is(err, errOvertaken) {
		err = fault.Busy.Errorf("another restore has just taken %s over", location)
	}
	if err == nil {
		_, err = a.snapshot(ctx)
	}
	if err != nil {
		a.Close()
		return nil, Image{}, Link{}, err
	}
	return a, image, link, nil
}

func (t *Takeover) imageOf(ctx context.Context, a *Archive) (Image, error) {
	latest, _ := a.Latest()
	if latest.TimeMs == 0 {
		return latest, fault.NotFound.Errorf("%s holds nothing yet, since its writer has not finished its first upload", a.location)
	}
	if t.AsOf.IsZero() {
		return latest, nil
	}
	image, err := a.AsOf(ctx, t.AsOf)
	for _, path := range t.KeepLatest {
		if content, found := latest.Files[path]; found && err == nil {
			image.Files[path] = content
		}
	}
	return image, err
}

// claimInsistently needs the turn.
func (a *Archive) claimInsistently(ctx context.Context, writer string) error {
	for range readTries {
		if _, err := a.claimAhead(ctx, writer); err != nil {
			return err
		}
		if err := a.load(ctx); err != nil || a.catalog.Writer == writer {
			return err
		}
	}
	return errOvertaken
}

// claimAhead claims the next number. A busy writer that is nearer to the store would always be first, so after each
// loss it tries twice as far ahead, and then claims the numbers in between. It returns the last.
func (a *Archive) claimAhead(ctx context.Context, writer string) (int64, error) {
	const maxStep = 1024
	taken := max(a.catalog.Point, a.lastListed)
	for step := int64(1); step <= maxStep; taken, step = taken+step, 2*step {
		err := a.createClaim(ctx, taken+step, writer, fewTries())
		if errors.Is(err, errOvertaken) {
			continue
		} else if err != nil {
			return 0, err
		}
		// A signal must not leave a gap before the claim.
		all, ctx := errgroup.WithContext(context.WithoutCancel(ctx))
		all.SetLimit(maxRequests)
		for number := taken + 1; number < taken+step; number++ {
			all.Go(func() error {
				if err := a.createClaim(ctx, number, writer, fewTries()); !errors.Is(err, errOvertaken) {
					return err
				}
				return nil
			})
		}
		return taken + step, all.Wait()
	}
	return 0, errOvertaken
}

// claimPastGap passes over the points that cannot be applied. Readers get past them by the snapshot that must follow.
func (a *Archive) claimPastGap(ctx context.Context, writer string) error {
	first := a.lastListed + 1
	last, err := a.claimAhead(ctx, writer)
	if err == nil {
		a.change(func() {
			for number := first; number <= last; number++ {
				a.catalog.Claims = append(a.catalog.Claims, number)
			}
			a.catalog.Point, a.catalog.Writer = last, writer
		})
	}
	return err
}
