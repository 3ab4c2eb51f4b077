package coordinator

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
)

func TestASilentMemberIsRemoved(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		a, b := f.client(""), f.client("")
		f.form(a, b)
		f.keepAlive(session-time.Second, a)
		require.Nil(t, a.heartbeat())
		f.advance(time.Second)
		require.Equal(t, kerr.RebalanceInProgress, a.heartbeat())
		require.Nil(t, a.commit(), "a member commits before it gives up its partitions")
		require.Equal(t, kerr.UnknownMemberID, b.commit())

		stale := *a
		require.NoError(t, a.join().takeJoin())
		require.Equal(t, kerr.RebalanceInProgress, a.commit())
		require.Equal(t, kerr.IllegalGeneration, stale.commit())
	})
}

func TestAMemberThatOnlySendsHeartbeatsIsRemoved(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		a, b := f.client(""), f.client("")
		f.form(a)
		b.join()
		f.keepAlive(rebalance-time.Second, a)
		require.False(t, b.hasAnswer())
		f.advance(time.Second)
		f.finish(b)
		require.Equal(t, kerr.UnknownMemberID, a.heartbeat())
	})
}

func TestALeaderThatNeverAssignsIsRemoved(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		a, b := f.client(""), f.client("")
		f.form(a)
		b.join()
		require.NoError(t, a.join().takeJoin())
		require.NoError(t, b.takeJoin())
		b.sync()
		f.keepAlive(rebalance, a)
		_, err := b.takeSync()
		require.Equal(t, kerr.RebalanceInProgress, err)
		f.finish(b.join())
	})
}

func TestOnlyTheLeaderOrAChangeStartsARebalance(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		a, b := f.client(""), f.client("")
		f.form(a, b)
		f.finish(b.join())
		require.Nil(t, a.heartbeat())
		require.False(t, b.subscribe("u").join().hasAnswer())
		f.finish(a.join(), b)
		require.False(t, a.join().hasAnswer())
		require.Equal(t, kerr.RebalanceInProgress, b.heartbeat())
	})
}

func TestANewIDIsAwaitedForOneSession(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		a, b := f.client(""), f.client("")
		a.request.Version, b.request.Version = 4, 4
		require.Equal(t, kerr.MemberIDRequired, a.join().takeJoin())
		require.Equal(t, kerr.MemberIDRequired, b.join().takeJoin())
		require.NoError(t, f.IfNoMembers("g", func() error { return nil }))
		require.False(t, a.join().hasAnswer())
		require.ErrorIs(t, f.IfNoMembers("g", nil), fault.Busy)
		f.advance(session)
		f.finish(a)
		require.Equal(t, kerr.UnknownMemberID, b.join().takeJoin())
	})
}

func TestTheInitialDelayGathersMembers(t *testing.T) {
	inBubble(t, 3*time.Second, func(t *testing.T, f *fixture) {
		a := f.client("").join()
		f.advance(2 * time.Second)
		b := f.client("").join()
		f.advance(2 * time.Second)
		require.False(t, a.hasAnswer())
		f.advance(time.Second)
		f.finish(a, b)
		require.EqualValues(t, 1, a.joined.Generation)
	})
}

func TestMembersVoteForAProtocol(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		a := f.client("", "own", "range", "sticky")
		f.form(a, f.client("", "sticky", "range"), f.client("", "sticky", "range"))
		require.Equal(t, "sticky", *a.joined.Protocol)
		require.Equal(t, kerr.InconsistentGroupProtocol, f.client("", "own").join().takeJoin())
		worker := f.client("")
		worker.request.ProtocolType = "connect"
		require.Equal(t, kerr.InconsistentGroupProtocol, worker.join().takeJoin())
		require.Nil(t, a.heartbeat())
	})
}

func TestAStaticMemberRestartsWithoutARebalance(t *testing.T) {
	for _, version := range []int16{5, 9} {
		inBubble(t, 0, func(t *testing.T, f *fixture) {
			a, b, again := f.client("a"), f.client("b"), f.client("a")
			f.form(a, b)
			again.request.Version = version
			require.NoError(t, again.join().takeJoin())
			require.Equal(t, version == 9, again.joined.SkipAssignment)
			require.Equal(t, version == 9, again.joined.LeaderID == again.request.MemberID)
			f.restart()
			assignment, err := again.sync().takeSync()
			require.NoError(t, err)
			require.Equal(t, a.request.MemberID, assignment)
			require.Nil(t, b.heartbeat())
			require.Equal(t, kerr.FencedInstanceID, a.commit())
			require.Equal(t, kerr.FencedInstanceID, a.join().takeJoin())

			require.False(t, f.client("a").subscribe("u").join().hasAnswer(), "other topics need a new assignment")
		})
	}
}

func TestAStaticMemberKeepsItsPlaceThroughARebalance(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		a, b := f.client("a"), f.client("")
		f.form(a)
		b.join()
		f.keepAlive(rebalance, a)
		f.finish(b)
		require.Len(t, b.joined.Members, 2)
	})
}

func TestMembersOutliveARestart(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		a, b := f.client(""), f.client("")
		f.form(a, b)
		f.Close()
		f.advance(time.Hour)
		f.restart()
		require.Nil(t, a.commit())
		require.Nil(t, b.leave())
		f.restart()
		require.Equal(t, kerr.RebalanceInProgress, a.heartbeat())
		f.finish(a.join())

		f.saveErr = syscall.ENOSPC
		f.finish(a.join())
		require.ErrorIs(t, f.reports[0], syscall.ENOSPC)
		f.records["other"] = []byte(`{"name":"other","members":[null]}`)
		f.restart()
		require.ErrorIs(t, f.reports[1], fault.Damaged)
		require.Equal(t, kerr.UnknownMemberID, a.heartbeat())
	})
}

func TestLimits(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		ask := func(name string) error {
			c := f.client("")
			c.request.Version, c.request.Group = 4, name
			return c.join().takeJoin()
		}
		for range maxGroupMembers {
			require.Equal(t, kerr.MemberIDRequired, ask("large"))
		}
		require.Equal(t, kerr.GroupMaxSizeReached, ask("large"))
		room := budget.Members.Room()
		budget.Members.Force(room)
		require.Equal(t, kerr.GroupMaxSizeReached, ask("other"))
		budget.Members.Give(room)
		heavy := f.client("")
		heavy.request.Protocols[0].Metadata = make([]byte, maxGroupBytes)
		require.Equal(t, kerr.GroupMaxSizeReached, heavy.join().takeJoin())
		for i := maxGroupMembers; i < maxMembers; i++ {
			require.Equal(t, kerr.MemberIDRequired, ask(fmt.Sprint("g", i/100)))
		}
		require.Equal(t, kerr.GroupMaxSizeReached, ask("other"))
		require.ErrorIs(t, f.reports[0], fault.OverLimit)
		f.advance(session)
		require.Equal(t, kerr.MemberIDRequired, ask("other"))

		hasty := f.client("")
		hasty.request.SessionTimeoutMillis = 999
		require.Equal(t, kerr.InvalidSessionTimeout, hasty.join().takeJoin())
		require.Equal(t, kerr.InvalidGroupID, ask(""))
	})
}

func TestAnEmptyGroupIsChargedWhileItIsListed(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fixture) {
		room, a := budget.Members.Room(), f.client("")
		a.request.ProtocolType = strings.Repeat("x", 30_000)
		f.form(a)
		require.Nil(t, a.leave())
		require.LessOrEqual(t, budget.Members.Room(), room-30_000)
		require.Nil(t, f.Forget("g"))
		require.Equal(t, room, budget.Members.Room())
	})
}

// step does the next thing that a consumer would, and reports whether it is at rest in a stable group.
func (c *client) step() bool {
	var err error
	switch {
	case c.hasAnswer():
		if err = c.takeJoin(); err == nil {
			c.sync()
		}
	case len(c.syncing) > 0:
		_, err = c.takeSync()
	case c.joining != nil || c.syncing != nil:
	case c.heartbeat() == nil:
		return true
	default:
		err = c.heartbeat()
	}
	if err == kerr.UnknownMemberID || err == kerr.FencedInstanceID { //nolint:errorlint // they are never wrapped
		c.request.MemberID = ""
	}
	if err != nil {
		c.join()
	}
	return false
}

// Whatever has happened, live consumers end up in one generation, and dead ones leave nothing behind.
func TestAGroupAlwaysSettles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, checkSettling) })
}

func checkSettling(t *rapid.T) {
	room := budget.Members.Room()
	f := newFixture(t, time.Duration(rapid.IntRange(0, 1).Draw(t, "delay"))*3*time.Second)
	start := func(i int) *client {
		c := f.client([]string{"", "", "a", "b"}[i])
		c.request.Version += int16(i % 2)
		return c
	}
	clients := []*client{start(0), start(1), start(2), start(3)}
	pick := rapid.IntRange(0, len(clients)-1)
	t.Repeat(map[string]func(*rapid.T){
		"steps": func(t *rapid.T) {
			for _, i := range rapid.SliceOfN(pick, 1, 12).Draw(t, "clients") {
				clients[i].step()
			}
		},
		"crash": func(t *rapid.T) { i := pick.Draw(t, "client"); clients[i] = start(i) },
		"leave": func(t *rapid.T) { _ = clients[pick.Draw(t, "client")].leave() },
		"wait":  func(t *rapid.T) { f.advance(time.Duration(rapid.IntRange(1, 15).Draw(t, "seconds")) * time.Second) },
		"restart": func(*rapid.T) {
			f.restart()
			for _, c := range clients {
				if c.joining != nil || c.syncing != nil {
					c.syncing = nil
					c.join()
				}
			}
		},
	})
	resting := 0
	for range 300 {
		f.advance(time.Second)
		resting = 0
		for _, c := range clients {
			if c.step() {
				resting++
			}
		}
	}
	require.Equal(t, len(clients), resting)
	require.Equal(t, "Stable", f.state())
	require.Len(t, f.Members("g").Members, len(clients))
	for _, m := range f.Describe("g").Members {
		require.NotEmpty(t, m.MemberAssignment)
	}

	f.advance(session + emptyRetention + rebalance)
	require.Empty(t, f.groups)
	require.Empty(t, f.records)
	require.Zero(t, f.members.Load())
	require.Equal(t, room, budget.Members.Room())
}
