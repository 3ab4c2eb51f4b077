package tree

import (
	"slices"
	"sync"

	"topicfs/engine"
)

// drafts is the keys that are open for writing, so that they can be found,
// renamed and removed before they are stored.
type drafts struct {
	mu   sync.Mutex
	open map[topicKey][]*draft
}

type topicKey struct {
	topic *engine.Topic
	key   string
}

func (all *drafts) of(topic *engine.Topic, key string) []*draft {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Clone(all.open[topicKey{topic, key}])
}

func (all *drafts) add(d *draft) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.list(d)
}

func (all *drafts) remove(d *draft) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.unlist(d)
}

func (all *drafts) list(d *draft) {
	if all.open == nil {
		all.open = map[topicKey][]*draft{}
	}
	at := topicKey{d.file().topic, d.key}
	all.open[at] = append(all.open[at], d)
}

func (all *drafts) unlist(d *draft) bool {
	at := topicKey{d.file().topic, d.key}
	i := slices.Index(all.open[at], d)
	if i < 0 {
		return false
	}
	if all.open[at] = slices.Delete(all.open[at], i, i+1); len(all.open[at]) == 0 {
		delete(all.open, at)
	}
	return true
}
