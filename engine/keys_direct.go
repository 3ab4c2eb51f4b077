package engine

import "sync"

// maxDirectWrites is how many records a KeyChanges may have to pass over at once.
const maxDirectWrites = 1 << 16

type recordID struct {
	partition int
	offset    int64
}

// directWrites notes the records that Keys itself writes, for each KeyChanges to leave out.
type directWrites struct {
	// writing is read-locked from before such a record is stored until it is noted.
	writing sync.RWMutex

	mu        sync.Mutex
	listeners map[*map[recordID]bool]bool
}

func (d *directWrites) note(partition int, offset int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for records := range d.listeners {
		if len(*records) < maxDirectWrites {
			(*records)[recordID{partition, offset}] = true
		}
	}
}

func (d *directWrites) listen(records *map[recordID]bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.listeners == nil {
		d.listeners = map[*map[recordID]bool]bool{}
	}
	d.listeners[records] = true
}

func (d *directWrites) ignore(records *map[recordID]bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.listeners, records)
}

// take returns the records noted for a listener, and empties its set.
func (d *directWrites) take(records *map[recordID]bool) map[recordID]bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	taken := *records
	*records = map[recordID]bool{}
	return taken
}
