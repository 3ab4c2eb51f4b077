package main

import (
	"errors"
	"os"

	"topicfs/test/bench/report"
)

const catPending, catAndSync = "`cat pending >> append`", "`cat pending >> append`, then `sync`"

// pipelineRow weighs storing a pipeline's output exactly once against copying it with no promise.
func pipelineRow(l *lab) error {
	in, err := l.plainRecords()
	if err != nil {
		return err
	}
	from, err := l.createLocal(spec{})
	if err != nil {
		return err
	}
	defer func() { warn(from.remove()) }()
	if _, err := from.load(in); err != nil {
		return err
	}
	rates := l.rate("`consume --output` through `cat`", report.Times(0, catPending), report.Times(0.8, catAndSync))
	rates.Note = "`consume` syncs each batch's output and commit. The plain copy neither syncs nor commits."
	mover := func(name, script string) contender {
		return contender{name, func() error {
			group := from.path("groups/%s", l.newName("group"))
			to, err := l.createLocal(spec{})
			if err := errors.Join(err, os.Mkdir(group, 0o755), l.primeMemory(len(in.data))); err != nil {
				return err
			}
			took, err := timed(func() error { return l.command(nil, "sh", "-c", script, l.topicfs, group, to.appendTo) })
			if err := errors.Join(err, to.check(in, expect(in.data)), to.remove()); err != nil {
				return err
			}
			rates.Add(name, perSecond(in.count, took))
			return nil
		}}
	}
	l.interleave(l.rounds,
		mover(topicfs, `exec "$0" consume --output "$2" "$1" -- cat`),
		mover(catPending, `exec cat "$1/pending" >> "$2"`),
		mover(catAndSync, `cat "$1/pending" >> "$2" && sync "$2"`),
	)
	return nil
}
