package objects

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
)

const (
	// maxIdle covers the requests that an archive has under way at once.
	maxIdle = 64
	// minSkew is above what a slow answer and the whole seconds of its date explain.
	minSkew = time.Minute
)

// newTransport returns a client to which the SDK can add AWS_CA_BUNDLE.
func newTransport(stallTime time.Duration) *awshttp.BuildableClient {
	return awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConnsPerHost, t.IdleConnTimeout = maxIdle, stallTime/2
		t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: stallTime}).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return watchedConn{conn, stallTime}, nil
		}
	})
}

// watchedConn fails once it has stalled. Each write also gives the read more time, which waits for the answer all through an upload.
type watchedConn struct {
	net.Conn
	stallTime time.Duration
}

func (c watchedConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.stallTime)) // it fails only for a closed connection, as the read then does
	return c.Conn.Read(p)
}

func (c watchedConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.stallTime))
	return c.Conn.Write(p)
}

// clockReader notes how far the server's clock is from ours.
type clockReader struct {
	inner aws.HTTPClient
	skew  *atomic.Int64
}

func (c clockReader) Do(request *http.Request) (*http.Response, error) {
	response, err := c.inner.Do(request)
	if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		skew := time.Until(date)
		if skew.Abs() < minSkew {
			skew = 0
		}
		c.skew.Store(int64(skew))
	}
	return response, nil
}
