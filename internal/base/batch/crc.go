package batch

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
)

// editHeader keeps a batch's CRC right without reading its records, which have long left the processor's cache
// when a transaction commits. A CRC is linear: it changes by the header's change, carried past as many zeros as there are bytes after it.
func (b Batch) editHeader(edit func()) {
	change := b[:HeaderBytes].checksum()
	edit()
	change ^= b[:HeaderBytes].checksum()
	for rest := uint(len(b) - HeaderBytes); rest != 0; rest &= rest - 1 {
		change = multiplyCRC(change, pastZeros[bits.TrailingZeros(rest)])
	}
	binary.BigEndian.PutUint32(b[crcAt:], b.CRC()^change)
}

// pastZeros has at index i the factor that carries a CRC past 2^i bytes of zeros.
var pastZeros = func() (factors [32]uint32) {
	factors[0] = 1 << (31 - 8) // x^8, since a CRC has x^0 in its highest bit
	for i := 1; i < len(factors); i++ {
		factors[i] = multiplyCRC(factors[i-1], factors[i-1])
	}
	return factors
}()

// multiplyCRC multiplies two polynomials modulo that of CRC-32C.
func multiplyCRC(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.Castagnoli*(b&1)
	}
	return product
}
