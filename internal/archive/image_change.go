package archive

import (
	"fmt"
	"reflect"
	"slices"
)

// ImageChange leads from one image to the next. In both maps, nil deletes.
type ImageChange struct {
	TimeMs int64                `json:"time_ms"`
	Files  map[string]*string   `json:"files,omitempty"`
	Logs   map[LogID]*logChange `json:"logs,omitempty"`
}

// logChange leaves out the first Drop segments, keeps the next Keep, and puts Segments in place of the rest.
type logChange struct {
	logState
	Drop     int       `json:"drop,omitzero"`
	Keep     int       `json:"keep,omitzero"`
	Segments []Segment `json:"segments,omitempty"`
	// The first of Segments also has the first KeepAborted aborted transactions of the one that it replaces.
	KeepAborted int `json:"keep_aborted,omitzero"`
	// Producers has those that have written since, unless it has all.
	Producers    producerList `json:"producers,omitzero"`
	AllProducers bool         `json:"all_producers,omitzero"`
}

// changeTo returns the change to an image with these files and logs, or nil if there is none.
func (i *Image) changeTo(next Image) *ImageChange {
	change := &ImageChange{TimeMs: next.TimeMs, Files: map[string]*string{}, Logs: map[LogID]*logChange{}}
	for path := range i.Files {
		if _, kept := next.Files[path]; !kept {
			change.Files[path] = nil
		}
	}
	for path, content := range next.Files {
		if was, known := i.Files[path]; !known || was != content {
			change.Files[path] = &content
		}
	}
	for id := range i.Logs {
		if next.Logs[id] == nil {
			change.Logs[id] = nil
		}
	}
	for id, log := range next.Logs {
		if c := changeBetween(i.Logs[id], log); c != nil {
			change.Logs[id] = c
		}
	}
	if len(change.Files)+len(change.Logs) == 0 {
		return nil
	}
	return change
}

func changeBetween(old, next *Log) *logChange {
	switch old {
	case next:
		return nil
	case nil:
		return &logChange{logState: next.logState, Segments: next.Segments, Producers: next.Producers}
	}
	c := &logChange{logState: next.logState}
	for c.Drop < len(old.Segments) && old.Segments[c.Drop].Base < next.Segments[0].Base {
		c.Drop++
	}
	rest := old.Segments[c.Drop:]
	for c.Keep < min(len(rest), len(next.Segments)) && rest[c.Keep].summary == next.Segments[c.Keep].summary &&
		slices.Equal(rest[c.Keep].Aborted, next.Segments[c.Keep].Aborted) {
		c.Keep++
	}
	rest, c.Segments = rest[c.Keep:], slices.Clone(next.Segments[c.Keep:])
	if len(rest) > 0 && len(c.Segments) > 0 {
		was, first := rest[0].Aborted, &c.Segments[0]
		if len(was) <= len(first.Aborted) && slices.Equal(was, first.Aborted[:len(was)]) {
			c.KeepAborted, first.Aborted = len(was), first.Aborted[len(was):]
		}
	}
	// Those that have expired stay listed until they are half of all.
	c.Producers.Snapshot = next.Producers.Since(old.End())
	merged := old.Producers.With(c.Producers.Snapshot)
	if merged.Len() < next.Producers.Len() || merged.Len() > 2*next.Producers.Len() || next.End() < old.End() {
		c.Producers, c.AllProducers = next.Producers, true
	}
	if c.Drop+len(rest)+len(c.Segments)+c.Producers.Len() == 0 && !c.AllProducers && reflect.DeepEqual(old.logState, next.logState) {
		return nil
	}
	return c
}

// appliedTo returns the log after the change. Either may be nil.
func (c *logChange) appliedTo(old *Log) (*Log, error) {
	if c == nil {
		return nil, nil
	} else if old == nil {
		old = &Log{}
	}
	replaced := c.Drop + c.Keep
	if c.Drop < 0 || c.Keep < 0 || replaced > len(old.Segments) || c.Keep+len(c.Segments) == 0 {
		return nil, fmt.Errorf("it keeps %d of %d segments, and adds %d", c.Keep, len(old.Segments), len(c.Segments))
	}
	next := &Log{logState: c.logState, Segments: slices.Concat(old.Segments[c.Drop:replaced], c.Segments), Producers: old.Producers}
	if c.KeepAborted != 0 {
		if replaced == len(old.Segments) || len(c.Segments) == 0 || c.KeepAborted != len(old.Segments[replaced].Aborted) {
			return nil, fmt.Errorf("it keeps %d aborted transactions that are not there", c.KeepAborted)
		}
		next.Segments[c.Keep].Aborted = slices.Concat(old.Segments[replaced].Aborted, c.Segments[0].Aborted)
	}
	if c.AllProducers {
		next.Producers = c.Producers
	} else if !c.Producers.Empty() {
		next.Producers.Snapshot = old.Producers.With(c.Producers.Snapshot)
	}
	return next, nil
}

// changedLogs returns what a change makes of the logs that it names.
func (i *Image) changedLogs(change *ImageChange) (logs map[LogID]*Log, err error) {
	logs = make(map[LogID]*Log, len(change.Logs))
	for id, c := range change.Logs {
		if logs[id], err = c.appliedTo(i.Logs[id]); err != nil {
			return nil, fmt.Errorf("its change of %s does not fit: %w", id.Folder(), err)
		}
	}
	return logs, nil
}

// install takes a change, with the result of changedLogs.
func (i *Image) install(change *ImageChange, logs map[LogID]*Log) {
	i.TimeMs = change.TimeMs
	for path, content := range change.Files {
		if delete(i.Files, path); content != nil {
			i.Files[path] = *content
		}
	}
	for id, log := range logs {
		if delete(i.Logs, id); log != nil {
			i.Logs[id] = log
		}
	}
}
