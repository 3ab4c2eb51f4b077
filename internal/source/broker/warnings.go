package broker

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/partition"
)

const giveAllDirs = "if the broker has several log.dirs, give them all as DIR1,DIR2"

// errMissing names a topic's absent partitions, or is nil.
func errMissing(state *topicState) error {
	var numbers []string
	var holders []int32
	for number := range state.info.Partitions {
		if state.info.Absent[number] {
			numbers = append(numbers, strconv.Itoa(number))
			holders = append(holders, state.description.replicas[number]...)
		}
	}
	if numbers == nil {
		return nil
	}
	count, remedy := strconv.Itoa(state.info.Partitions), giveAllDirs+"; otherwise they lie on other brokers"
	if state.description.replicas == nil {
		count = "at least " + count
	}
	slices.Sort(holders)
	if holders != nil {
		remedy = fmt.Sprintf("the brokers %v hold them: add their folders, as DIR1,DIR2", slices.Compact(holders))
	}
	if state.root.isAmong(holders) {
		remedy = "this broker should hold some of them: " + giveAllDirs
	}
	consequence := "the topic's views leave records out"
	if state.info.Name == offsetsTopic {
		consequence = "groups may be missing"
	}
	return fault.NotFound.Errorf("of %s partitions, these are not here, so %s: %s", count, consequence, firstFew(numbers)).
		Remedy("%s", remedy)
}

// warnOfLostTopics names the topics that the broker should hold, and of which no folder is here.
func (s *Source) warnOfLostTopics(root *root) {
	var lost []string
	for id, name := range s.metadata.topicNames() {
		if len(root.partitions[name]) > 0 {
			continue
		}
		replicas := s.metadata.describe(name, id, root.node()).replicas
		if slices.ContainsFunc(slices.Collect(maps.Values(replicas)), root.isAmong) {
			lost = append(lost, name)
		}
	}
	if lost != nil {
		err := fault.NotFound.Errorf("this broker held partitions of these topics, and none is here: %s", firstFew(sortedSet(lost)))
		fault.Report(s.opts.Log, s.name, err.Remedy(giveAllDirs))
	}
}

func firstFew(names []string) string {
	const maxNames = 20
	if len(names) > maxNames {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames], ", "), len(names)-maxNames)
	}
	return strings.Join(names, ", ")
}

// openTransaction is a partition's oldest open transaction, as last seen.
type openTransaction struct {
	first  int64
	warnAt time.Time // zero once the user has been told
}

// warnOfOpenTransaction warns at once in a log that has just been opened. A transaction
// that a running broker begins later is ordinary, until it outlasts Kafka's default timeout. It needs mu.
func (p *part) warnOfOpenTransaction(log *partition.Log, justOpened bool) {
	const transactionTimeout = time.Minute
	open := log.OpenTransactions()
	if len(open) == 0 {
		return
	}
	now := p.topic.source.opts.Now()
	if justOpened {
		p.oldest = &openTransaction{open[0].First, now}
	} else if p.oldest == nil || p.oldest.first != open[0].First {
		p.oldest = &openTransaction{open[0].First, now.Add(transactionTimeout)}
	}
	if p.oldest.warnAt.IsZero() || now.Before(p.oldest.warnAt) {
		return
	}
	p.oldest.warnAt = time.Time{}
	if p.topic.source.opts.Settings.AbortOpenTransactions {
		p.report(fmt.Errorf("open transactions are taken for aborted: %d, the first from offset %d", len(open), open[0].First))
		return
	}
	p.report(fault.Busy.Errorf("a transaction that is open since offset %d hides all up to the log's end at %d, committed records too",
		open[0].First, log.End()).Remedy("if the broker will not end it, give -X open.transactions=abort"))
}
