package topicfile

import (
	"context"
	"strings"
	"unicode"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/ingest"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/tree/table"
)

// Ctl returns the ctl of a topic or a partition.
func Ctl(folder *node.Base) vfs.File {
	at := folder.Child("ctl", node.ReadWriteMask, vfs.Flags{Slow: true})
	at.OwnPermissions("ctl")
	return node.ControlFile(at, func(_ context.Context, mode vfs.OpenMode) (ingest.LineSink, error) {
		return node.Commands(func(line string) (func(context.Context) error, error) { return parseCtl(folder, line, mode) }), nil
	})
}

func parseCtl(b *node.Base, line string, mode vfs.OpenMode) (func(context.Context) error, error) {
	on := func(act func(context.Context, int) error) func(context.Context) error {
		return func(ctx context.Context) error { return act(ctx, b.Partition) }
	}
	if (line == "delete" || line == "promote") && b.Partition != engine.AllPartitions {
		return nil, fault.Invalid.Errorf("%s is for a whole topic", line).Remedy("write it to %s/ctl", b.Topic().Info().Name)
	}
	deleter := b.Topic().DeleterFor(mode.User)
	switch line {
	case "roll":
		return on(b.Topic().Roll), nil
	case "flush":
		return on(b.Topic().Sync), nil
	case "clean":
		return on(b.Topic().Clean), nil
	case "promote":
		return func(context.Context) error { return b.Topic().Promote() }, nil
	case "delete":
		return deleter.Delete, mode.DeleteRefusal
	}
	command, argument := line, ""
	if gap := strings.IndexFunc(line, unicode.IsSpace); gap > 0 {
		command, argument = line[:gap], strings.TrimSpace(line[gap:])
	}
	switch {
	case command == "abort":
		return func(context.Context) error { return abort(deleter, b.Partition, argument) }, nil
	case argument == "":
	case command == "delete-before":
		return parseDeleteBefore(b, deleter, argument)
	case command == "erase":
		return parseErase(b, deleter, argument)
	case command == "erase-key":
		return parseEraseKey(b, deleter, argument)
	}
	return nil, fault.Invalid.Errorf("this is not a command").
		Remedy("write roll, flush, clean, promote, abort [ID], delete, delete-before OFFSET|TIME, erase OFFSET[-LAST] or erase-key KEY")
}

// abort takes a transactional id as it is or as status shows it. Without one it aborts all.
func abort(deleter engine.Deleter, partition int, id string) error {
	aborted, err := deleter.Abort(partition, func(t source.OpenTransaction) bool { return id == "" || id == t.ID || id == table.Word(t.ID).Text })
	if err == nil && aborted == 0 && id != "" {
		return fault.Invalid.Errorf("no transaction of %.200q is open here", id).Remedy("status names the oldest in each partition")
	}
	return err
}
