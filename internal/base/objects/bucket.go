package objects

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"topicfs/internal/base/fault"
)

// bucket is a Store in S3, or in a server that speaks its protocol.
type bucket struct {
	name, prefix string // the prefix is empty, or ends in a slash
	stallTime    time.Duration
	skew         atomic.Int64

	mu     sync.Mutex
	s3     *s3.Client
	madeAt time.Time
	// isRefused says that the store has refused the client's credentials.
	isRefused atomic.Bool
}

var bucketName = regexp.MustCompile(`^[\w][\w.-]*$`)

func splitURL(url string) (name, prefix string, err error) {
	name, prefix, _ = strings.Cut(url[len(scheme):], "/")
	if !bucketName.MatchString(name) || strings.ContainsAny(prefix, "?#@") {
		// What does not belong there may be a secret, so it is not repeated.
		return "", "", fault.Invalid.Errorf("an archive's address is s3://BUCKET/PREFIX, with no keys, server or options").
			Remedy("give those in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, or in AWS's files")
	}
	return name, path.Clean("/" + prefix)[1:], nil
}

func openBucket(ctx context.Context, url string, stallTime time.Duration) (*bucket, error) {
	name, prefix, err := splitURL(url)
	if err != nil {
		return nil, err
	}
	b := &bucket{name: name, prefix: strings.TrimPrefix(prefix+"/", "/"), stallTime: stallTime}
	return b, b.makeClient(ctx)
}

func (b *bucket) makeClient(ctx context.Context) error {
	b.madeAt = time.Now()
	loaded, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(newTransport(b.stallTime)), config.WithLogger(logging.Nop{}))
	if err != nil {
		return fault.Invalid.Errorf("AWS's settings cannot be read: %v", err)
	}
	b.s3 = s3.NewFromConfig(loaded, func(o *s3.Options) {
		o.Region, o.HTTPClient = cmp.Or(o.Region, "us-east-1"), clockReader{loaded.HTTPClient, &b.skew}
		// Other servers seldom have a host name for each bucket, and many refuse the SDK's own checksums.
		o.UsePathStyle = o.BaseEndpoint != nil
		o.RequestChecksumCalculation, o.ResponseChecksumValidation = aws.RequestChecksumCalculationWhenRequired, aws.ResponseChecksumValidationWhenRequired
		o.Retryer = retry.AddWithErrorCodes(retry.NewStandard(func(r *retry.StandardOptions) {
			r.MaxBackoff, r.RateLimiter = 200*time.Millisecond, ratelimit.None
		}), "ConditionalRequestConflict", "ExpiredToken")
	})
	return nil
}

// client reads AWS's files again after a refusal. The SDK reads them only once, and someone may have put new keys there.
func (b *bucket) client(ctx context.Context) *s3.Client {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.madeAt) > time.Second && b.isRefused.Swap(false) {
		_ = b.makeClient(ctx) // the old client is then refused again
	}
	return b.s3
}

func (b *bucket) Skew() time.Duration { return time.Duration(b.skew.Load()) }

func (b *bucket) Create(ctx context.Context, key string, body *io.SectionReader) error {
	_, err := b.client(ctx).PutObject(ctx, &s3.PutObjectInput{
		Bucket: &b.name, Key: new(b.prefix + key), Body: body, ContentLength: new(body.Size()), IfNoneMatch: new("*"),
	})
	return b.explain(key, err)
}

func (b *bucket) Get(ctx context.Context, key string, position, size int64) (io.ReadCloser, error) {
	object, err := b.client(ctx).GetObject(ctx, &s3.GetObjectInput{
		Bucket: &b.name, Key: new(b.prefix + key), Range: new(fmt.Sprintf("bytes=%d-%d", position, position+size-1)),
	})
	if err != nil {
		return nil, b.explain(key, err)
	}
	return object.Body, nil
}

func (b *bucket) List(ctx context.Context, folder string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		pages := s3.NewListObjectsV2Paginator(b.client(ctx), &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: new(b.prefix + folder)})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				yield(Object{}, b.explain(folder, err))
				return
			}
			for _, object := range page.Contents {
				// A console shows a folder as an empty object whose key ends in a slash.
				if key := aws.ToString(object.Key); !strings.HasSuffix(key, "/") &&
					!yield(Object{strings.TrimPrefix(key, b.prefix), aws.ToInt64(object.Size)}, nil) {
					return
				}
			}
		}
	}
}

func (b *bucket) Delete(ctx context.Context, key string) error {
	_, err := b.client(ctx).DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: new(b.prefix + key)})
	if err = b.explain(key, err); errors.Is(err, fault.NotFound) {
		return nil
	}
	return err
}

// explain shortens the SDK's errors, and names their usual causes.
func (b *bucket) explain(key string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	url := scheme + b.name + "/" + b.prefix + key
	answer, answered := errors.AsType[smithy.APIError](err)
	if !answered {
		if operation, ok := errors.AsType[*smithy.OperationError](err); ok {
			err = operation.Err
		}
		return fmt.Errorf("%s: %v", url, err)
	}
	status := 0
	if response, ok := errors.AsType[interface {
		error
		HTTPStatusCode() int
	}](err); ok {
		status = response.HTTPStatusCode()
	}
	said := fmt.Sprintf("%s: %s: %s", url, answer.ErrorCode(), strings.TrimSuffix(answer.ErrorMessage(), "."))
	switch code := answer.ErrorCode(); {
	case status == http.StatusPreconditionFailed:
		return fault.Exists.Errorf("%s exists", url)
	case code == "NoSuchKey":
		return fault.NotFound.Errorf("%s is missing", url)
	case code == "NoSuchBucket":
		return fault.Invalid.Errorf("%s", said).Remedy("make the bucket first")
	case code == "PermanentRedirect", code == "AuthorizationHeaderMalformed":
		return fault.Invalid.Errorf("%s", said).Remedy("set AWS_REGION to the bucket's")
	case status == http.StatusInsufficientStorage, strings.HasSuffix(code, "QuotaExceeded"):
		return errFull(said)
	case status == http.StatusForbidden, code == "ExpiredToken":
		b.isRefused.Store(true)
		return fault.Denied.Errorf("%s", said).Remedy("check the AWS credentials, which must let it get, put, list and delete objects")
	}
	return errors.New(said)
}

// AnchorFiles makes the paths in AWS's variables absolute, for a process that is about to change its working folder.
func AnchorFiles() error {
	for _, name := range []string{"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CA_BUNDLE", "AWS_WEB_IDENTITY_TOKEN_FILE"} {
		if file := os.Getenv(name); file != "" {
			file, err := filepath.Abs(file)
			if err = cmp.Or(err, os.Setenv(name, file)); err != nil {
				return err
			}
		}
	}
	return nil
}
