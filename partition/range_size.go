package partition

// Segments is how many segments the range pins.
func (r *Range) Segments() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cap(r.pieces)
}
