package durability

import (
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

func TestKillsLoseNoAcknowledgedRecord(t *testing.T) {
	box := harness.New(t)
	data := quickFolder(box)
	l := newLoad(t, box, data)
	rounds := quickOrSoak(15, 1000)
	for round := range rounds {
		l.runUntil(uint64(round), 50, l.mount.Kill)
		l.mount.Start()
		l.verify(round, l.promised(func(w *writer) *progress { return w.acknowledged.Load() }))
	}
	l.mount.Stop()
	box.Sh(`topicfs check "$1"`, data)
	t.Logf("%d kills; %d records read back", rounds, l.checked)
}

func TestPowerCutsLoseNoDurableRecord(t *testing.T) {
	box := harness.New(t)
	disk := newImage(t, box, 256)
	l := newLoad(t, box, "disk/data")
	rounds, lossy := quickOrSoak(8, 200), 0
	for round := range rounds {
		var durable, acknowledged []progress
		l.runUntil(uint64(round), 5, func() {
			// Only a sync that returned before the cut has promised anything.
			durable = l.promised(func(w *writer) *progress { return w.durable.Load() })
			acknowledged = l.promised(func(w *writer) *progress { return w.acknowledged.Load() })
			disk.cutPower()
			l.mount.Kill()
		})
		disk.powerOn()
		l.mount.Start()
		l.verify(round, durable)
		for i, w := range l.writers {
			if w.next <= acknowledged[i].end {
				lossy++
				break
			}
		}
	}
	require.Positive(t, lossy, "no cut lost an unsynced record, so the cuts prove nothing")
	l.mount.Stop()
	box.Sh(`topicfs check disk/data`)
	t.Logf("%d cuts, of which %d lost unsynced records; %d records read back", rounds, lossy, l.checked)
}
