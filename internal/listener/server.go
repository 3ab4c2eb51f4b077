// Package listener serves a data folder to Kafka's clients, as a cluster of one broker.
//
// Each connection has one goroutine, which reads a request, answers it and only then reads the
// next. So answers keep their order, and a request that waits holds up nobody else. Only the
// answers that wait for a sync are left to a second one.
//
// api.go lists the requests, and the api_ files answer them. They find topics and groups through
// lookup.go, which asks access.go. The login_ files and login.go find out who the client is.
package listener

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"topicfs/engine"
	"topicfs/internal/auth"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/base/settings"
	"topicfs/internal/groups"
	"topicfs/internal/groups/coordinator"
	"topicfs/internal/source"
)

// nodeID is the one broker, which leads every partition.
const nodeID = 1

// Server answers the clients of some sockets.
type Server struct {
	opts         Options
	engine       *engine.Engine
	store        source.Store
	settings     *settings.Mount
	clusterID    string
	leaderEpoch  int32
	handlers     []handler
	refusals     refusals
	metrics      *metrics.Listener
	groups       groups.Directory
	coordinator  *coordinator.Coordinator
	transactions source.TxnCoordinator

	auth       *auth.Store
	tlsForSASL *tls.Config // asks for no certificate
	pending    pendingLogins
	sessions   sessions

	endpoints []Endpoint
	accepted  atomic.Uint64
	life      context.Context // ends at Close
	end       context.CancelFunc
	running   sync.WaitGroup

	maxConnections int
	connections    *semaphore.Weighted
}

// Serve answers clients until Close, which also closes the sockets. The engine must have a writable data folder open.
func Serve(e *engine.Engine, endpoints []Endpoint, opts Options) (*Server, error) {
	store, isStore := e.Source().(source.Store)
	if !isStore || store.Traits().ReadOnly {
		return nil, fault.NotPermitted.Errorf("only a writable data folder of topicfs's own can be served to Kafka's clients")
	}
	files, err := disk.OpenFileLimit()
	if err != nil {
		return nil, err
	}
	s := &Server{
		opts: opts, engine: e, store: store, settings: e.Options().Settings, handlers: handlers(), endpoints: endpoints, auth: store.Auth(),
		leaderEpoch: store.LeaderEpoch(), metrics: e.Options().Metrics.NewListener(),
		groups: groups.Of(store), transactions: store.Transactions(), maxConnections: min(maxConnections, files/4),
	}
	s.connections = semaphore.NewWeighted(int64(s.maxConnections))
	s.pending = pendingLogins{limit: max(s.maxConnections/8, 1), origins: map[netip.Prefix]*origin{}}
	s.sessions = sessions{auth: s.auth, logins: map[*conn]auth.Login{}}
	s.auth.OnUsersChange(s.sessions.dropRemoved)
	if opts.TLS != nil {
		s.tlsForSASL = opts.TLS.Clone()
		s.tlsForSASL.ClientAuth = tls.NoClientCert
	}
	if s.clusterID, err = store.ClusterID(); err != nil {
		return nil, err
	}
	s.life, s.end = context.WithCancel(context.Background())
	millis := func(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }
	s.coordinator = coordinator.New(coordinator.Options{
		Store: store, FindTopic: s.findTopic, Report: func(name string, err error) { s.report(groupPath(name), err) },
		InitialDelay:    millis(s.settings.GroupInitialRebalanceDelayMs),
		ConsumerSession: millis(s.settings.GroupConsumerSessionTimeoutMs), ConsumerHeartbeat: millis(s.settings.GroupConsumerHeartbeatIntervalMs),
		MinSession: millis(s.settings.GroupMinSessionTimeoutMs), MaxSession: millis(s.settings.GroupMaxSessionTimeoutMs),
	})
	store.SetMemberLister(s.coordinator) // so that the mount's files heed the groups' members
	for i := range endpoints {
		endpoints[i].avoidPacing()
		s.running.Go(func() { s.accept(&endpoints[i]) })
	}
	return s, nil
}

// Close ends every wait, lets the requests under way be answered, and closes the connections.
func (s *Server) Close() (err error) {
	s.end()
	for _, endpoint := range s.endpoints {
		err = errors.Join(err, endpoint.Socket.Close())
	}
	s.running.Wait()
	s.coordinator.Close()
	return err
}

func (s *Server) accept(endpoint *Endpoint) {
	for {
		socket, err := endpoint.Socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // such as a lack of descriptors, which may pass
			s.report(endpoint.Socket.Addr().String(), err)
			time.Sleep(50 * time.Millisecond)
			continue
		}
		s.metrics.Connected()
		if !s.connections.TryAcquire(1) {
			s.metrics.Disconnected(true)
			s.report(endpoint.Socket.Addr().String(), fault.OverLimit.Errorf("a client was turned away, since %d are connected", s.maxConnections).
				Remedy("look for a program that does not close its clients; below %d, raise the limit on open files", maxConnections))
			_ = socket.Close() // nothing was sent
			continue
		}
		c := s.newConn(endpoint, socket.(*net.TCPConn))
		s.running.Go(func() {
			defer s.connections.Release(1)
			s.metrics.Disconnected(c.serve())
		})
	}
}
