package archive

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/objects"
)

func TestAFolderIsAnObjectStore(t *testing.T) {
	store, err := objects.Open(t.Context(), t.TempDir()+"/not/yet", time.Minute)
	require.NoError(t, err)
	assert.ErrorContains(t, create(t, store, "points/1", "x"), "is missing or empty", "as when its disk is not mounted")
	checkStore(t, store)
}

func TestABucketIsAnObjectStore(t *testing.T) {
	for _, variable := range append(variablesFor(startMinIO(t).address),
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null", "AWS_PROFILE=", "AWS_SESSION_TOKEN=") {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	neighbour, err := objects.Open(t.Context(), place+"2", time.Minute)
	require.NoError(t, err)
	require.NoError(t, create(t, neighbour, "points/1", "another's"))
	store, err := objects.Open(t.Context(), place, time.Minute)
	require.NoError(t, err)
	checkStore(t, store)
}

func create(t *testing.T, store objects.Store, key, content string) error {
	return store.Create(t.Context(), key, io.NewSectionReader(strings.NewReader(content), 0, int64(len(content))))
}

func checkStore(t *testing.T, store objects.Store) {
	get := func(key string, position, size int64) (string, error) {
		body, err := store.Get(t.Context(), key, position, size)
		if err != nil {
			return "", err
		}
		defer body.Close()
		content, err := io.ReadAll(body)
		return string(content), err
	}
	list := func(folder string) (keys []string) {
		for object, err := range store.List(t.Context(), folder) {
			require.NoError(t, err)
			keys = append(keys, fmt.Sprint(object.Key, " ", object.Bytes))
		}
		return keys
	}
	assert.Empty(t, list(""))
	_, err := get("marker", 0, 1)
	assert.ErrorIs(t, err, fault.NotFound)

	require.NoError(t, create(t, store, "marker", "0123456789"))
	assert.ErrorIs(t, create(t, store, "marker", "other"), fault.Exists)
	for want, at := range map[string][2]int64{"0123456789": {0, 1 << 31}, "234": {2, 3}, "9": {9, 5}} {
		got, err := get("marker", at[0], at[1])
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}

	for round := range 10 {
		key := fmt.Sprint("segments/a.b-0/", round)
		var racers sync.WaitGroup
		var winners atomic.Int64
		for racer := range 8 {
			racers.Go(func() {
				if create(t, store, key, fmt.Sprint(racer)) == nil {
					winners.Add(1)
					got, err := get(key, 0, 1)
					assert.NoError(t, err)
					assert.Equal(t, fmt.Sprint(racer), got)
				}
			})
		}
		racers.Wait()
		assert.EqualValues(t, 1, winners.Load())
	}

	// A page of a listing has a thousand.
	var all errgroup.Group
	all.SetLimit(16)
	var want []string
	for i := range 1010 {
		key := fmt.Sprintf("points/%05d", i)
		want = append(want, key+" 2")
		all.Go(func() error { return create(t, store, key, "ab") })
	}
	require.NoError(t, all.Wait())
	assert.Equal(t, want, list("points/"))
	assert.Len(t, list(""), 1021)
	assert.Empty(t, list("packs/"))

	for range 2 {
		require.NoError(t, store.Delete(t.Context(), "points/00000"))
	}
	assert.True(t, slices.Equal(want[1:], list("points/")))
	assert.Zero(t, store.Skew())
}
