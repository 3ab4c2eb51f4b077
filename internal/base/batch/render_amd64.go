package batch

// renderLinesAVX2 begins AppendLines on a count of records, whose offset deltas must be below span.
// It takes only what Next would accept, and of that only records without headers whose numbers each
// fit in two bytes. It stops vectorBytes short of the end of text or of records, and so stays within both.
//
//go:noescape
func renderLinesAVX2(text, records []byte, count int, span int64) (written, used, left int)
