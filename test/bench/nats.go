package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	serveNATSCommand = "serve-nats"
	// natsWindow is how many records may be in flight, either way.
	natsWindow = 4000
)

func serveNATS(ctx context.Context, port, dir, synced string) error {
	number, err := strconv.Atoi(port)
	if err != nil {
		return err
	}
	daemon, err := natsd.NewServer(&natsd.Options{
		Host: "127.0.0.1", Port: number, NoSigs: true,
		JetStream: true, StoreDir: dir, SyncAlways: synced == "true",
	})
	if err != nil {
		return err
	}
	daemon.Start()
	<-ctx.Done()
	daemon.Shutdown()
	return nil
}

type natsServer struct {
	*server
	url, dir string
}

func (l *lab) startNATS(synced bool) (*natsServer, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	n := &natsServer{url: "nats://127.0.0.1:" + port, dir: l.newPath("nats")}
	n.server, err = l.startServer(self(serveNATSCommand, port, n.dir, strconv.FormatBool(synced)), func() bool {
		js, err := n.connect()
		if err == nil {
			js.Conn().Close()
		}
		return err == nil
	})
	if version := "NATS " + natsd.VERSION; !slices.Contains(l.peerVersions, version) {
		l.peerVersions = append(l.peerVersions, version)
	}
	return n, err
}

func (n *natsServer) connect() (jetstream.JetStream, error) {
	conn, err := nats.Connect(n.url, nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(natsWindow), jetstream.WithDefaultTimeout(patience))
}

// natsSystem takes its server from the caller, since NATS syncs for all streams or for none.
func (l *lab) natsSystem(start func() (*natsServer, error)) system {
	return system{jetStream, func(spec) (topic, error) {
		n, err := start()
		if err != nil {
			return nil, err
		}
		js, err := n.connect()
		if err != nil {
			return nil, err
		}
		s := &natsStream{ctx: l.ctx, server: n, js: js, name: l.newName("stream")}
		s.stream, err = js.CreateStream(l.ctx, jetstream.StreamConfig{Name: s.name, Storage: jetstream.FileStorage})
		return s, err
	}}
}

type natsStream struct {
	ctx    context.Context
	server *natsServer
	js     jetstream.JetStream
	stream jetstream.Stream
	name   string
}

func (s *natsStream) load(in *dataset) (time.Duration, error) {
	return timed(func() error {
		for i := range in.count {
			if _, err := s.js.PublishAsync(s.name, withoutNewline(in.line(i)), jetstream.WithStallWait(patience)); err != nil {
				return err
			}
		}
		select {
		case <-s.js.PublishAsyncComplete():
			return nil
		case <-time.After(patience):
			return errors.New("some records were never acknowledged")
		}
	})
}

func (s *natsStream) drain(in *dataset) (time.Duration, error) {
	return timed(func() error { return readLines(s, in.count, io.Discard) })
}

func (s *natsStream) check(in *dataset, v verifier) error {
	return verify(v, func(out io.Writer) error { return readLines(s, in.count, out) })
}

func (s *natsStream) writer() (io.WriteCloser, error) {
	js, err := s.server.connect()
	return natsWriter{s, js}, err
}

func (s *natsStream) follower() (follower, error) {
	consumer, err := s.stream.OrderedConsumer(s.ctx, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return nil, err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(natsWindow))
	return &natsFollower{messages: messages}, err
}

func (s *natsStream) files() string { return s.server.dir }

func (s *natsStream) remove() error {
	defer s.js.Conn().Close()
	return s.js.DeleteStream(s.ctx, s.name)
}

type natsWriter struct {
	stream *natsStream
	js     jetstream.JetStream
}

func (w natsWriter) Write(line []byte) (int, error) {
	_, err := w.js.Publish(w.stream.ctx, w.stream.name, withoutNewline(line))
	return len(line), err
}

func (w natsWriter) Close() error {
	w.js.Conn().Close()
	return nil
}

type natsFollower struct {
	messages jetstream.MessagesContext
	line     []byte
}

func (f *natsFollower) next() ([]byte, error) {
	message, err := f.messages.Next()
	if err != nil {
		return nil, err
	}
	f.line = append(append(f.line[:0], message.Data()...), '\n')
	return f.line, nil
}

func (f *natsFollower) Close() error {
	f.messages.Stop()
	return nil
}
