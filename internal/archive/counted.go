package archive

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/base/objects"
)

// countedStore counts the requests to a store. It opens that at the first, so that a command
// which reads only what is on the disk needs none of AWS's settings.
type countedStore struct {
	open    func() (objects.Store, error)
	metrics *metrics.Archive
}

func (c *countedStore) count(request string, bytes int64, err error) {
	isAnswer := errors.Is(err, fault.NotFound) || errors.Is(err, fault.Exists) || errors.Is(err, context.Canceled)
	if isAnswer {
		bytes = 0
	}
	c.metrics.Requested(request, bytes, err != nil && !isAnswer)
}

func (c *countedStore) Create(ctx context.Context, key string, body *io.SectionReader) error {
	store, err := c.open()
	if err == nil {
		err = store.Create(ctx, key, body)
	}
	c.count("put", body.Size(), err)
	return err
}

func (c *countedStore) Get(ctx context.Context, key string, position, size int64) (body io.ReadCloser, err error) {
	store, err := c.open()
	if err == nil {
		body, err = store.Get(ctx, key, position, size)
	}
	if c.count("get", 0, err); err != nil {
		return nil, err
	}
	return countedBody{body, c.metrics}, nil
}

// countedBody counts what arrives, since a frame is asked for without knowing its size.
type countedBody struct {
	io.ReadCloser
	metrics *metrics.Archive
}

func (c countedBody) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.metrics.Received(n)
	return n, err
}

func (c *countedStore) List(ctx context.Context, folder string) iter.Seq2[objects.Object, error] {
	return func(yield func(objects.Object, error) bool) {
		store, err := c.open()
		defer func() { c.count("list", 0, err) }()
		if err != nil {
			yield(objects.Object{}, err)
			return
		}
		store.List(ctx, folder)(func(object objects.Object, failure error) bool {
			err = failure
			return yield(object, failure)
		})
	}
}

func (c *countedStore) Delete(ctx context.Context, key string) error {
	store, err := c.open()
	if err == nil {
		err = store.Delete(ctx, key)
	}
	c.count("delete", 0, err)
	return err
}

func (c *countedStore) Skew() time.Duration {
	if store, err := c.open(); err == nil {
		return store.Skew()
	}
	return 0
}
