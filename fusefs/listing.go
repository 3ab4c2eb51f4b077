package fusefs

import (
	"cmp"
	"context"
	"slices"
	"syscall"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
)

// minDirentBytes is the least that an entry takes in a reply.
const minDirentBytes = 32

// listing is what an open folder keeps of its names, so that none repeats or goes missing.
// That is all of them, but for keys/, which may have millions. There it is only those of
// the last reply, and the next goes on after their names.
type listing struct {
	entries []vfs.Entry // nil until the first read
	at      uint64      // the offset of the first
}

func (l listing) end() uint64 { return l.at + uint64(len(l.entries)) }

func (l listing) bytes() int {
	size := len(l.entries) * int(unsafe.Sizeof(vfs.Entry{}))
	for _, entry := range l.entries {
		size += len(entry.Name)
	}
	return size
}

func dots() []vfs.Entry { return []vfs.Entry{{Name: ".", Folder: true}, {Name: "..", Folder: true}} }

func (f *filesystem) ReadDir(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	h := f.handles.get(in.Fh)
	if h == nil {
		return lostHandle
	}
	folder, ok := h.node.Node.(vfs.Folder)
	if !ok {
		return fuse.ENOTDIR
	}
	h.readMu.Lock()
	defer h.readMu.Unlock()
	if err := f.list(cancel, h, folder, in); err != nil {
		return f.miss(in.Uid, h.node, "", err)
	}
	for _, entry := range h.listing.entries[min(in.Offset, h.listing.end())-h.listing.at:] {
		mode := uint32(syscall.S_IFREG)
		if entry.Folder {
			mode = syscall.S_IFDIR
		}
		if !out.AddDirEntry(fuse.DirEntry{Name: entry.Name, Mode: mode, Ino: cmp.Or(entry.Inode, vfs.ChildInode(folder.Inode(), entry.Name))}) {
			break
		}
	}
	return fuse.OK
}

// list makes a handle's listing cover a request. It needs readMu.
func (f *filesystem) list(cancel <-chan struct{}, h *handle, folder vfs.Folder, in *fuse.ReadIn) (err error) {
	keys, paged := folder.(vfs.Keys)
	next, ctx := h.listing, f.requestContext(cancel)
	switch {
	case in.Offset == 0 || next.entries == nil || in.Offset < next.at:
		if ctx, err = f.afterCloses(cancel, folder); err != nil {
			return err
		}
		next = listing{entries: dots()}
	case !paged:
		return nil
	}
	if paged {
		err = next.turnTo(ctx, keys, in.Offset, int(in.Size)/minDirentBytes)
	} else {
		var entries []vfs.Entry
		entries, err = folder.List(ctx)
		next.entries = append(next.entries, entries...)
	}
	if err == nil {
		err = h.claim.Set(next.bytes())
	}
	if err == nil {
		h.listing = next
		h.listing.save(h.records.place)
	}
	return err
}

// turnTo makes a listing of keys/ hold count names from an offset on, or as many as there are.
func (l *listing) turnTo(ctx context.Context, keys vfs.Keys, offset uint64, count int) error {
	for {
		// The last name is kept, since ListAfter starts from it.
		passed := min(offset, l.end()-1) - l.at
		l.entries, l.at = l.entries[passed:], l.at+passed
		if l.end() > offset && l.end()-offset >= uint64(count) {
			return nil
		}
		after := ""
		if last := l.entries[len(l.entries)-1]; !last.Folder {
			after = last.Name
		}
		more, err := keys.ListAfter(ctx, after, count)
		if len(more) == 0 {
			return err
		}
		l.entries = slices.Concat(l.entries, more)
	}
}

// The offset is a listing's only field. Its entries are the record's data.
func (l *listing) fields(c savestate.Codec) { savestate.Int(c, &l.at) }

func entryFields(c savestate.Codec, entry *vfs.Entry) {
	c.Text(&entry.Name)
	c.Bool(&entry.Folder)
	savestate.Int(c, &entry.Inode)
}

func (l *listing) save(record *savestate.Record) {
	if record == nil {
		return
	}
	var data savestate.Encoder
	for i := range l.entries {
		entryFields(data.Codec(), &l.entries[i])
	}
	record.Encode(l.fields, data)
}

func (l *listing) load(record *savestate.Record) {
	data, _ := record.Decode(l.fields)
	for rest := savestate.Decoder(data); len(rest) > 0; {
		var entry vfs.Entry
		entryFields(rest.Codec(), &entry)
		l.entries = append(l.entries, entry)
	}
}
