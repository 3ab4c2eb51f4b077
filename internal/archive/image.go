package archive

import (
	"cmp"
	"encoding/base64"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/producers"
	"topicfs/partition"
	"topicfs/segment"
)

// Image is a data folder at one moment, but for its segments' bytes. Its maps are its own, and their values never change.
type Image struct {
	TimeMs int64 `json:"time_ms"`
	// Files has the payloads of mirrored files, by their paths in the folder.
	Files map[string]string `json:"files"`
	Logs  map[LogID]*Log    `json:"logs"`
}

func newImage() Image { return Image{Files: map[string]string{}, Logs: map[LogID]*Log{}} }

func (i *Image) clone() Image { return Image{i.TimeMs, maps.Clone(i.Files), maps.Clone(i.Logs)} }

// LogID is a log's folder, a dot and its topic's id.
type LogID string

// NewLogID takes the id in hex.
func NewLogID(folder, topicID string) LogID { return LogID(folder + "." + topicID) }

// Folder is the name of the log's folder.
func (id LogID) Folder() string { return strings.TrimSuffix(string(id), path.Ext(string(id))) }

// Log is a partition.Image as it is stored.
type Log struct {
	logState
	Segments  []Segment    `json:"segments"`
	Producers producerList `json:"producers,omitzero"`
}

// logState is what every change of a log repeats.
type logState struct {
	Start           int64     `json:"start,omitzero"`
	CleanedTo       int64     `json:"cleaned_to,omitzero"`
	TransactionsEnd int64     `json:"transactions_end,omitzero"`
	Open            []openTxn `json:"open,omitempty"`
}

type openTxn struct {
	ProducerID int64 `json:"producer"`
	Epoch      int16 `json:"epoch"`
	First      int64 `json:"first"`
	Next       int64 `json:"next"`
	// Committed says that the state log has its outcome, and only its marker is missing.
	Committed bool `json:"committed,omitzero"`
}

// Segment is a segment as far as it reaches in an image.
type Segment struct {
	summary
	// Aborted has the four fields of each entry of a .txnindex.
	Aborted [][4]int64 `json:"aborted,omitempty"`
}

type summary struct {
	// ID is that of the Stored which has its bytes, or 0 while there are none.
	ID             int64  `json:"id,omitzero"`
	Base           int64  `json:"base"`
	Generation     uint32 `json:"generation,omitzero"`
	Next           int64  `json:"next"`
	Bytes          int64  `json:"bytes"`
	LineBytes      int64  `json:"line_bytes"`
	FirstTimestamp int64  `json:"first_ms"`
	MaxTimestamp   int64  `json:"max_ms"`
	Horizon        int64  `json:"horizon_ms,omitzero"`
}

func (s *summary) identity() segment.Identity {
	return segment.Identity{Base: s.Base, Generation: s.Generation}
}

func segmentOf(s *partition.SegmentImage, id int64) Segment {
	described := Segment{summary: summary{id, s.Base, s.Generation, s.Next, s.Bytes, s.LineBytes, s.FirstTimestamp, s.MaxTimestamp, s.Horizon}}
	for _, txn := range s.Aborted {
		described.Aborted = append(described.Aborted, [4]int64{txn.ProducerID, txn.First, txn.Last, txn.Stable})
	}
	return described
}

// Image returns the log as the partition package takes it.
func (l *Log) Image() *partition.Image {
	image := &partition.Image{Start: l.Start, CleanedTo: l.CleanedTo, TransactionsEnd: l.TransactionsEnd, Producers: l.Producers.Snapshot}
	image.Producers.Offset = l.End()
	for _, txn := range l.Open {
		image.Open = append(image.Open, partition.OpenTxn{ProducerID: txn.ProducerID, Epoch: txn.Epoch, First: txn.First, Next: txn.Next})
	}
	for _, s := range l.Segments {
		described := partition.SegmentImage{Summary: segment.Summary{
			Base: s.Base, Generation: s.Generation, Next: s.Next, Bytes: s.Bytes, LineBytes: s.LineBytes,
			FirstTimestamp: s.FirstTimestamp, MaxTimestamp: s.MaxTimestamp, Horizon: s.Horizon,
		}}
		for _, txn := range s.Aborted {
			described.Aborted = append(described.Aborted, batch.AbortedTxn{ProducerID: txn[0], First: txn[1], Last: txn[2], Stable: txn[3]})
		}
		image.Segments = append(image.Segments, described)
	}
	return image
}

// End returns the offset after the last batch. A nil log is an empty one.
func (l *Log) End() int64 {
	if l == nil {
		return 0
	}
	return l.Segments[len(l.Segments)-1].Next
}

// Bytes returns the size of all its segments.
func (l *Log) Bytes() (bytes int64) {
	for i := 0; l != nil && i < len(l.Segments); i++ {
		bytes += l.Segments[i].Bytes
	}
	return bytes
}

// Stable returns the first offset of the oldest transaction without a marker, or else the end.
func (l *Log) Stable() int64 {
	if l != nil && len(l.Open) > 0 {
		return l.Open[0].First
	}
	return l.End()
}

// IsCommitted reports whether a transaction that has no marker yet is known to have been committed.
func (l *Log) IsCommitted(txn partition.OpenTxn) bool {
	return slices.ContainsFunc(l.Open, func(open openTxn) bool { return open.First == txn.First && open.Committed })
}

// find returns nil if the log lacks the segment.
func (l *Log) find(id segment.Identity) *Segment {
	if l == nil {
		return nil
	}
	i, found := slices.BinarySearchFunc(l.Segments, id.Base, func(s Segment, base int64) int { return cmp.Compare(s.Base, base) })
	if !found || l.Segments[i].identity() != id {
		return nil
	}
	return &l.Segments[i]
}

// producerList is stored as the content of a partition's file of producers, in Base64.
type producerList struct{ producers.Snapshot }

func (p producerList) IsZero() bool { return p.Empty() }

func (p producerList) MarshalText() ([]byte, error) {
	encoded, err := p.Encode()
	return base64.StdEncoding.AppendEncode(nil, encoded), err
}

func (p *producerList) UnmarshalText(text []byte) error {
	encoded, err := base64.StdEncoding.AppendDecode(nil, text)
	var ok bool
	if p.Snapshot, ok = producers.Decode(encoded); err == nil && !ok {
		return errors.New("a list of producers makes no sense")
	}
	return err
}
