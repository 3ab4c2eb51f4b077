package batch

// LineSizes returns each batch's size under the Lines measure. It decodes the batches
// that LineBytes does not cover.
func (s Set) LineSizes() []int64 {
	sizes := s.LineBytes[:len(s.LineBytes):len(s.LineBytes)]
	for i, rest := 0, Batch(s.Data); len(rest) > 0; i, rest = i+1, rest[rest.Size():] {
		if i == len(sizes) {
			sizes = append(sizes, rest[:rest.Size()].lineSize())
		}
	}
	return sizes
}

func (b Batch) lineSize() (size int64) {
	var records Reader
	var rec Record
	for records.Reset(b); records.Next(&rec); {
		size += int64(len(rec.Value)) + 1
	}
	return size
}
