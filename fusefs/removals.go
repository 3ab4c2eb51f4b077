package fusefs

import (
	"sync"
	"time"

	"topicfs/engine"
	"topicfs/internal/base/fault"
)

// refusalMemory is how long a recursive removal may take from one folder to the next.
const refusalMemory = time.Minute

// removals keeps `rm -r TOPIC`, which must fail, from emptying keys/ and groups/ on its
// way. A topic lists its files first, and they cannot be removed. So a thread that opens
// a folder of the topic after such a refusal is taken to be removing all of it, and
// may remove nothing from that folder until it has closed it.
type removals struct {
	mu      sync.Mutex
	refused map[uint32]refusal // by thread
	walking map[*handle]uint32 // the folders that such threads have open
}

type refusal struct {
	topic *engine.Topic
	at    time.Time
}

func (r *removals) noteRefusal(thread uint32, topic *engine.Topic) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.refused) >= maxHandles {
		for other, last := range r.refused {
			if len(r.refused) >= maxHandles || time.Since(last.at) > refusalMemory {
				delete(r.refused, other)
			}
		}
	}
	r.refused[thread] = refusal{topic, time.Now()}
}

func (r *removals) open(thread uint32, folder *handle) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, found := r.refused[thread]
	switch {
	case !found || last.topic == nil:
	case time.Since(last.at) > refusalMemory:
		delete(r.refused, thread)
	case last.topic == folder.node.Topic():
		r.walking[folder] = thread
	}
}

func (r *removals) close(folder *handle) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.walking, folder)
}

// check refuses to remove a name from a folder as part of removing its topic.
func (r *removals) check(thread uint32, folder *node) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for h, walker := range r.walking {
		if walker == thread && h.node.Inode() == folder.Inode() {
			r.refused[thread] = refusal{folder.Topic(), time.Now()} // a large folder takes a while
			return fault.NotPermitted.Errorf("a topic cannot be removed file by file, so its keys and groups were kept").
				Remedy("delete the topic by writing delete to its ctl, or name the keys and groups in a command of their own")
		}
	}
	return nil
}
