package kernel

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// polls counts how many of some requests are polled for, when paid says which polls succeed.
func polls(p *poller, requests int, paid func(request int) bool) (count int) {
	for request := range requests {
		if p.begin() {
			count++
			p.end(paid(request))
		}
	}
	return count
}

func TestPollingFollowsTheCaller(t *testing.T) {
	never, always := func(int) bool { return false }, func(int) bool { return true }
	var p poller
	assert.Less(t, polls(&p, 10_000, never), 50, "a slow caller costs next to nothing")
	assert.GreaterOrEqual(t, polls(&p, 10_000, always), 10_000-maxSkipped, "a fast one is soon noticed")
	assert.Equal(t, 10_000, polls(&p, 10_000, func(request int) bool { return request%5 > 0 }),
		"a pause between commands is no reason to stop")
	assert.Zero(t, polls(&poller{disabled: true}, 10, always))
}

func TestOneWorkerPollsAtATime(t *testing.T) {
	var p poller
	require.True(t, p.begin())
	assert.False(t, p.begin())
	p.end(true)
	assert.True(t, p.begin())
}
