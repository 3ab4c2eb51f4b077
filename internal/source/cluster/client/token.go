package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
)

// maxTokenBytes is twice what a broker takes for a login by default.
const maxTokenBytes = 1 << 20

type token struct {
	value  string
	expiry time.Time // zero if it is not known
}

// tokenSource gets a new token. An error without a fault.Kind is worth another try.
type tokenSource func(context.Context) (token, error)

var bearerToken = regexp.MustCompile(`^[\w.~+/-]+=*$`) // RFC 6750

// newToken takes the earlier of a stated expiry, which may be zero, and that of a JWT.
func newToken(value string, expiry time.Time) (token, error) {
	if !bearerToken.MatchString(value) {
		return token{}, errors.New("it is not one bearer token")
	}
	if parts := strings.Split(value, "."); len(parts) == 3 {
		var claims struct{ Exp float64 }
		payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
		if err == nil && json.Unmarshal(payload, &claims) == nil && claims.Exp > 0 {
			if claimed := time.UnixMilli(int64(claims.Exp * 1000)); expiry.IsZero() || claimed.Before(expiry) {
				expiry = claimed
			}
		}
	}
	return token{value, expiry}, nil
}

// parseToken reads a bare token, or a token endpoint's answer in JSON.
func parseToken(text []byte) (token, error) {
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))
	if len(text) == 0 {
		return token{}, errors.New("it is empty")
	}
	var answer struct {
		AccessToken string      `json:"access_token"`
		IDToken     string      `json:"id_token"`
		ExpiresIn   json.Number `json:"expires_in"`
	}
	if text[0] != '{' || json.Unmarshal(text, &answer) != nil {
		return newToken(string(text), time.Time{})
	}
	var expiry time.Time
	if seconds, err := answer.ExpiresIn.Float64(); err == nil && seconds != 0 {
		const maxSeconds = 1 << 32 // some issuers give a huge number for "never", which would overflow a Duration
		expiry = time.Now().Add(time.Duration(min(seconds, maxSeconds) * float64(time.Second)))
	}
	value := cmp.Or(answer.AccessToken, answer.IDToken)
	if value == "" {
		return token{}, errors.New("it has neither access_token nor id_token")
	}
	return newToken(value, expiry)
}

// fileSource reads a file that another program keeps up to date.
func fileSource(path string) tokenSource {
	return func(ctx context.Context) (token, error) {
		found, err := readTokenFile(ctx, path)
		if err != nil {
			return token{}, fault.Denied.Errorf("cannot get a token from %s: %v", path, err).Remedy("check %s", tokenURL)
		}
		if !found.expiry.IsZero() && time.Now().After(found.expiry) {
			return token{}, fault.Denied.Errorf("the token in %s expired at %s", path, found.expiry.UTC().Format(time.RFC3339)).
				Remedy("put a new one there")
		}
		return found, nil
	}
}

// readTokenFile opens the file without blocking, since a FIFO would otherwise hold up every login until a writer came.
func readTokenFile(ctx context.Context, path string) (token, error) {
	const tries, pause = 50, 20 * time.Millisecond // how long a FIFO's writer has to come
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return token{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return token{}, err
	}
	deadline, _ := ctx.Deadline()
	_ = file.SetReadDeadline(deadline) // a regular file takes none, and needs none
	var text boundedBuffer
	for try := 1; ; try++ {
		switch _, err := io.Copy(&text, file); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return token{}, errors.New("its writer did not close it within default.api.timeout.ms")
		case err != nil:
			return token{}, err
		case len(text) > 0 || info.Mode().Type() != os.ModeNamedPipe:
			return parseToken(text)
		case try == tries || !retry.Sleep(ctx, pause):
			return token{}, errors.New("it is a FIFO that no program writes to")
		}
	}
}

// commandSource runs a shell command. What that prints stays out of errors, since it may hold a secret.
func commandSource(command string) (tokenSource, error) {
	dir, err := os.Getwd() // a daemon changes its working folder
	return func(ctx context.Context) (found token, err error) {
		var output boundedBuffer
		cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command)
		cmd.Dir, cmd.Stdout, cmd.WaitDelay = dir, &output, time.Second
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		// ErrWaitDelay says that it succeeded, and left an agent behind that holds its output.
		if err = cmd.Run(); err == nil || errors.Is(err, exec.ErrWaitDelay) {
			found, err = parseToken(output)
		} else if ctx.Err() != nil {
			err = errors.New("it did not end within default.api.timeout.ms")
		}
		if err != nil {
			return token{}, fault.Denied.Errorf("cannot get a token from %s: %v", tokenCommand, err).
				Remedy("run it by hand: it must print only the token, and exit with 0")
		}
		return found, nil
	}, err
}

type boundedBuffer []byte

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(*b)+len(p) > maxTokenBytes {
		return 0, errors.New("it is over 1 MiB")
	}
	*b = append(*b, p...)
	return len(p), nil
}

// unsecuredSource makes unsigned tokens, which a broker accepts only if it is set up for development.
func unsecuredSource(subject string) tokenSource {
	return func(context.Context) (token, error) {
		now := time.Now()
		claims, err := json.Marshal(struct {
			Subject string `json:"sub"`
			Issued  int64  `json:"iat"`
			Expiry  int64  `json:"exp"`
		}{subject, now.Unix(), now.Add(time.Hour).Unix()})
		if err != nil {
			return token{}, err
		}
		encode := base64.RawURLEncoding.EncodeToString
		return newToken(encode([]byte(`{"alg":"none"}`))+"."+encode(claims)+".", time.Time{})
	}
}
