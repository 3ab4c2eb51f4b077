package batch

// Window is the timestamps from From up to, but not including, To.
type Window struct{ From, To int64 }

// Holds reports whether a timestamp lies in the window.
func (w Window) Holds(timestamp int64) bool { return w.From <= timestamp && timestamp < w.To }

// Filter picks the records of a key or, if Key is empty, those that are stamped in a window.
type Filter struct {
	Key    string
	Window Window
}

// Picks reports whether the filter picks a record.
func (f *Filter) Picks(rec *Record) bool {
	if f.Key != "" {
		return string(rec.Key) == f.Key
	}
	return f.Window.Holds(rec.Timestamp)
}

// Span is the offsets [From, To), of which some may hold records that a filter picks.
type Span struct {
	From, To int64
	// Whole says that it picks them all.
	Whole bool
}

// AppendSpan adds a span that follows the others, and joins it to the last where it can.
func AppendSpan(spans []Span, next Span) []Span {
	if last := len(spans) - 1; last >= 0 && spans[last].To == next.From && spans[last].Whole == next.Whole {
		spans[last].To = next.To
	} else if next.From < next.To {
		spans = append(spans, next)
	}
	return spans
}
