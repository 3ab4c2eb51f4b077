// Package retry paces work that is tried again.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Backoff returns waits that start at first and double up to limit. Take each with NextBackOff, or hand
// the whole to backoff.Retry. They have no jitter, since limits such as retry.backoff.ms are the user's.
func Backoff(first, limit time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: min(first, limit), Multiplier: 2, MaxInterval: limit}
}

// Sleep reports whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
