package archived

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/erasure"
	"topicfs/internal/source"
	"topicfs/internal/source/local"
)

// secret is a key that one record has.
type secret struct {
	topic, key string
}

func (m *machine) erase(topic string, partition int, e erasure.Erasure) {
	m.world.Helper()
	_, err := m.world.topic(m, topic).(source.StoreTopic).Erase(m.world.Context(), partition, e)
	require.NoError(m.world, err)
}

func (m *machine) requireNowhere(text string) {
	w := m.world
	w.Helper()
	for began := time.Now(); m.status().Erasures > 0; settle() {
		require.Less(w, time.Since(began), 10*time.Minute, "the archive does not follow: %v", m.status().Trouble)
	}
	require.False(w, w.bucket.holds(text), "the archive has %s", text)
	for path, content := range m.disk.Files() {
		require.False(w, bytes.Contains(content, []byte(text)), "%s has %s", path, text)
	}
}

// forget takes the lines that a pattern matches out of all that was ever shown under some paths.
func (m *model) forget(prefix, pattern string) {
	line := regexp.MustCompile(`(?m)^` + pattern + `.*\n`)
	for _, then := range append(slices.Clip(m.past), moment{content: m.since[len(m.since)-1]}) {
		for path, lines := range then.content {
			if strings.HasPrefix(path, prefix) && line.MatchString(lines) {
				if then.content[path] = line.ReplaceAllString(lines, ""); strings.HasPrefix(path, "table/0/") {
					delete(then.content, path)
				}
			}
		}
	}
}

func (m *model) addSecret() secret {
	s := secret{[]string{"log", "table"}[m.random.IntN(2)], fmt.Sprintf("secret%dx", m.steps)}
	m.append(s.topic, 0, m.record(), s.key+"=1", m.record())
	return s
}

// eraseSecret goes by the record's offset, if it still has one, and otherwise by its key.
func (m *model) eraseSecret(s secret) {
	var offset int64
	if at := regexp.MustCompile(`(?m)^(\d+) \d+ ` + s.key).FindStringSubmatch(m.world.contentOf(m)["log/0"]); at != nil && m.random.IntN(2) == 0 {
		_, _ = fmt.Sscan(at[1], &offset)
		m.erase("log", 0, erasure.OfOffsets(offset, offset+1))
		m.forget("log/0", at[1]+" ")
	} else {
		m.erase(s.topic, source.AllPartitions, erasure.OfKey(s.key))
		m.forget(s.topic, `\d+ \d+ `+s.key)
	}
}

// disturb strikes while the archive is at an erasure.
func (m *model) disturb(history time.Duration) {
	w, r := m.world, m.random
	switch choice := r.IntN(6); choice {
	case 0:
		time.Sleep(time.Duration(r.IntN(4000)) * time.Millisecond)
		m.machine = m.die(r.Uint64()).open()
		m.log.take()
		m.since = []content{w.contentOf(m)}
	case 1:
		m.link.always(refused)
		time.Sleep(time.Minute)
		m.link.always(none)
		time.Sleep(time.Minute)
		m.log.take()
	case 2, 3:
		time.Sleep(time.Duration(1500+r.IntN(2500)) * time.Millisecond) // it has the list of erasures by then
		m.die(0)
		then := moment{content: m.since[len(m.since)-1]}
		if choice == 3 {
			then = m.recent(history)
		}
		m.machine, m.since = w.restore(local.RestoreOptions{AsOf: then.at, All: r.IntN(2) == 0}), []content{then.content}
	}
}

func TestAnErasedRecordLeavesEveryObjectAndEveryMomentOfHistory(t *testing.T) {
	t.Parallel()
	for seed := range seeds(9, 300) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			const history = 24 * time.Hour
			inWorld(t, append(slices.Clip(modelSettings), "archive.history.ms=1d"), func(w *world) {
				m := &model{workload: workload{machine: w.start(), random: rand.New(rand.NewPCG(seed, 2))}}
				m.setUp()
				m.follower, _ = w.read(time.Time{})
				var secrets []secret
				for range 6 {
					for range 12 {
						require.NoError(w, m.step())
						if m.random.IntN(3) == 0 || secrets == nil {
							secrets = append(secrets, m.addSecret())
						}
						if m.since = append(m.since, w.contentOf(m)); m.random.IntN(4) == 0 || m.past == nil {
							m.compare()
						}
					}
					s := secrets[m.random.IntN(len(secrets))]
					m.eraseSecret(s)
					m.disturb(history)
					m.requireNowhere(s.key)
					m.compare()
				}
				for _, then := range m.past {
					require.Equal(w, then.content, w.contentAsOf(then.at), "as of %v", then.at)
				}
				require.Empty(w, errors.Join(w.problems()...))
				require.Empty(w, m.log.String())
			})
		})
	}
}

func TestAMishapAtAnyRequestOnlyDelaysAnErasure(t *testing.T) {
	t.Parallel()
	for _, struck := range []mishap{refused, answerLost, arriveLate} {
		t.Run(string(struck), func(t *testing.T) {
			t.Parallel()
			eachRequest(t, modelSettings, sweepStride, func(w *world, n int64) bool {
				m := w.start()
				m.create("t", 1)
				for range 3 {
					m.append("t", 0, "a=1", "secret=1")
					settle()
					m.fill("t", 0, 20)
				}
				settle()
				then := time.Now()
				m.erase("t", 0, erasure.OfKey("secret"))
				want := w.contentOf(m)
				var requests atomic.Int64
				m.link.when(func(string, string) mishap { return map[bool]mishap{true: struck}[requests.Add(1) == n] })
				time.Sleep(2 * time.Minute)
				m.link.always(none)
				m.requireNowhere("secret")
				require.Equal(w, want, w.contentAsOf(then))
				require.Empty(w, w.problems())
				return requests.Load() >= n
			})
		})
	}
}

func TestAFolderThatIsClosedAtOnceFinishesItsErasures(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		m := w.start()
		m.create("t", 1)
		m.append("t", 0, "a=1", "secret=1")
		settle()
		m.erase("t", 0, erasure.OfOffsets(1, 2))
		require.NoError(w, m.Close())
		require.False(w, w.bucket.holds("secret"))
	})
}

func TestAnErasureWhileTheStoreIsAwayCostsTheArchiveNoOtherRecord(t *testing.T) {
	t.Parallel()
	for _, restarts := range []bool{false, true} {
		inWorld(t, modelSettings, func(w *world) {
			m := w.start()
			m.create("t", 1)
			m.append("t", 0, "a=1", "secret=1")
			settle()
			m.link.always(refused)
			m.append("t", 0, "b=1", "secret=2")
			m.fill("t", 0, 20)
			m.append("t", 0, "secret=3", "c=1")
			m.erase("t", 0, erasure.OfKey("secret"))
			m.append("t", 0, "d=1")
			want := w.contentOf(m)
			if time.Sleep(time.Minute); restarts {
				m = m.die(0).open()
				want = w.contentOf(m)
			}
			m.link.always(none)
			time.Sleep(time.Minute)
			m.requireNowhere("secret")
			require.Contains(w, want["t/0"], "c=1")
			require.Equal(w, want, w.contentAsOf(time.Time{}))
			require.Empty(w, w.problems())
		})
	}
}
