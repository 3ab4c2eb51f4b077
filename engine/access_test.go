package engine_test

import (
	"context"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/enginetest"
)

func TestRightsOutlastAPowerCutAndNotTheirGroup(t *testing.T) {
	ctx, f := context.Background(), enginetest.InMemory(t, 1)
	require.ErrorIs(t, f.Topic.Chown(ctx, "groups/g", 7, -1), engine.ErrNotFound)
	require.ErrorIs(t, f.Topic.Chmod(ctx, "log", 0o600), engine.ErrInvalid)
	require.NoError(t, f.Topic.CreateGroup(ctx, "g"))
	require.NoError(t, f.Topic.Chown(ctx, "groups/g", 7, -1))
	require.NoError(t, f.Topic.Chmod(ctx, "groups/g", 0o700))
	require.ErrorIs(t, f.Topic.CreateGroup(ctx, "g"), engine.ErrExists)
	f.CutPower(1)
	require.Equal(t, engine.Access{UID: 7, Mode: 0o700}, f.Topic.AccessOf("groups/g"))
	require.NoError(t, f.Topic.DeleteGroup(ctx, "g"))
	f.CutPower(2)
	require.Equal(t, f.Topic.Info().Access, f.Topic.AccessOf("groups/g"))
}

func TestAllowsFollowsTheRulesOfFiles(t *testing.T) {
	ctx, f := context.Background(), enginetest.InMemory(t, 1)
	require.NoError(t, f.Topic.SetAccess(ctx, engine.Access{UID: 1, GID: 10, Mode: 0o710}))
	require.NoError(t, f.Topic.Chown(ctx, "append", 2, 20))
	require.NoError(t, f.Topic.Chmod(ctx, "append", 0o420))
	for _, c := range []struct {
		why     string
		uid     uint32
		gids    []uint32
		want    fs.FileMode
		allowed bool
	}{
		{"root", 0, nil, 6, true},
		{"the group", 3, []uint32{10, 20}, 2, true},
		{"more than the group has", 3, []uint32{10, 20}, 6, false},
		{"one who cannot enter the topic", 3, []uint32{20}, 2, false},
		{"the owner gets only the owner's bits", 2, []uint32{10, 20}, 2, false},
		{"the topic's owner", 1, nil, 2, false},
	} {
		require.Equal(t, c.allowed, f.Topic.Allows("append", c.uid, c.gids, c.want), c.why)
	}
}
