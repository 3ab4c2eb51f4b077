package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"time"

	redigo "github.com/gomodule/redigo/redis"
)

// redisPage is how many records travel in one reply.
const redisPage = 2000

type redisServer struct {
	address, dir string
}

// startRedis starts Redis with an append-only file, which it writes before it replies, and with no
// snapshots or rewrites to slow it.
func (l *lab) startRedis() (*redisServer, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	r := &redisServer{address: "127.0.0.1:" + port, dir: l.newPath("redis")}
	if err := os.Mkdir(r.dir, 0o755); err != nil {
		return nil, err
	}
	var info string
	_, err = l.startServer(exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", r.dir,
		"--appendonly", "yes", "--auto-aof-rewrite-percentage", "0", "--save", ""),
		func() bool {
			info, err = redigo.String(r.do("INFO", "server"))
			return err == nil
		})
	if version := regexp.MustCompile(`redis_version:(\S+)`).FindStringSubmatch(info); version != nil {
		l.peerVersions = append(l.peerVersions, "Redis "+version[1])
	}
	return r, err
}

func (r *redisServer) dial() (redigo.Conn, error) {
	return redigo.Dial("tcp", r.address, redigo.DialReadTimeout(patience))
}

func (r *redisServer) do(command string, args ...any) (any, error) {
	conn, err := r.dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.Do(command, args...)
}

func (l *lab) redisSystem() system {
	return system{redis, func(need spec) (topic, error) {
		r, err := l.redis()
		if err != nil {
			return nil, err
		}
		policy := "no"
		if need.synced {
			policy = "always"
		}
		_, err = r.do("CONFIG", "SET", "appendfsync", policy)
		return &redisStream{r, l.newName("stream")}, err
	}}
}

type redisStream struct {
	server *redisServer
	name   string
}

// load sends and receives at once, so that Redis never waits for the client.
func (s *redisStream) load(in *dataset) (time.Duration, error) {
	conn, err := s.server.dial()
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	return timed(func() error {
		sent := make(chan error, 1)
		go func() {
			var err error
			for i := 0; i < in.count && err == nil; i++ {
				err = conn.Send("XADD", s.name, "*", "v", withoutNewline(in.line(i)))
			}
			sent <- errors.Join(err, conn.Flush())
		}()
		for range in.count {
			if _, err := conn.Receive(); err != nil {
				return err
			}
		}
		return <-sent
	})
}

func (s *redisStream) drain(in *dataset) (time.Duration, error) {
	return timed(func() error { return readLines(s, in.count, io.Discard) })
}

func (s *redisStream) check(in *dataset, v verifier) error {
	return verify(v, func(out io.Writer) error { return readLines(s, in.count, out) })
}

func (s *redisStream) writer() (io.WriteCloser, error) { return s.connect() }
func (s *redisStream) follower() (follower, error)     { return s.connect() }
func (s *redisStream) files() string                   { return s.server.dir }

func (s *redisStream) remove() error {
	_, err := s.server.do("DEL", s.name)
	return err
}

func (s *redisStream) connect() (*redisClient, error) {
	conn, err := s.server.dial()
	return &redisClient{Conn: conn, stream: s.name, lastID: []byte("0")}, err
}

type redisClient struct {
	redigo.Conn
	stream  string
	lastID  []byte
	entries []any
	line    []byte
}

func (c *redisClient) Write(line []byte) (int, error) {
	_, err := c.Do("XADD", c.stream, "*", "v", withoutNewline(line))
	return len(line), err
}

// next takes apart XREAD's reply, which is [[stream, [[id, [field, value]], …]]].
func (c *redisClient) next() ([]byte, error) {
	if len(c.entries) == 0 {
		reply, err := c.Do("XREAD", "COUNT", redisPage, "BLOCK", 0, "STREAMS", c.stream, c.lastID)
		if err != nil {
			return nil, err
		}
		c.entries, _ = element(element(reply, 0), 1).([]any)
	}
	entry := element(c.entries, 0)
	value, ok := element(element(entry, 1), 1).([]byte)
	if !ok {
		return nil, fmt.Errorf("XREAD gave %v", entry)
	}
	c.lastID, _ = element(entry, 0).([]byte)
	c.entries = c.entries[1:]
	c.line = append(append(c.line[:0], value...), '\n')
	return c.line, nil
}

func element(reply any, i int) any {
	if list, _ := reply.([]any); i < len(list) {
		return list[i]
	}
	return nil
}
