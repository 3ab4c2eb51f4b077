package keys_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/engine"
	"topicfs/internal/enginetest"
)

func TestPagesOfKeysAgreeWithGetWhateverChangesMeanwhile(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const keyCount = 20
		ctx, fixture := context.Background(), enginetest.InMemory(t, 3, "cleanup.policy=compact")
		keys := fixture.Topic.Keys()
		// A key lands in any partition, with ties in time likely.
		change := func() string {
			key := fmt.Sprint(rapid.IntRange(1, keyCount).Draw(t, "key"))
			rec := keyedRecord(key, "v", enginetest.Epoch-rapid.Int64Range(0, 2).Draw(t, "age"))
			if rapid.Bool().Draw(t, "tombstone") {
				rec.Value = nil
			}
			fixture.Append(rapid.IntRange(0, 2).Draw(t, "partition"), rec)
			return key
		}
		for range rapid.IntRange(0, 60).Draw(t, "records") {
			change()
		}
		var want, got, changed []string
		for i := range keyCount {
			if _, _, err := keys.Get(ctx, fmt.Sprint(i+1)); err == nil {
				want = append(want, fmt.Sprint(i+1))
			} else {
				require.ErrorIs(t, err, engine.ErrNotFound)
			}
		}
		for after := ""; ; after = got[len(got)-1] {
			page, err := keys.ListAfter(ctx, after, 3)
			require.NoError(t, err)
			if got = append(got, page...); len(page) == 0 {
				break
			}
			changed = append(changed, change())
			_, err = keys.List(ctx) // which replaces the list under the pass
			require.NoError(t, err)
		}
		require.IsIncreasing(t, append([]string{""}, got...))
		wasChanged := func(key string) bool { return slices.Contains(changed, key) }
		require.ElementsMatch(t, slices.DeleteFunc(want, wasChanged), slices.DeleteFunc(got, wasChanged))
	})
}
