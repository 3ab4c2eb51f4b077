package logreader

// Segments is how many segments the range pins.
func (r liveRange) Segments() int { return r.Range.(logRange).Segments() }
