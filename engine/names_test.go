package engine_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
)

func TestTopicNamesFollowKafkasRules(t *testing.T) {
	fixture := enginetest.InMemory(t, 1)
	create := func(name string) error {
		return fixture.Engine.CreateTopic(t.Context(), name, engine.Access{Mode: 0o700})
	}
	require.NoError(t, create("a.b"))
	require.NoError(t, create(strings.Repeat("n", 249)))
	for _, name := range []string{"", ".", "..", "../out", "a b", "é", "a_b", strings.Repeat("n", 250)} {
		assert.ErrorIs(t, create(name), fault.Invalid, name)
	}
}
