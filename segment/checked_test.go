package segment

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func between(from, to int64) stretch {
	return stretch{boundary{offset: from, position: from}, boundary{offset: to, position: to}}
}

func TestOnlyWhatWasCheckedIsTrustedAndLittleIsRemembered(t *testing.T) {
	const size = 1000
	random := rand.New(rand.NewPCG(1, 2))
	var c checked
	var added [size]bool
	for range 500 {
		from := random.Int64N(size)
		to := min(from+1+random.Int64N(10), size)
		c.add(between(from, to), traits{})
		for position := range int64(size) {
			added[position] = added[position] || from <= position && position < to
			if _, trusted := c.at(position); trusted && !added[position] {
				t.Fatalf("position %d was never checked", position)
			}
		}
		require.LessOrEqual(t, len(c.stretches), maxCheckedStretches)
	}
	c.add(between(0, size), traits{})
	require.Equal(t, []stretch{between(0, size)}, c.stretches)
}

func TestACheckEndsWithAgeOrWithDamage(t *testing.T) {
	var s Segment
	s.noteChecked(between(0, 10), traits{})
	s.noteDamage(10)
	require.NotEmpty(t, s.stillChecked().stretches)
	s.noteDamage(9)
	require.Empty(t, s.stillChecked().stretches)

	s.noteChecked(between(0, 10), traits{})
	s.checked.since = s.checked.since.Add(-checkLifetime - time.Second)
	require.Empty(t, s.stillChecked().stretches)
}
