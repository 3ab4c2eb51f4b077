package main

import (
	"bytes"
	"errors"
	"os"

	"topicfs/test/bench/report"
)

// jobsRow weighs a queue of jobs against starting them with no record of which are done.
func jobsRow(l *lab) error {
	const xargs, job = "`xargs -P 64`", `sleep 0.1; echo $1`
	in, err := l.dataset(shape{count: max(l.scaled(64*100), 64), valueBytes: serialDigits})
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
	rates := l.rate("`consume --jobs 64`, with jobs of 100 ms", report.Times(0.8, xargs))
	rates.Note = "Each job is a shell that sleeps and prints its record. The time includes the start."
	runner := func(name, script string) contender {
		return contender{name, func() error {
			group := from.path("groups/%s", l.newName("group"))
			to, err := l.createLocal(spec{})
			if err := errors.Join(err, os.Mkdir(group, 0o755)); err != nil {
				return err
			}
			var printed bytes.Buffer
			took, err := timed(func() error { return l.command(&printed, "sh", "-c", script, l.topicfs, group, job, to.appendTo) })
			done := expectAnyOrder(in)
			if _, failure := printed.WriteTo(done); err == nil {
				err = errors.Join(failure, to.check(in, done), to.remove())
			}
			if err == nil {
				rates.Add(name, perSecond(in.count, took))
			}
			return err
		}}
	}
	l.interleave(min(l.rounds, 3),
		runner(topicfs, `exec "$0" consume --jobs 64 "$1" -- sh -c "read record; set -- \$record; $2"`),
		runner("topicfs, with `--output`", `exec "$0" consume --jobs 64 --output "$3" "$1" -- sh -c "read record; set -- \$record; $2"`),
		runner(xargs, `exec xargs -P 64 -n 1 sh -c "$2" sh < "$1/pending"`),
	)
	return nil
}
