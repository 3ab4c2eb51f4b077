package test

import (
	"testing"

	"topicfs/test/internal/transcript"
)

// Transcripts under portable/ hold for every writable source, and test/cluster runs them too.
func TestScript(t *testing.T) {
	transcript.Run(t, transcript.Local(), "testdata/script/*.txtar", "testdata/script/portable/*.txtar")
}
