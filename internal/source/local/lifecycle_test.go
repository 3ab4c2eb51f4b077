package local

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// Two requests may both pass the engine's check before either topic is made.
func TestTheStoreItselfRefusesANameThatCollides(t *testing.T) {
	r := newFixture(t, disktest.New())
	r.create("a.b")
	assert.ErrorIs(t, r.CreateTopic(t.Context(), "a_b", source.Access{}), fault.Invalid)
	_, err := r.CreateConfigured("a_b", source.Access{}, 1, nil)
	assert.ErrorIs(t, err, fault.Invalid)
}
