package main

import (
	"errors"
	"os"
	"time"

	"topicfs/test/bench/report"
)

const plainLines = "topicfs, plain lines"

// jsonlRow replays one topic into another through .jsonl, which checks both directions at once.
func jsonlRow(l *lab) error {
	in, err := l.smallerRecords()
	if err != nil {
		return err
	}
	target := report.Limit(1e6).Or(report.Times(0.1, plainLines))
	appends, reads := l.rate("Bulk append of .jsonl", target), l.rate("Bulk read of .jsonl", target)
	appends.Note = "The input is what `log.jsonl` prints: every field, timestamps too."
	reads.Note = "The first `cat log.jsonl` of a topic, so it includes working out the file's size."

	plain := bulkRace{appends: appends, reads: reads}
	l.interleave(l.rounds,
		contender{plainLines, func() error {
			return l.topicfsSystem().withTopic(spec{}, func(t topic) error {
				_, err := l.lap(plain, plainLines, t, in)
				return err
			})
		}},
		contender{topicfs, func() error {
			saved := l.newPath("jsonl")
			defer func() { warn(os.RemoveAll(saved)) }()
			readTime, err := l.exportJSONL(in, saved)
			if err != nil {
				return err
			}
			appendTime, err := l.importJSONL(in, saved)
			if err != nil {
				return err
			}
			reads.Add(topicfs, perSecond(in.count, readTime))
			appends.Add(topicfs, perSecond(in.count, appendTime))
			return nil
		}},
	)
	return nil
}

func (l *lab) exportJSONL(in *dataset, to string) (time.Duration, error) {
	t, err := l.createLocal(spec{})
	if err != nil {
		return 0, err
	}
	t.readFrom += ".jsonl"
	_, loadErr := t.load(in)
	took, err := t.drain(in)
	return took, errors.Join(loadErr, err, l.command(nil, "cp", t.readFrom, to), t.remove(), l.settle())
}

func (l *lab) importJSONL(in *dataset, from string) (time.Duration, error) {
	t, err := l.createLocal(spec{})
	if err != nil {
		return 0, err
	}
	t.appendTo += ".jsonl"
	took, err := timed(func() error { return t.appendFile(from) })
	return took, errors.Join(err, t.check(in, expect(in.data)), t.remove())
}
