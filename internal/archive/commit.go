package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
)

// errOvertaken says that another point has got the number, or that a change no longer fits the catalog.
var errOvertaken = errors.New("the archive has changed meanwhile")

const firstRetryDelay, longestRetryDelay = 100 * time.Millisecond, 2 * time.Second

// nextPoint needs the turn.
func (a *Archive) nextPoint(writer string) *Point {
	return &Point{Number: a.catalog.Point + 1, TimeMs: a.nowMs(), Writer: writer}
}

// put commits a point with the bytes of its own extents, and applies it. It needs the turn.
func (a *Archive) put(ctx context.Context, p *Point, data []byte, persists func(error) bool) error {
	frame, err := encodeFrame(p)
	if err != nil {
		return err
	}
	install, err := a.catalog.prepare(p, int64(len(frame)))
	if err != nil {
		return fmt.Errorf("%w: %v", errOvertaken, err)
	}
	if err = a.createPoint(ctx, p.Number, frame, data, persists); err == nil {
		a.change(install)
	}
	return err
}

// createPoint fails with errOvertaken if another point has the number. A try whose answer was lost may have
// made this one, so after any other error it sends the same bytes again, for as long as persists says.
func (a *Archive) createPoint(ctx context.Context, number int64, frame, data []byte, persists func(error) bool) error {
	for pauses := retry.Backoff(firstRetryDelay, longestRetryDelay); ; {
		err := a.store.Create(ctx, pointKey(number), bodyOf(frame, data))
		if errors.Is(err, fault.Exists) {
			var there []byte
			there, err = a.getFrame(ctx, pointKey(number))
			if err == nil && !bytes.Equal(there, frame) || errors.Is(err, fault.Damaged) {
				return errOvertaken
			}
		}
		if err == nil || ctx.Err() != nil || !persists(err) || !retry.Sleep(ctx, pauses.NextBackOff()) {
			return err
		}
	}
}

// fewTries is the persistence of one whom a user waits for.
func fewTries() func(error) bool {
	tries := 0
	return func(error) bool {
		tries++
		return tries < readTries
	}
}

// create makes an object under a name that nobody else uses. So if it exists, an earlier try has made it.
func (a *Archive) create(ctx context.Context, key string, body *io.SectionReader) error {
	if err := a.store.Create(ctx, key, body); !errors.Is(err, fault.Exists) {
		return err
	}
	return nil
}

// createClaim leaves the catalog as it is. The number may be that of a point which has been deleted, so only a later load can tell whether it counts.
func (a *Archive) createClaim(ctx context.Context, number int64, writer string, persists func(error) bool) error {
	frame, err := encodeFrame(&Point{Number: number, TimeMs: a.nowMs(), Writer: writer, Claim: true})
	if err != nil {
		return err
	}
	return a.createPoint(ctx, number, frame, nil, persists)
}
