package listener

import (
	"sync"

	"topicfs/internal/auth"
	"topicfs/internal/base/fault"
)

// sessions is the connections that have logged in by SASL. Each is dropped when its credential is removed.
type sessions struct {
	auth *auth.Store

	mu     sync.Mutex
	logins map[*conn]auth.Login
}

// start looks at the credential again once the connection is listed, so that no removal can fall in between.
func (s *sessions) start(c *conn, proof auth.Proof) error {
	s.mu.Lock()
	s.logins[c] = proof.Login
	s.mu.Unlock()
	users, err := s.auth.Users()
	if err == nil && !users.IsCurrent(proof) {
		return fault.Denied.Errorf("the user has just been changed")
	}
	return err
}

func (s *sessions) end(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.logins, c)
}

func (s *sessions) dropRemoved(users *auth.Users) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c, login := range s.logins {
		if !users.Has(login) {
			c.drop(fault.Denied.Errorf("the connection of %q was closed, since its credential has been removed", login.User))
		}
	}
}
