// Package listener serves a data folder to Kafka's clients, as a cluster of one broker.
//
// Each connection has one goroutine, which reads a request, answers it and only then reads the
// next. So answers keep their order, and a request that waits holds up nobody else. Only the
// answers that wait for a sync are left to a second one.
package listener

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"topicfs/engine"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

// nodeID is the one broker, which leads every partition.
const nodeID = 1

// Options says whom a Server lets in, and what it tells them.
type Options struct {
	// Advertise, unless zero, is where clients are told to connect. Otherwise it is where each has connected.
	Advertise Address
	// TLS, unless nil, wraps every connection. If it asks for clients' certificates, those name the users.
	TLS *tls.Config
	// NoAuth takes every client for the daemon's own user.
	NoAuth bool
	// AllowOther lets in other users than the daemon's.
	AllowOther bool
	// Root decides who may make and delete topics, as the mount point's owner and mode do.
	Root engine.Access
	Log  *slog.Logger
}

// Server answers the clients of one socket.
type Server struct {
	opts        Options
	engine      *engine.Engine
	store       source.Store
	settings    *settings.Mount
	clusterID   string
	leaderEpoch int32
	handlers    map[int16]handler
	refusals    refusals
	metrics     *metrics.Listener
	groups      *groupCoordinator

	socket  net.Listener
	life    context.Context // ends at Close
	end     context.CancelFunc
	running sync.WaitGroup

	connections chan struct{} // one element for each that is open
}

// Serve answers clients until Close, which also closes the socket. The engine must have a writable data folder open.
func Serve(e *engine.Engine, socket net.Listener, opts Options) (*Server, error) {
	store, isStore := e.Source().(source.Store)
	if !isStore || store.Traits().ReadOnly {
		return nil, fault.NotPermitted.Errorf("only a writable data folder of topicfs's own can be served to Kafka's clients")
	}
	files, err := disk.OpenFileLimit()
	if err != nil {
		return nil, err
	}
	s := &Server{
		opts: opts, engine: e, store: store, settings: e.Options().Settings, handlers: handlersByKey(), socket: socket,
		leaderEpoch: store.LeaderEpoch(), metrics: e.Options().Metrics.NewListener(),
		connections: make(chan struct{}, min(maxConnections, files/4)),
	}
	if s.clusterID, err = store.ClusterID(); err != nil {
		return nil, err
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.groups = s.startCoordinator()
	s.running.Go(s.accept)
	return s, nil
}

// Close ends every wait, lets the requests under way be answered, and closes the connections.
func (s *Server) Close() error {
	s.end()
	err := s.socket.Close()
	s.running.Wait()
	s.groups.Close()
	return err
}

func (s *Server) accept() {
	for {
		socket, err := s.socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // such as a lack of descriptors, which may pass
			s.report(s.socket.Addr().String(), err)
			time.Sleep(50 * time.Millisecond)
			continue
		}
		s.metrics.Connected()
		select {
		case s.connections <- struct{}{}:
			s.running.Go(func() {
				defer func() { <-s.connections }()
				s.metrics.Disconnected(s.serve(socket.(*net.TCPConn)))
			})
		default:
			s.metrics.Disconnected(true)
			s.report(s.socket.Addr().String(), fault.OverLimit.Errorf("a client was turned away, since %d are connected", cap(s.connections)).
				Remedy("look for a program that does not close its clients; below %d, raise the limit on open files", maxConnections))
			_ = socket.Close() // nothing was sent
		}
	}
}
