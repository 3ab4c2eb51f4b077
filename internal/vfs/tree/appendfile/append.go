// Package appendfile has the files of a topic or a partition whose names start with append.
package appendfile

import (
	"context"
	"strings"
	"sync"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/ingest"
	"topicfs/internal/vfs/tree/node"
)

// Files is what the append files of one tree share. Its zero value is ready for use.
type Files struct {
	conditionals ingest.Conditionals
	staged       sync.Map // each open *stagedHandle, by its token
}

// appendFile stores what is written to it as records.
type appendFile struct {
	node.WriteOnly
	files    *Files
	format   format.Format
	receipts bool
	staged   bool   // its records wait for a commit
	at       *int64 // the offset that the first record must get, or nil
}

// Lookup takes apart append[.at-OFFSET][.FORMAT][.receipts] and append[.FORMAT].staged. It returns nil for any other name.
func (all *Files) Lookup(folder *node.Base, name string) vfs.Node {
	rest, staged := strings.CutSuffix(name, StagedSuffix)
	rest, receipts := strings.CutSuffix(rest, ".receipts")
	stem, form := format.CutSuffix(rest)
	flags := vfs.Flags{Cacheable: true, Appends: true, OneValue: form == format.Raw && !staged}
	flags.Sequential = receipts || staged || form == format.Raw
	file := &appendFile{files: all, format: form, receipts: receipts, staged: staged}
	digits, conditional := strings.CutPrefix(stem, "append.at-")
	if offset, ok := node.ParseCount(digits); ok && conditional && !staged {
		// There is no end of such names, and only nodes that are not cacheable can be evicted.
		file.at, flags.Cacheable = &offset, false
	} else if stem != "append" || staged && receipts {
		return nil
	}
	file.Base, file.OpenToWrite = folder.Child(name, node.ReadWriteMask, flags), file.open
	file.OwnPermissions("append")
	return file
}

func (f *appendFile) open(_ context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	if f.staged {
		return f.openStaged(mode)
	}
	if !f.receipts || !mode.Read {
		writer, err := f.newWriter(mode, nil)
		return vfs.Handle{Reader: node.FixedBytes(nil), Writer: node.Appender{Writer: writer}}, err
	}
	r := &receipts{budget: f.Env.WritersAccount(mode.User)}
	var err error
	r.Writer, err = f.newWriter(mode, r.add)
	return vfs.Handle{Reader: r, Writer: r, AddReceipt: r.add}, err
}

func (f *appendFile) newWriter(mode vfs.OpenMode, receipt func(partition int, offset int64)) (ingest.Writer, error) {
	options := f.ingestOptions(mode)
	options.Events.Stored = receipt
	if f.at == nil {
		return ingest.NewAppender(options)
	}
	return f.files.conditionals.NewAppender(options, *f.at)
}

func (f *appendFile) ingestOptions(mode vfs.OpenMode) ingest.Options {
	return ingest.Options{
		Format: f.format, Topic: f.Topic().Produce(), Partition: f.Partition, Account: f.Env.WritersAccount(mode.User), Journal: mode.Journal,
		Events: ingest.Events{
			Truncated: func(kept int) { f.reportTruncated(mode.User, kept) },
			Refused:   func(start []byte, size int, cause error) { f.Env.SetAside(f, start, size, cause.Error()) },
			Dropped:   func(piece []byte, cause string) { f.Env.Drop(mode.User, f, piece, cause) },
		},
	}
}

func (f *appendFile) reportTruncated(user uint32, kept int) {
	info := f.Topic().Info()
	f.Topic().Metrics().Truncated(info.Name)
	err := fault.TooLarge.Errorf("a line over max.message.bytes (%d) was cut to its first %d bytes", info.Settings.MaxMessageBytes, kept)
	f.Env.ReportTo(user, f.Path(), err.Remedy("to keep such lines whole, raise max.message.bytes in %s/config", info.Name))
}
