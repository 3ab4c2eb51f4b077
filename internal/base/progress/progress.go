// Package progress is how far a group has got in a partition whose records are handled out of order.
// What lies past the committed offset is kept in the commit's metadata, so any source can store it in one step with that.
package progress

import (
	"encoding/base64"
	"encoding/binary"
	"math"
	"slices"
	"sort"
	"strings"
)

// Prefix starts the metadata.
const Prefix = "topicfs "

// Progress is a committed offset, and what is known of later ones.
type Progress struct {
	Next int64
	// Runs are in order and apart. Each is done, or has been attempted.
	Runs []Run
}

// Run is some offsets that are in the same state. It includes Last.
type Run struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
	Done  bool  `json:"done,omitzero"`
	Attempts
}

// Attempts counts how often records were given to a command.
type Attempts struct {
	Count int `json:"attempts,omitzero"`
	// Failures counts the attempts that have used up a retry, and Crashes those that the worker has not outlived.
	Failures int `json:"failures,omitzero"`
	Crashes  int `json:"crashes,omitzero"`
}

// MaxCrashes is the most that is counted.
const MaxCrashes = 3

// search returns the first run that ends at or after an offset.
func (p *Progress) search(offset int64) int {
	return sort.Search(len(p.Runs), func(i int) bool { return p.Runs[i].Last >= offset })
}

// Within returns the runs that reach into the offsets from first to last. The caller may not change them.
func (p *Progress) Within(first, last int64) []Run {
	runs := p.Runs[p.search(first):]
	return runs[:sort.Search(len(runs), func(i int) bool { return runs[i].First > last })]
}

// IsDone reports whether an offset is committed, or done out of order.
func (p *Progress) IsDone(offset int64) bool {
	runs := p.Within(offset, offset)
	return offset < p.Next || len(runs) > 0 && runs[0].Done
}

// Set gives some offsets a state, but for those that are done. It moves Next over what is then done.
func (p *Progress) Set(run Run) {
	if run.First = max(run.First, p.Next); run.First > run.Last {
		return
	}
	at, old := p.search(run.First), p.Within(run.First, run.Last)
	runs, rest := slices.Clone(p.Runs[:at]), run
	for _, o := range old {
		switch {
		case o.Done:
			runs = appendRun(appendRun(runs, rest.cut(rest.First, o.First-1)), o)
			rest.First = o.Last + 1
		case o.First < run.First:
			runs = appendRun(runs, o.cut(o.First, run.First-1))
		}
	}
	runs = appendRun(runs, rest)
	if last := len(old) - 1; last >= 0 && !old[last].Done {
		runs = appendRun(runs, old[last].cut(run.Last+1, old[last].Last))
	}
	for _, later := range p.Runs[at+len(old):] {
		runs = appendRun(runs, later)
	}
	p.Runs = runs
	p.Advance(p.Next)
}

func (r Run) cut(first, last int64) Run {
	r.First, r.Last = max(r.First, first), min(r.Last, last)
	return r
}

// appendRun joins neighbours in the same state, and leaves out a run that says nothing.
func appendRun(runs []Run, run Run) []Run {
	switch last := len(runs) - 1; {
	case run.First > run.Last || !run.Done && run.Attempts == Attempts{}:
	case last >= 0 && runs[last].Last+1 == run.First && runs[last].Done == run.Done && runs[last].Attempts == run.Attempts:
		runs[last].Last = run.Last
	default:
		runs = append(runs, run)
	}
	return runs
}

// Advance commits all offsets below next, and those that are done just after them.
func (p *Progress) Advance(next int64) {
	p.Next = max(p.Next, next)
	if p.Runs = p.Runs[p.search(p.Next):]; len(p.Runs) == 0 || p.Runs[0].First > p.Next {
		return
	}
	if first := p.Runs[0]; first.Done {
		p.Next, p.Runs = first.Last+1, p.Runs[1:]
	} else if first.First < p.Next {
		p.Runs = slices.Concat([]Run{first.cut(p.Next, first.Last)}, p.Runs[1:])
	}
}

// Truncate forgets the offsets from end on, which are to be given to other records. It reports whether there were any.
func (p *Progress) Truncate(end int64) bool {
	at := p.search(end)
	if at == len(p.Runs) && p.Next <= end {
		return false
	}
	runs := slices.Clone(p.Runs[:at])
	if at < len(p.Runs) {
		runs = appendRun(runs, p.Runs[at].cut(0, end-1))
	}
	p.Next, p.Runs = min(p.Next, end), runs
	return true
}

// The low bits of a run's first number.
const (
	followsGap = 1 << iota
	isDone
	flagBits = iota
)

// crashBits are the low bits of the count of attempts.
const crashBits = 2

// Metadata returns "" if there are no runs. To keep within maxBytes it forgets attempts, the last first. It reports false if that is not enough.
func (p *Progress) Metadata(maxBytes int) (metadata string, fits bool) {
	for attempted := len(p.Runs); ; attempted /= 2 {
		if metadata = p.encode(attempted); len(metadata) <= maxBytes || attempted == 0 {
			return metadata, len(metadata) <= maxBytes
		}
	}
}

// encode has the attempts of only the first so many runs.
func (p *Progress) encode(attempted int) string {
	if len(p.Runs) == 0 {
		return ""
	}
	encoded, next := binary.AppendUvarint(nil, uint64(p.Next)), p.Next
	for i, run := range p.Runs {
		head := uint64(run.Last-run.First) << flagBits
		switch {
		case run.Done:
			head |= isDone
		case i >= attempted:
			continue
		}
		if run.First > next {
			encoded = binary.AppendUvarint(binary.AppendUvarint(encoded, head|followsGap), uint64(run.First-next))
		} else {
			encoded = binary.AppendUvarint(encoded, head)
		}
		if next = run.Last + 1; !run.Done {
			encoded = binary.AppendUvarint(encoded, uint64(run.Count)<<crashBits|uint64(min(run.Crashes, MaxCrashes)))
			encoded = binary.AppendUvarint(encoded, uint64(run.Failures))
		}
	}
	return Prefix + base64.RawStdEncoding.EncodeToString(encoded)
}

// Decode finds no runs in metadata that is another program's, or that was written for another offset.
func Decode(next int64, metadata string) Progress {
	text, isOurs := strings.CutPrefix(metadata, Prefix)
	if !isOurs || next < 0 {
		return Progress{Next: next}
	}
	encoded, err := base64.RawStdEncoding.DecodeString(text)
	isValid := err == nil
	number := func() int64 {
		n, size := binary.Uvarint(encoded)
		isValid, encoded = isValid && size > 0 && n <= math.MaxInt64, encoded[max(size, 0):]
		return int64(n)
	}
	isValid = number() == next && isValid
	var runs []Run
	for at := next; isValid && len(encoded) > 0; {
		head := number()
		run := Run{First: at, Done: head&isDone != 0}
		if head&followsGap != 0 {
			run.First += number()
		}
		if run.Last = run.First + head>>flagBits; !run.Done {
			count := number()
			run.Attempts = Attempts{Count: int(count >> crashBits), Crashes: int(count & MaxCrashes), Failures: int(number())}
		}
		isValid = isValid && at <= run.First && run.First <= run.Last && run.Last < math.MaxInt64
		runs, at = appendRun(runs, run), run.Last+1
	}
	if !isValid {
		return Progress{Next: next}
	}
	return Progress{next, runs}
}
