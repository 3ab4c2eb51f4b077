package partition

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// ExtrasName is the folder, inside a partition's, for all that a broker would not know.
const ExtrasName = "topicfs"

const manifestName = "manifest"

// manifest is what a log held at its last checkpoint. All of it is durable, so
// recovery checks only what lies past it. Replacing it is the one step that commits
// a deletion or a compaction.
type manifest struct {
	start, cleanedTo int64
	segments         []segment.Summary
	transactions     transactionState
	encoded          []byte               // as read from the disk
	version          disk.MirroredVersion // of encoded; only a follower sets it
}

// next is the recovery point.
func (m *manifest) next() int64 { return m.segments[len(m.segments)-1].Next }

// A manifest is stored as start, cleanedTo and the summaries, field by field in big-endian order.
// In a log that has had transactions, a transactionsHeader and the aborted ones come before all that.
const (
	manifestHeaderBytes = 2 * 8
	summaryBytes        = 7*8 + 7*4
	abortedBytes        = 5 * 8
	// transactionsMark cannot be a log's start.
	transactionsMark = -1
)

type transactionsHeader struct{ Mark, Stable, LastEnd, Aborted int64 }

// encode ignores the errors of binary.Append, which fails only for a type without a fixed size.
func (m *manifest) encode() (out []byte) {
	if t := &m.transactions; t.lastEnd > 0 {
		out, _ = binary.Append(out, binary.BigEndian, transactionsHeader{transactionsMark, t.stable, t.lastEnd, int64(len(t.aborted))})
		out, _ = binary.Append(out, binary.BigEndian, t.aborted)
	}
	out, _ = binary.Append(out, binary.BigEndian, []int64{m.start, m.cleanedTo})
	out, _ = binary.Append(out, binary.BigEndian, m.segments)
	return out
}

func decodeManifest(in []byte) (manifest, bool) {
	m := manifest{encoded: in}
	var header transactionsHeader
	if n, err := binary.Decode(in, binary.BigEndian, &header); err == nil && header.Mark == transactionsMark {
		if header.Aborted < 0 || header.Aborted > int64(len(in)-n)/abortedBytes {
			return manifest{}, false
		}
		m.transactions = transactionState{stable: header.Stable, lastEnd: header.LastEnd, aborted: make([]abortedIn, header.Aborted)}
		_, _ = binary.Decode(in[n:], binary.BigEndian, m.transactions.aborted) // the bytes are there
		in = in[n+int(header.Aborted)*abortedBytes:]
	}
	summaries := len(in) - manifestHeaderBytes
	if summaries <= 0 || summaries%summaryBytes != 0 {
		return manifest{}, false
	}
	m.start, m.cleanedTo = int64At(in, 0), int64At(in, 8)
	m.segments = make([]segment.Summary, summaries/summaryBytes)
	_, err := binary.Decode(in[manifestHeaderBytes:], binary.BigEndian, m.segments)
	return m, err == nil
}

func (l *Log) manifestPath() string { return filepath.Join(l.folder.ExtrasPath, manifestName) }

// readManifest returns an empty manifest for a log that was never checkpointed.
func (l *Log) readManifest() (manifest, error) {
	encoded, err := disk.ReadMirrored(l.disk, l.manifestPath())
	if errors.Is(err, fs.ErrNotExist) {
		return manifest{}, nil
	}
	if err != nil {
		return manifest{}, err
	}
	m, ok := decodeManifest(encoded)
	if !ok {
		return m, fault.Damaged.Errorf("%s is not a manifest", l.manifestPath()).Remedy("unmount and run topicfs check --repair")
	}
	return m, nil
}

// Checkpoint syncs the log, writes its indexes out and moves the recovery point to
// its end. Appends go on meanwhile.
func (l *Log) Checkpoint() error {
	l.manifestMu.Lock()
	defer l.manifestMu.Unlock()
	if err := l.WriteError(); err != nil {
		return err
	}
	return l.checkpoint()
}

// Dirty reports whether the log has changed since its last checkpoint.
func (l *Log) Dirty() bool { return l.dirty.Load() }

func (l *Log) checkpoint() error {
	l.mu.Lock()
	segments, start, cleanedTo := l.segments, l.start, l.cleanedTo
	l.mu.Unlock()
	if l.manifest == nil && !l.dirty.Load() {
		return l.syncer.failure() // a log that was never used needs no manifest
	}
	return l.commit(segments, start, cleanedTo)
}

// commit durably records the given state, which may differ from the log's own. After
// an error the old manifest stands, or else the log has failed. The caller holds manifestMu.
func (l *Log) commit(segments []*segment.Segment, start, cleanedTo int64) (err error) {
	l.dirty.Store(false)
	indexesWait := false // for room, so that a later checkpoint must write them
	defer func() {
		if err != nil || indexesWait || l.segmentsFrom(0).last.segment != segments[len(segments)-1] {
			l.markDirty(false)
		}
	}()
	m := manifest{start: start, cleanedTo: cleanedTo, segments: make([]segment.Summary, len(segments))}
	for i, s := range segments {
		var err error
		wasShort := l.shortOfRoom()
		// A full disk must not stop the deletion that would free it.
		if m.segments[i], err = s.Flush(); err != nil && !disk.IsFull(err) {
			l.opts.Warn(err)
		}
		indexesWait = indexesWait || wasShort || l.shortOfRoom() || disk.IsFull(err)
	}
	var end int64
	m.transactions, end = l.takeTransactions(segments, m.next())
	if err := l.syncTo(end); err != nil {
		return err
	}
	if err := l.saveTxnIndexes(segments, &m.transactions); err != nil {
		return err
	}
	if err := l.checkpointProducers(start); errors.Is(err, errNoRoomForProducers) {
		indexesWait = true
	} else if err != nil {
		return err
	}
	if encoded := m.encode(); !bytes.Equal(encoded, l.manifest) {
		if err := l.writeManifest(encoded); err != nil {
			return err
		}
	}
	for i, s := range segments {
		if err := s.SaveExtras(m.segments[i]); err != nil && !disk.IsFull(err) {
			l.opts.Warn(err)
		}
	}
	return nil
}

func (l *Log) shortOfRoom() bool { return l.opts.ShortOfRoom != nil && l.opts.ShortOfRoom() }

func (l *Log) writeManifest(encoded []byte) error {
	// No manifest may name a file whose name could be lost.
	if err := l.syncFolder(); err != nil {
		return err
	}
	err := disk.WriteMirrored(l.disk, l.manifestPath(), encoded)
	if err == nil {
		l.manifest = encoded
		return nil
	}
	if errors.Is(err, disk.ErrReplacedUnsynced) {
		return l.fail(err)
	}
	return err
}
