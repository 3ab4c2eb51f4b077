package kernel

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheHostTakesOneReadOfItsOwnTopic(t *testing.T) {
	var h host
	first, second := &idleRead{topic: "a"}, &idleRead{topic: "a"}
	assert.False(t, h.offer(first), "there is no host")
	require.True(t, h.begin("a"))
	assert.False(t, h.begin("b"))
	assert.False(t, h.offer(&idleRead{topic: "b"}))
	assert.True(t, h.offer(first))
	assert.False(t, h.offer(second))
	assert.Same(t, first, h.end())
	assert.False(t, h.offer(second), "the host has gone")
}

func TestAnIdleReadIsResumedOnceAndOnlyAfterItsWorkerHasLetGo(t *testing.T) {
	c := new(Conn)
	resumedBy := func(step func()) *idleRead {
		require.True(t, c.host.begin("a"))
		step()
		return c.host.end()
	}
	early := &idleRead{conn: c, topic: "a"}
	assert.Nil(t, resumedBy(func() { early.wake(); early.wake() }))
	assert.Same(t, early, resumedBy(func() { early.step() }))

	late := &idleRead{conn: c, topic: "a"}
	assert.Nil(t, resumedBy(func() { late.step() }))
	assert.Same(t, late, resumedBy(func() { late.wake() }))
	assert.Nil(t, resumedBy(func() { late.wake() }))
}
