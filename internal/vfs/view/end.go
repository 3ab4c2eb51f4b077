package view

// End returns the offset after the records that the file includes of one of its parts.
func (f *File) End(rank int) int64 {
	f.growing.Lock()
	defer f.growing.Unlock()
	return f.ends[rank].offset
}
