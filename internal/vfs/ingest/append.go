package ingest

import (
	"context"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/produce"
	"topicfs/internal/source"
	"topicfs/internal/vfs/format"
)

// Events tells the owner of an append file what became of its records. Any field may be nil.
type Events struct {
	// Stored is called for each stored record.
	Stored func(partition int, offset int64)
	// Truncated is called for each line of which only so many bytes are kept.
	Truncated func(kept int)
	// Refused is called with the start of each line or value that is not stored, and whose error a call returns.
	Refused func(start []byte, size int, cause error)
	// Dropped is called for each piece of a line that is not stored, and of which no call tells.
	Dropped func(piece []byte, cause string)
}

func (e Events) refused(start []byte, size int, cause error) {
	if e.Refused != nil {
		e.Refused(start, size, cause)
	}
}

func (e Events) dropped(piece []byte, cause string) {
	if e.Dropped != nil {
		e.Dropped(piece, cause)
	}
}

// Options describes an append file's descriptor.
type Options struct {
	Format format.Format
	Topic  *produce.Topic
	// Partition may be source.AllPartitions.
	Partition int
	Events    Events
	// Account is charged for what is held between two writes.
	Account budget.Account
	// Journal may be nil.
	Journal source.Journal
}

// NewAppender returns the Writer of an append file.
func NewAppender(o Options) (Writer, error) {
	producer, room, err := o.newProducer()
	if err != nil {
		return nil, err
	}
	return o.newWriter(producer, room, lenient)
}

func (o Options) newProducer() (*produce.Producer, source.Room, error) {
	room := o.Topic.NewRoom(o.Partition)
	producer, err := o.Topic.NewProducer(o.Partition, produce.Options{Receipt: o.Events.Stored, Journal: o.Journal, Room: room})
	return producer, room, err
}

// newWriter makes every writer of records, so that all follow the topic's line policies.
// afterErrors is strict or lenient. room may be nil.
func (o Options) newWriter(producer *produce.Producer, room source.Room, afterErrors func(*lineWriter) Writer) (Writer, error) {
	lines := &lineWriter{events: o.Events, pending: held{budget: o.Account, room: room}}
	switch o.Format {
	case format.Raw:
		return &rawWriter{topic: o.Topic, producer: producer, events: o.Events, pending: lines.pending}, nil
	case format.Lines:
		lines.target = &plainLines{topic: o.Topic, producer: producer, truncated: o.Events.Truncated}
	case format.KV, format.JSONL:
		lines.target = &parsedLines{format: o.Format, topic: o.Topic, producer: producer}
	default:
		return nil, fault.Denied.Errorf("%s can only be read", o.Format.Suffix())
	}
	return &unfinishedPolicy{Writer: afterErrors(lines), topic: o.Topic, events: o.Events}, nil
}

// unfinishedPolicy is a writer of lines that heeds unfinished.line.policy.
type unfinishedPolicy struct {
	Writer
	topic  *produce.Topic
	events Events
}

func (w *unfinishedPolicy) drops() bool {
	return w.Pending() && w.topic.Info().Settings.DropUnfinishedLines
}

// Check does not judge a line that is not going to be stored.
func (w *unfinishedPolicy) Check(ctx context.Context) error {
	if w.drops() {
		return nil
	}
	return w.Writer.Check(ctx)
}

func (w *unfinishedPolicy) Finish(ctx context.Context) error {
	if w.drops() {
		w.events.dropped(w.Abandon(), "it has no newline, and unfinished.line.policy is drop")
	}
	return w.Writer.Finish(ctx)
}
