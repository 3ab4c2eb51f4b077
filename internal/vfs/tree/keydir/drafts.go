package keydir

import (
	"slices"
	"sync"

	"topicfs/engine"
)

// Drafts is the keys that are open for writing, so that they can be found,
// renamed and removed before they are stored.
type Drafts struct {
	mu   sync.Mutex
	open map[topicKey][]*draft
}

type topicKey struct {
	topic *engine.Topic
	key   string
}

func (all *Drafts) of(topic *engine.Topic, key string) []*draft {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Clone(all.open[topicKey{topic, key}])
}

// add and remove need d.mu, once d is shared.
func (all *Drafts) add(d *draft) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.open == nil {
		all.open = map[topicKey][]*draft{}
	}
	at := topicKey{d.file().Topic(), d.key}
	all.open[at] = append(all.open[at], d)
}

func (all *Drafts) remove(d *draft) (found bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	at := topicKey{d.file().Topic(), d.key}
	i := slices.Index(all.open[at], d)
	if i < 0 {
		return false
	}
	if all.open[at] = slices.Delete(all.open[at], i, i+1); len(all.open[at]) == 0 {
		delete(all.open, at)
	}
	return true
}

// rename gives the draft another key, or with "" none.
func (d *draft) rename(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	open := d.file().drafts.remove(d)
	d.key = key
	if open {
		d.file().drafts.add(d)
	}
}
