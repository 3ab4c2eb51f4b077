package daemon

import (
	"cmp"
	"fmt"
	"net"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/listener"
)

// Listen says where and to whom a daemon speaks Kafka's protocol.
type Listen struct {
	Endpoint                        // the first
	More                            []Endpoint
	CertFile, KeyFile, ClientCAFile string
	NoAuth                          bool
}

// Endpoint is one --listen, with its --advertise.
type Endpoint struct {
	// Protocol is empty unless the flag names one.
	Protocol           listener.Protocol
	Address, Advertise listener.Address
}

// Endpoints returns them all. One without a protocol has TLS if there is a certificate.
func (l *Listen) Endpoints() []Endpoint {
	usual := listener.Plaintext
	if l.CertFile != "" {
		usual = listener.SSL
	}
	endpoints := append([]Endpoint{l.Endpoint}, l.More...)
	for i := range endpoints {
		endpoints[i].Protocol = cmp.Or(endpoints[i].Protocol, usual)
	}
	return endpoints
}

// Authenticates reports whether SASL or a certificate names an endpoint's clients.
func (l *Listen) Authenticates(e Endpoint) bool {
	return e.Protocol.HasSASL() || e.Protocol == listener.SSL && l.ClientCAFile != ""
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
func (l *Listen) Resolve(e Endpoint) (*net.TCPAddr, error) {
	address, err := net.ResolveTCPAddr("tcp", e.Address.String())
	if err == nil && !address.IP.IsLoopback() && !l.Authenticates(e) && !l.NoAuth {
		return nil, fault.Invalid.Errorf("other machines can reach %s, and their users cannot be told", e.Address).
			Remedy("put SASL_SSL:// or SASL_PLAINTEXT:// before it, give SSL the flag --tls-client-ca, or give --no-auth to let anyone do anything")
	}
	return address, err
}

// serveClients answers Kafka's clients until stop is called. Without --listen it does nothing.
func (s *server) serveClients(e *engine.Engine) (stop func(), err error) {
	if s.Listen == nil {
		return func() {}, nil
	}
	opts := listener.Options{NoAuth: s.Listen.NoAuth, AllowOther: s.AllowOther, Root: s.Root, Log: s.log}
	if opts.TLS, err = s.TLS.Config(); err != nil {
		return nil, err
	}
	var clients *listener.Server
	endpoints, err := s.openEndpoints()
	if err == nil {
		clients, err = listener.Serve(e, endpoints, opts)
	}
	for _, endpoint := range endpoints {
		if err != nil {
			_ = endpoint.Socket.Close() // nothing was accepted
		} else if !s.session.Succeeds() {
			s.log.Info(fmt.Sprintf("%s: Kafka's clients are served on %s", endpoint.Protocol, endpoint.Socket.Addr()))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	return func() { _ = clients.Close() }, nil // the keeper's copies of the sockets stay open
}

// openEndpoints returns those that it could open, also beside an error.
func (s *server) openEndpoints() (opened []listener.Endpoint, err error) {
	for i, endpoint := range s.Listen.Endpoints() {
		name := clientsName
		if i > 0 {
			name = fmt.Sprint(clientsName, " ", i)
		}
		socket, err := s.keptSocket(name, func() (*net.TCPAddr, error) { return s.Listen.Resolve(endpoint) })
		if err != nil {
			return opened, err
		}
		opened = append(opened, listener.Endpoint{Socket: socket, Protocol: endpoint.Protocol, Advertise: endpoint.Advertise})
	}
	return opened, nil
}
