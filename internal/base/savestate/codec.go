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
		*list = append(S(nil), make(S, c.in.Count())...)
	}
	return len(*list)
}

func (c Codec) Bool(b *bool)     { carry(c, b, (*Encoder).Bool, (*Decoder).Bool) }
func (c Codec) Text(s *string)   { carry(c, s, (*Encoder).Text, (*Decoder).Text) }
func (c Codec) Bytes(b *[]byte)  { carry(c, b, (*Encoder).Bytes, (*Decoder).Bytes) }
func (c Codec) Error(err *error) { carry(c, err, (*Encoder).Error, (*Decoder).Error) }

func carry[T any](c Codec, field *T, write func(*Encoder, T), read func(*Decoder) T) {
	if c.out != nil {
		write(c.out, *field)
	} else {
		*field = read(c.in)
	}
}

// Encoder lays out a record's fields. A record is saved for each write, so this is varints
// in a fixed order, and allocates nothing.
type Encoder []byte

func (e *Encoder) Codec() Codec  { return Codec{out: e} }
func (e *Encoder) Int(n int64)   { *e = binary.AppendVarint(*e, n) }
func (e *Encoder) Uint(n uint64) { e.Int(int64(n)) }

func (e *Encoder) Bool(b bool) {
	if b {
		e.Int(1)
	} else {
		e.Int(0)
	}
}

func (e *Encoder) Bytes(b []byte) {
	e.Int(int64(len(b)))
	*e = append(*e, b...)
}

func (e *Encoder) Text(s string) {
	e.Int(int64(len(s)))
	*e = append(*e, s...)
}

// Error keeps what decides an errno and a report: the message, kind, remedy and system error.
func (e *Encoder) Error(err error) {
	e.Bool(err != nil)
	if err == nil {
		return
	}
	kind, _ := errors.AsType[fault.Kind](err)
	errno, _ := errors.AsType[syscall.Errno](err)
	e.Text(err.Error())
	e.Text(string(kind))
	e.Text(fault.RemedyOf(err))
	e.Uint(uint64(errno))
}

// Decoder reads fields in the order that they were encoded. Past the end it gives zeros.
type Decoder []byte

func (d *Decoder) Int() int64 {
	n, size := binary.Varint(*d)
	if size <= 0 {
		*d = nil
		return 0
	}
	*d = (*d)[size:]
	return n
}

func (d *Decoder) Codec() Codec { return Codec{in: d} }
func (d *Decoder) Uint() uint64 { return uint64(d.Int()) }
func (d *Decoder) Bool() bool   { return d.Int() != 0 }
func (d *Decoder) Text() string { return string(d.Bytes()) }

// Count reads the length of a list, of which each element takes a byte or more.
func (d *Decoder) Count() int {
	count := d.Int()
	return int(min(max(count, 0), int64(len(*d))))
}

func (d *Decoder) Bytes() []byte {
	size := d.Count()
	b := (*d)[:size:size]
	*d = (*d)[size:]
	return b
}

func (d *Decoder) Error() error {
	if !d.Bool() {
		return nil
	}
	message, kind, remedy := d.Text(), fault.Kind(d.Text()), d.Text()
	cause := savedError{message: message}
	if errno := d.Uint(); errno != 0 {
		cause.errno = syscall.Errno(errno)
	}
	if kind == "" {
		return cause
	}
	return kind.Errorf("%w", cause).Remedy("%s", remedy)
}

// savedError is an error of an earlier process.
type savedError struct {
	message string
	errno   error
}

func (e savedError) Error() string { return e.message }
func (e savedError) Unwrap() error { return e.errno }
