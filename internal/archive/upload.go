package archive

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/base/fault"
	"topicfs/segment"
)

const (
	// A span of ownObjectBytes gets an object of its own. Smaller ones share a pack of about packBytes, and larger ones are cut to that.
	ownObjectBytes = 8 << 20
	packBytes      = 64 << 20
	// A point commits the uploads so far after about batchBytes, so that a failure or a restart costs no more.
	batchBytes    = 256 << 20
	uploadsAtOnce = 4
	// A whole segment's blocks get an object of their own if there are more than maxListedBlocks.
	maxListedBlocks = 16
)

// upload puts spans in objects, and commits where they lie. It goes on after a span that has gone or is damaged, and then returns that error.
func (w *Writer) upload(ctx context.Context, spans []*span) (skipped error) {
	for len(spans) > 0 {
		var batch []*span
		batch, spans = firstBatch(spans)
		if err := w.uploadBatch(ctx, batch); isSpansOwn(err) {
			skipped = cmp.Or(skipped, err)
		} else if err != nil {
			return err
		}
	}
	return skipped
}

func firstBatch(spans []*span) (batch, rest []*span) {
	const maxWhole = 64
	count, whole, bytes := 0, 0, int64(0)
	for ; count < len(spans) && whole < maxWhole && (bytes < batchBytes || count < uploadsAtOnce); count++ {
		if bytes += spans[count].bytes(); spans[count].whole {
			whole++
		}
	}
	return spans[:count], spans[count:]
}

// isSpansOwn tells trouble with some bytes from trouble with the store.
func isSpansOwn(err error) bool { return errors.Is(err, fault.Stale) || errors.Is(err, fault.Damaged) }

func (w *Writer) uploadBatch(ctx context.Context, spans []*span) error {
	described, skipped := each(ctx, spans, w.prepareSpan)
	if skipped != nil && !isSpansOwn(skipped) {
		return skipped
	}
	var number int64
	w.view(func(c *Catalog) { number = c.Point + 1 })
	uploaded, err := each(ctx, w.group(described), func(ctx context.Context, o *object) error { return w.createObject(ctx, o, number) })
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if len(uploaded) == 0 {
		return cmp.Or(err, skipped)
	}
	commitErr := w.commit(ctx, nil, func(c *Catalog, p *Point) bool {
		// The other goroutine may have stored a segment anew meanwhile, and one part of a span may have failed.
		stored := map[int64]*Stored{}
		for _, o := range uploaded {
			for _, change := range o.changes {
				if next, err := change.appliedTo(cmp.Or(stored[change.ID], c.Stored[change.ID])); err == nil {
					stored[change.ID], p.Stored = next, append(p.Stored, change)
				}
			}
		}
		return p.Stored != nil
	})
	return cmp.Or(commitErr, err, skipped)
}

// each works on several items at a time, and returns those that have succeeded, in order. Trouble with the store ends the work, and its error comes first.
func each[T span | object](ctx context.Context, items []*T, work func(context.Context, *T) error) (done []*T, err error) {
	errs := make([]error, len(items))
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(uploadsAtOnce)
	for i, item := range items {
		all.Go(func() error {
			if errs[i] = work(ctx, item); isSpansOwn(errs[i]) {
				return nil
			}
			return errs[i]
		})
	}
	err = all.Wait()
	for i, item := range items {
		if errs[i] == nil {
			done = append(done, item)
		}
	}
	return done, cmp.Or(err, cmp.Or(errs...))
}

// prepareSpan decides whether a segment goes up whole, and describes the span.
func (w *Writer) prepareSpan(ctx context.Context, s *span) error {
	// It would soon be uploaded whole anyway, and most of it is missing.
	if s.isClosed && s.bytes() >= max(ownObjectBytes, s.from.Position) {
		s.from, s.whole = segment.Boundary{Offset: s.name.Base}, true
	}
	err := w.describe(ctx, s)
	// Bytes that are lost must be found out before they are to share a pack, or they would keep the others out of it for ever.
	var buffer []byte
	for i := 0; i < len(s.blocks) && err == nil && s.bytes() < ownObjectBytes && !s.whole && (s.local == nil || s.local.IsArchived()); i++ {
		buffer, err = w.readBlock(ctx, s, i, buffer)
	}
	return err
}

// object is a pack or a whole segment that is to be made.
type object struct {
	spans   []*span
	read    func(ctx context.Context, s *span, block int, buffer []byte) ([]byte, error)
	changes []storedChange
}

func (w *Writer) group(spans []*span) (all []*object) {
	var shared *object
	var sharedBytes int64
	for _, s := range spans {
		switch {
		case s.whole:
			all = append(all, &object{spans: []*span{s}, read: w.readBlock})
		case s.bytes() >= ownObjectBytes:
			for _, part := range s.split() {
				all = append(all, &object{spans: []*span{part}, read: w.readBlock})
			}
		default:
			if shared == nil || sharedBytes >= packBytes {
				shared, sharedBytes = &object{read: w.readBlock}, 0
				all = append(all, shared)
			}
			shared.spans, sharedBytes = append(shared.spans, s), sharedBytes+s.bytes()
		}
	}
	return all
}

// split cuts a span into parts of about packBytes, which go up side by side.
func (s *span) split() (parts []*span) {
	for rest := *s; len(rest.blocks) > 0; {
		part := rest
		part.blocks = slices.Clip(rest.blocks[:min(rest.blocks.find(rest.from.Position+packBytes)+1, len(rest.blocks))])
		part.to = part.blocks[len(part.blocks)-1].End
		parts, rest.from, rest.blocks = append(parts, &part), part.to, rest.blocks[len(part.blocks):]
	}
	return parts
}

func (w *Writer) createObject(ctx context.Context, o *object, number int64) error {
	first, key := o.spans[0], packKey(number)
	if first.whole {
		key = segmentKey(first.name, number)
	}
	var position int64
	for _, s := range o.spans {
		change := s.changeFor(key, position)
		if s.local != nil {
			if modified, err := s.local.Modified(); err == nil {
				change.ModifiedMs = modified.UnixMilli()
			}
		}
		o.changes, position = append(o.changes, change), position+s.bytes()
	}
	if first.whole && len(first.blocks) > maxListedBlocks {
		frame, err := encodeFrame(&first.blocks)
		if err == nil {
			err = w.create(ctx, blocksKey(key), bodyOf(frame, nil))
		}
		if err != nil {
			return err
		}
		o.changes[0].Blocks = nil
	}
	return w.createFrom(ctx, key, o)
}
