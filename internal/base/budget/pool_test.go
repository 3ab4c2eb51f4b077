package budget

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
)

// twoPools share 200 MiB, of which each has 20 to itself.
func twoPools() (a, b *Pool) {
	l := &ledger{common: 200 * mebibyte}
	return l.pool("a", 20*mebibyte, 180*mebibyte), l.pool("b", 20*mebibyte, 180*mebibyte)
}

// taking starts a Take, and returns once it has ended or waits.
func taking(ctx context.Context, p *Pool, mib int) chan error {
	done := make(chan error, 1)
	go func() { done <- p.Take(ctx, mib*mebibyte) }()
	synctest.Wait()
	return done
}

func TestEveryPoolCanReachItsLimitAlone(t *testing.T) {
	for _, p := range Pools() {
		assert.Equal(t, p.limit, p.Room(), p.Name())
	}
}

func TestNoPoolTakesAnothersReserve(t *testing.T) {
	a, b := twoPools()
	for a.TryTake(mebibyte) == nil {
	}
	held, _ := a.Usage()
	assert.Equal(t, 180*mebibyte, held)
	a.Force(50 * mebibyte)
	assert.Equal(t, 20*mebibyte, b.Room())
	require.ErrorIs(t, b.TryTake(20*mebibyte), fault.OverLimit, "a large taker leaves room for usual ones")
	a.Give(230 * mebibyte)
	assert.Equal(t, 180*mebibyte, b.Room())
}

func TestLargeTakersWaitInOrderAndUsualOnesPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := twoPools()
		require.NoError(t, b.TryTake(150*mebibyte))
		first, second := taking(t.Context(), a, 100), taking(t.Context(), a, 10)
		assert.Empty(t, second, "it fits, but would starve the first")
		require.NoError(t, <-taking(t.Context(), a, 1))
		b.Give(150 * mebibyte)
		require.NoError(t, <-first)
		require.NoError(t, <-second)
	})
}

func TestATakerWaitsOnlyWhileItsQueueMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := twoPools()
		start := time.Now()
		require.ErrorIs(t, a.Take(t.Context(), a.maxGrant()+1), fault.OverLimit)
		require.NoError(t, a.Take(t.Context(), 100*mebibyte))
		first, second := taking(t.Context(), a, 100), taking(t.Context(), a, 100)
		time.Sleep(Patience / 2)
		a.Give(100 * mebibyte)
		require.NoError(t, <-first)
		require.ErrorIs(t, <-second, fault.OverLimit)
		assert.Equal(t, Patience*3/2, time.Since(start))
	})
}

func TestACanceledTakerMakesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := twoPools()
		require.NoError(t, a.TryTake(100*mebibyte))
		ctx, cancel := context.WithCancel(t.Context())
		first, second := taking(ctx, a, 100), taking(t.Context(), a, 10)
		cancel()
		require.ErrorIs(t, <-first, context.Canceled)
		require.NoError(t, <-second)
		held, waiting := a.Usage()
		assert.Equal(t, []int{110 * mebibyte, 0}, []int{held, waiting})
	})
}
