// Package objects is the little that an archive needs of an object store, for an S3 bucket and for a folder.
package objects

import (
	"context"
	"io"
	"iter"
	"path/filepath"
	"strings"
	"time"

	"topicfs/internal/base/fault"
)

// Store holds objects that never change. Keys are paths with slashes. It is safe for concurrent use.
type Store interface {
	// Create durably makes an object, all at once, or fails with fault.Exists or fault.NoSpace. After any other error it may still appear.
	Create(ctx context.Context, key string, body *io.SectionReader) error
	// Get reads up to size bytes from a position inside the object, or fails with fault.NotFound.
	Get(ctx context.Context, key string, position, size int64) (io.ReadCloser, error)
	// List yields the objects below a folder, such as "points/", or all for "". Within one folder, they come in the order of their keys.
	List(ctx context.Context, folder string) iter.Seq2[Object, error]
	// Delete is no error for an object that is gone.
	Delete(ctx context.Context, key string) error
	// Skew is how far the store's clock was ahead of this machine's at its last answer, if that was by much.
	Skew() time.Duration
}

// Object is an entry of a listing.
type Object struct {
	Key   string
	Bytes int64
}

func errFull(cause string) error {
	return fault.NoSpace.Errorf("%s", cause).Remedy("make room in the archive's store, or shorten archive.history.ms")
}

const scheme = "s3://"

// IsBucket reports whether a location is s3://BUCKET[/PREFIX].
func IsBucket(location string) bool {
	return len(location) >= len(scheme) && strings.EqualFold(location[:len(scheme)], scheme)
}

// Normalize returns the one spelling of a location: an absolute path, or s3://BUCKET[/PREFIX].
func Normalize(location string) (string, error) {
	switch {
	case IsBucket(location):
		bucket, prefix, err := splitURL(location)
		return strings.TrimSuffix(scheme+bucket+"/"+prefix, "/"), err
	case location == "" || strings.Contains(location, "://"):
		// A URL may hold a password, so it is not repeated.
		return "", fault.Invalid.Errorf("an archive is s3://BUCKET/PREFIX or a folder").Remedy("name a server other than AWS in AWS_ENDPOINT_URL")
	}
	return filepath.Abs(location)
}

// Open returns the store at a normalized location. It sends no request.
// One that moves no byte for stallTime fails. A deadline for all of it would not do, since objects have any size.
func Open(ctx context.Context, location string, stallTime time.Duration) (Store, error) {
	if IsBucket(location) {
		return openBucket(ctx, location, stallTime)
	}
	return folder(location), nil
}
