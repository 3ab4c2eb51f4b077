package batch

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEditingAHeaderGivesTheCRCOfTheWholeBatch(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for power := range 24 {
		b := make(Batch, HeaderBytes+random.Uint64()%(1<<power))
		_, _ = random.Read(b)
		b.renewCRC()
		b.editHeader(func() { _, _ = random.Read(b[attributesAt:HeaderBytes]) })
		require.Equal(t, b.checksum(), b.CRC(), "%d bytes", len(b))
	}
}
