package view

// maxNotified is the most partitions that OnWake watches. It visits each at every wait, which Wait need not.
const maxNotified = 16

// notifier is a partition that can call a function whenever it wakes its readers. A data folder's can.
type notifier interface {
	Notify(call func() bool) (stop func(), ok bool)
}

// OnWake is Wait for a caller that has no goroutine to wait in. Until stop, it calls wake whenever Wait
// would return, and perhaps more often. wake must not block, nor use the stream.
//
// If ok is false, the caller must use Wait after all: that would return at once, or the partitions
// are too many or cannot notify, or another caller is waiting already. wake may have been called all the same.
func (s *Stream) OnWake(wake func() bool) (stop func(), ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended || !s.caughtUp || s.onWake != nil || len(s.parts) > maxNotified {
		return nil, false
	}
	unwatch, ok := s.notifyAll(wake)
	// What happened before the partitions had the function has left a wake in the channel.
	if !ok || len(s.wake) > 0 || s.spec.anyDeleted() {
		unwatch()
		return nil, false
	}
	s.onWake = wake
	return func() {
		unwatch()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.onWake = nil
	}, true
}

// notifyAll reports whether every partition has taken the function. stop is never nil.
func (s *Stream) notifyAll(wake func() bool) (stop func(), ok bool) {
	var stops []func()
	stop = func() {
		for _, stop := range stops {
			stop()
		}
	}
	for _, f := range s.parts {
		partition, can := f.part.Partition.(notifier)
		if !can {
			return stop, false
		}
		stopOne, ok := partition.Notify(wake)
		if !ok {
			return stop, false
		}
		stops = append(stops, stopOne)
	}
	return stop, true
}
