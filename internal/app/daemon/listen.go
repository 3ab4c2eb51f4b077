package daemon

import (
	"errors"
	"fmt"
	"net"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/listener"
)

// Listen says where and to whom a daemon speaks Kafka's protocol.
type Listen struct {
	Address, Advertise              listener.Address
	CertFile, KeyFile, ClientCAFile string
	NoAuth                          bool
}

func (l *Listen) readTLS() (pem listener.TLSFiles, err error) {
	if l == nil {
		return pem, nil
	}
	read := func(name string) []byte {
		if name == "" || err != nil {
			return nil
		}
		var files []settings.File
		if files, err = settings.ReadFiles(name); err != nil {
			return nil
		}
		return files[0].Text
	}
	pem = listener.TLSFiles{Certificate: read(l.CertFile), Key: read(l.KeyFile), ClientCA: read(l.ClientCAFile)}
	if err == nil {
		_, err = pem.Config() // so that a reload with bad files is refused while the old server still serves
	}
	return pem, err
}

// Resolve finds the address to listen on. It refuses one that other machines can reach, unless clients authenticate or NoAuth is set.
func (l *Listen) Resolve() (*net.TCPAddr, error) {
	address, err := net.ResolveTCPAddr("tcp", l.Address.String())
	if err == nil && !address.IP.IsLoopback() && l.ClientCAFile == "" && !l.NoAuth {
		return nil, fault.Invalid.Errorf("other machines can reach %s, and their users cannot be told", l.Address).
			Remedy("give --tls-cert, --tls-key and --tls-client-ca, or --no-auth to let anyone do anything")
	}
	return address, err
}

// serveClients answers Kafka's clients until stop is called. Without --listen it does nothing.
func (s *server) serveClients(e *engine.Engine) (stop func(), err error) {
	if s.Listen == nil {
		return func() {}, nil
	}
	opts := listener.Options{Advertise: s.Listen.Advertise, NoAuth: s.Listen.NoAuth, AllowOther: s.AllowOther, Root: s.Root, Log: s.log}
	if opts.TLS, err = s.TLS.Config(); err != nil {
		return nil, err
	}
	socket, err := s.keptSocket(clientsName, s.Listen.Resolve)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	clients, err := listener.Serve(e, socket, opts)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("--listen: %w", err), socket.Close())
	}
	if !s.session.Succeeds() {
		s.log.Info(fmt.Sprintf("Kafka's clients are served on %s", socket.Addr()))
	}
	return func() { _ = clients.Close() }, nil // the keeper's copy of the socket stays open
}
