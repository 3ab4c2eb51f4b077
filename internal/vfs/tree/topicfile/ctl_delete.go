package topicfile

import (
	"cmp"
	"context"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/tree/viewfile"
)

// parseDeleteBefore takes digits alone for an offset, though they could also be a Unix time.
func parseDeleteBefore(b *node.Base, deleter engine.Deleter, text string) (func(context.Context) error, error) {
	offset, err := node.ParseDigits("offset", text)
	if err == nil {
		return func(ctx context.Context) error { return deleter.DeleteBefore(ctx, b.Partition, offset) }, nil
	}
	now := b.Env.Now()
	before, isTime := viewfile.ParseTime(text, now)
	switch {
	case !isTime && strings.Trim(text, "0123456789.,' Ee+") == "":
		return nil, err
	case !isTime:
		return nil, fault.Invalid.Errorf("%.40q is neither an offset nor a time", text).
			Remedy("write an offset in digits alone, or a time such as 2026-12-25T10:30, yesterday or 7d")
	case viewfile.IsYetToCome(before, now):
		return nil, fault.Invalid.Errorf("%.40q is yet to come, so every record would go", text).Remedy("times are UTC unless they have a zone; to delete all, write now")
	}
	return func(ctx context.Context) (err error) {
		for number, end := b.Partitions(b.Topic()); number < end; number++ {
			offset, _, failure := b.Topic().Reader(number).OffsetForTime(ctx, before)
			if failure == nil {
				failure = deleter.DeleteBefore(ctx, number, offset)
			}
			err = cmp.Or(err, failure)
		}
		return err
	}, nil
}

// parseErase repeats nothing of a bad argument in its error, which may be the very text that is to go.
func parseErase(b *node.Base, deleter engine.Deleter, text string) (func(context.Context) error, error) {
	if !strings.Contains(text, "-") {
		text += "-" + text
	}
	first, last, ok := node.ParseRange(text)
	if !ok {
		return nil, fault.Invalid.Errorf("erase takes one offset or one range, in digits alone").Remedy("write erase 17, erase 17-20 or erase-key KEY")
	}
	return func(ctx context.Context) error { return deleter.Erase(ctx, b.Partition, first, last) }, nil
}

func parseEraseKey(b *node.Base, deleter engine.Deleter, name string) (func(context.Context) error, error) {
	key, err := node.UnescapeName(name, fault.Invalid)
	return func(ctx context.Context) error {
		if err := deleter.EraseKey(ctx, b.Partition, key); err != nil {
			return err
		}
		// A killed writer may have left a value of the key that was never stored.
		return b.Env.Engine.Source().Fragments().Forget(vfs.Join(b.Topic().Info().Name+"/keys", node.EscapeName(key)))
	}, err
}
