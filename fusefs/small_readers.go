package fusefs

import "sync"

const (
	// maxSmallRead is the largest buffer that gains from the page cache even on a view that has to be stored first.
	maxSmallRead = 64 << 10
	maxPrograms  = 256
)

// program is a user's processes of one name.
type program struct {
	user uint32
	name string
}

// smallReaders is the programs that last read a growing view plainly: from its start to its end, with a small buffer,
// and without asking for its size on the way. The kernel must be told at the open whether a file is read through
// the page cache, so how the program did it last time is all that there is to go by.
type smallReaders struct {
	mu       sync.Mutex
	programs map[program]bool
}

func (s *smallReaders) has(p program) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.programs[p]
}

func (s *smallReaders) add(p program) {
	if p.name == "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.programs == nil || len(s.programs) >= maxPrograms {
		s.programs = map[program]bool{}
	}
	s.programs[p] = true
}

func (s *smallReaders) remove(p program) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.programs, p)
}

// growingRead is what a handle of a growing view shows about its program.
type growingRead struct {
	opener program

	mu sync.Mutex
	// These are for a cached handle.
	reader  program // differs from the opener after a shell's redirection
	sawSize bool    // it has called fstat between its first read and its end of file
	ended   bool    // it has read up to the end
}

// note does nothing for a handle that was taken over, whose program is not known.
func (g *growingRead) note(change func(*growingRead)) {
	if g != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		change(g)
	}
}

// judgeCached takes the cache from the program of a handle that had it, and did not read plainly.
func (s *smallReaders) judgeCached(g *growingRead) {
	g.note(func(g *growingRead) {
		if !g.ended || g.sawSize || !s.has(g.reader) {
			s.remove(g.opener)
		}
	})
}
