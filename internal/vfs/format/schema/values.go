package schema

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"strconv"
)

// The values that Avro and Protobuf have in common.

func appendBytes(dst, b []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), b), '"')
}

// appendFloat writes the shortest text that reads back the same, and as a string what JSON has no number for.
func appendFloat(dst []byte, f float64, bits int) []byte {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, `"NaN"`...)
	case math.IsInf(f, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(dst, `"-Infinity"`...)
	case size != 0 && (size < 1e-6 || size >= 1e21):
		return strconv.AppendFloat(dst, f, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, f, 'f', -1, bits)
}

// maxDecimal bounds a decimal's bytes and its scale, since the work grows with their square.
const maxDecimal = 1000

var errHugeDecimal = fmt.Errorf("a decimal has a scale or a count of bytes above %d", maxDecimal)

// appendDecimal writes every digit of a big-endian two's complement number times 10^-scale.
func appendDecimal(dst, unscaled []byte, scale int) ([]byte, error) {
	if len(unscaled) > maxDecimal || scale > maxDecimal || scale < -maxDecimal {
		return dst, errHugeDecimal
	}
	var room [24]byte
	digits, negative := bytes.CutPrefix(appendSigned(room[:0], unscaled), []byte("-"))
	if negative {
		dst = append(dst, '-')
	}
	whole := len(digits) - scale
	switch {
	case scale == 0:
		return append(dst, digits...), nil
	case scale < 0:
		return strconv.AppendInt(append(append(dst, digits...), 'e'), int64(-scale), 10), nil
	case whole > 0:
		return append(append(append(dst, digits[:whole]...), '.'), digits[whole:]...), nil
	}
	dst = append(dst, "0."...)
	for range -whole {
		dst = append(dst, '0')
	}
	return append(dst, digits...), nil
}

func appendSigned(dst, b []byte) []byte {
	negative := len(b) > 0 && b[0] >= 0x80
	if len(b) > 8 {
		n := new(big.Int).SetBytes(b)
		if negative {
			n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
		}
		return n.Append(dst, 10)
	}
	var n int64
	if negative {
		n = -1
	}
	for _, c := range b {
		n = n<<8 | int64(c)
	}
	return strconv.AppendInt(dst, n, 10)
}

// appendUUID takes 16 bytes, and adds no quotes.
func appendUUID(dst, b []byte) []byte {
	for _, size := range [...]int{4, 2, 2, 2} {
		dst, b = append(hex.AppendEncode(dst, b[:size]), '-'), b[size:]
	}
	return hex.AppendEncode(dst, b)
}
