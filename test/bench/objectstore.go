package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const (
	serveDelayCommand = "serve-delay"
	// requestDelay is about what a request to S3 takes from its own region.
	requestDelay         = 20 * time.Millisecond
	accessKey, secretKey = "topicfs-bench", "a-secret-for-benchmarks"
)

// objectStore is MinIO with one bucket, behind a relay that delays each request.
type objectStore struct {
	address, dir string
}

func (l *lab) startObjectStore() (store *objectStore, stop func(), err error) {
	program, err := exec.Command(filepath.Join(filepath.Dir(l.kafkaScript), "tools.sh"), "install", "minio").Output()
	if err != nil {
		return nil, nil, fmt.Errorf("installing MinIO: %w", err)
	}
	inner, innerErr := freePort()
	outer, outerErr := freePort()
	store = &objectStore{address: "127.0.0.1:" + outer, dir: l.newPath("objects")}
	if err := errors.Join(innerErr, outerErr, os.MkdirAll(filepath.Join(store.dir, "bucket"), 0o755)); err != nil {
		return nil, nil, err
	}
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": accessKey, "AWS_SECRET_ACCESS_KEY": secretKey, "AWS_ENDPOINT_URL": "http://" + store.address,
		"AWS_SESSION_TOKEN": "", "AWS_PROFILE": "", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"MINIO_ROOT_USER": accessKey, "MINIO_ROOT_PASSWORD": secretKey, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off",
	} {
		if err := os.Setenv(name, value); err != nil {
			return nil, nil, err
		}
	}
	answers := func(port string) func() bool {
		return func() bool {
			response, err := http.Get("http://127.0.0.1:" + port + "/bucket")
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusForbidden
		}
	}
	minio, err := l.startServer(exec.Command(strings.TrimSpace(string(program)), "server", "--quiet", "--address", "127.0.0.1:"+inner, store.dir), answers(inner))
	if err != nil {
		return nil, nil, err
	}
	relay, err := l.startServer(self(serveDelayCommand, outer, inner), answers(outer))
	if err != nil {
		return nil, nil, err
	}
	return store, func() {
		relay.halt()
		minio.halt()
		warn(os.RemoveAll(store.dir))
	}, nil
}

// serveDelay relays HTTP between two ports. It parses only the requests, so that the kernel can move the answers without a copy.
func serveDelay(ctx context.Context, from, to string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:"+from)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		client, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		go relayDelayed(client, to)
	}
}

func relayDelayed(client net.Conn, port string) {
	defer client.Close()
	server, err := net.Dial("tcp", "127.0.0.1:"+port)
	if err != nil {
		return
	}
	defer server.Close()
	go func() { _, _ = io.Copy(client, server) }()
	for requests := bufio.NewReader(client); ; {
		var head strings.Builder
		var bodyBytes int64
		for line := ""; line != "\r\n"; head.WriteString(line) {
			if line, err = requests.ReadString('\n'); err != nil {
				return
			}
			_, _ = fmt.Sscanf(line, "Content-Length: %d", &bodyBytes) // most lines are others
		}
		time.Sleep(requestDelay)
		buffered := min(bodyBytes, int64(requests.Buffered()))
		_, headErr := io.Copy(server, io.MultiReader(strings.NewReader(head.String()), io.LimitReader(requests, buffered)))
		if _, err := io.CopyN(server, client, bodyBytes-buffered); err != nil || headErr != nil {
			return
		}
	}
}

// segments returns the keys of the whole segments in a folder of an archive.
func (s *objectStore) segments(prefix, folder string) (keys []string, err error) {
	keys, err = filepath.Glob(filepath.Join(s.dir, "bucket", prefix, "segments", folder, "*.log"))
	for i := range keys {
		keys[i] = strings.TrimPrefix(keys[i], s.dir)
	}
	return keys, err
}

// download fetches so many bytes of each object to /dev/null with curl, in ranges of 8 MiB and ten at a time, as AWS's own command does.
func (l *lab) download(s *objectStore, sizes map[string]int64) (time.Duration, error) {
	const rangeBytes = 8 << 20
	var requests []string
	for key, size := range sizes {
		for from := int64(0); from < size; from += rangeBytes {
			requests = append(requests, fmt.Sprintf("url=http://%s%s\nrange=%d-%d\noutput=%s\nfail\naws-sigv4=aws:amz:us-east-1:s3\nuser=%s:%s\n"+
				"header=\"x-amz-content-sha256: UNSIGNED-PAYLOAD\"\n", s.address, key, from, min(from+rangeBytes, size)-1, os.DevNull, accessKey, secretKey))
		}
	}
	cmd := exec.CommandContext(l.ctx, "curl", "--no-progress-meter", "--fail-early", "--parallel", "--parallel-immediate", "--parallel-max", "10", "--config", "-")
	cmd.Stdin = strings.NewReader(strings.Join(requests, "next\n"))
	return timed(func() error { return runQuietly(cmd) })
}
