package savestate

import (
	"encoding/binary"
	"errors"
	"syscall"

	"topicfs/internal/base/fault"
)

// Codec either writes fields or reads them. One function that names a struct's fields in order
// therefore serves both directions, and the two cannot disagree. Writing allocates nothing.
type Codec struct {
	out *Encoder // nil when it reads
	in  *Decoder
}

// Int carries an integer of any type.
func Int[T ~int | ~int32 | ~int64 | ~uint32 | ~uint64 | ~uintptr](c Codec, n *T) {
	if c.out != nil {
		c.out.Int(int64(*n))
	} else {
		*n = T(c.in.Int())
	}
}

// Len carries the length of a list, and returns it. When it reads, it makes the list,
// whose elements the caller then carries one by one.
func Len[S ~[]T, T any](c Codec, list *S) int {
	if c.out != nil {
		c.out.Int(int64(len(*list)))
	} else {
		*list = append(S(nil), make(S, c.in.length())...)
	}
	return len(*list)
}

func (c Codec) Bool(b *bool) {
	switch {
	case c.out == nil:
		*b = c.in.Int() != 0
	case *b:
		c.out.Int(1)
	default:
		c.out.Int(0)
	}
}

func (c Codec) Bytes(b *[]byte) { carryBytes(c, b) }
func (c Codec) Text(s *string)  { carryBytes(c, s) }

func carryBytes[T string | []byte](c Codec, b *T) {
	if c.out != nil {
		c.out.Int(int64(len(*b)))
		*c.out = append(*c.out, *b...)
	} else {
		*b = T(c.in.bytes())
	}
}

// Error carries what decides an errno and a report: the message, kind, remedy and system error.
func (c Codec) Error(err *error) {
	var saved savedError
	present := *err != nil
	if present {
		saved.message, saved.remedy = (*err).Error(), fault.RemedyOf(*err)
		saved.kind, _ = errors.AsType[fault.Kind](*err)
		saved.errno, _ = errors.AsType[syscall.Errno](*err)
	}
	c.Bool(&present)
	if present {
		c.Text(&saved.message)
		c.Text((*string)(&saved.kind))
		c.Text(&saved.remedy)
		Int(c, &saved.errno)
	}
	switch {
	case c.out != nil:
	case !present:
		*err = nil
	case saved.kind == "":
		*err = saved
	default:
		*err = saved.kind.Errorf("%w", saved).Remedy("%s", saved.remedy)
	}
}

// savedError is an error of another process.
type savedError struct {
	message, remedy string
	kind            fault.Kind
	errno           syscall.Errno
}

func (e savedError) Error() string { return e.message }

func (e savedError) Unwrap() error {
	if e.errno == 0 {
		return nil
	}
	return e.errno
}

// Encoder is fields that are being written. A record is saved for each write, so they are just varints and bytes.
type Encoder []byte

func (e *Encoder) Codec() Codec { return Codec{out: e} }
func (e *Encoder) Int(n int64)  { *e = binary.AppendVarint(*e, n) }

// Decoder is the fields that have yet to be read. Past its end it gives zeros.
type Decoder []byte

func (d *Decoder) Codec() Codec { return Codec{in: d} }

func (d *Decoder) Int() int64 {
	n, size := binary.Varint(*d)
	if size <= 0 {
		*d = nil
		return 0
	}
	*d = (*d)[size:]
	return n
}

// length reads that of a list. Each element takes a byte or more, so it is at most the bytes that are left.
func (d *Decoder) length() int {
	length := d.Int()
	return int(min(max(length, 0), int64(len(*d))))
}

func (d *Decoder) bytes() []byte {
	size := d.length()
	b := (*d)[:size:size]
	*d = (*d)[size:]
	return b
}
