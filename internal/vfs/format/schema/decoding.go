package schema

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"sync"
	"unicode/utf8"

	"topicfs/internal/vfs/format/internal/jsontext"
)

// decoding is a payload on its way to JSON. The first failure sticks.
type decoding struct {
	in, out      []byte
	limit, depth int
	err          error
}

// decoder moves one value of some type from in to out. It may give up once out is longer than limit.
type decoder func(*decoding)

var decodingPool = sync.Pool{New: func() any { return new(decoding) }}

// AppendJSON appends what follows the framing as JSON on one line. No error holds any of the data.
func (s *Schema) AppendJSON(dst, payload []byte) ([]byte, error) {
	if s.problem != nil {
		return nil, s.problem
	}
	d := decodingPool.Get().(*decoding)
	d.in, d.out, d.limit = payload, dst, len(dst)+min(expansion*len(payload)+spareBytes, maxJSONBytes)
	s.decoder(d)
	if len(d.in) > 0 {
		d.fail(errLeftOver)
	} else if len(d.out) > d.limit {
		d.fail(errTooLarge)
	}
	dst, err := d.out, d.err
	*d = decoding{}
	decodingPool.Put(d)
	return dst, err
}

func (d *decoding) fail(err error) {
	d.in, d.err = nil, cmp.Or(d.err, err)
}

// takeAll is for the formats that a library reads whole.
func (d *decoding) takeAll() (payload []byte) {
	payload, d.in = d.in, nil
	return payload
}

// goesOn is asked before each field and item. Since each adds text, the limit also
// ends an array of billions of nulls, which takes no bytes of data.
func (d *decoding) goesOn() bool {
	if len(d.out) > d.limit {
		d.fail(errTooLarge)
	}
	return d.err == nil
}

// text sizes a long string first, since escapes can make it six times as long.
func (d *decoding) text(text []byte) {
	switch room := d.limit - len(d.out); {
	case jsontext.PlainPrefix(text, jsontext.HighBits) == len(text):
		d.out = append(append(append(d.out, '"'), text...), '"')
	case !utf8.Valid(text):
		d.fail(errNotText)
	case len(text) > room/len(`\u0000`) && jsontext.EscapedLen(text) > room:
		d.fail(errTooLarge)
	default:
		d.out = jsontext.AppendString(d.out, text)
	}
}

// json writes a value that is JSON already, on one line.
func (d *decoding) json(text []byte) {
	out := bytes.NewBuffer(d.out)
	switch {
	case len(text) > maxJSONBytes:
		d.fail(errTooLarge)
	case !utf8.Valid(text) || json.Compact(out, text) != nil:
		d.fail(errors.New("the data is not JSON"))
	case nestsTooDeep(text):
		d.fail(errTooDeep)
	}
	d.out = out.Bytes()
}

func nestsTooDeep(valid []byte) bool {
	depth, inString := 0, false
	for i := 0; i < len(valid) && depth <= maxDepth; i++ {
		switch c := valid[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
	return depth > maxDepth
}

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

// decimal writes every digit of a big-endian two's complement number times 10^-scale.
func (d *decoding) decimal(unscaled []byte, scale int) {
	if len(unscaled) > maxDecimal || scale > maxDecimal || scale < -maxDecimal {
		d.fail(errHugeDecimal)
		return
	}
	var room [24]byte
	digits, negative := bytes.CutPrefix(appendSigned(room[:0], unscaled), []byte("-"))
	if negative {
		d.out = append(d.out, '-')
	}
	switch whole := len(digits) - scale; {
	case scale == 0:
		d.out = append(d.out, digits...)
	case scale < 0:
		d.out = strconv.AppendInt(append(append(d.out, digits...), 'e'), int64(-scale), 10)
	case whole > 0:
		d.out = append(append(append(d.out, digits[:whole]...), '.'), digits[whole:]...)
	default:
		d.out = append(d.out, "0."...)
		for range -whole {
			d.out = append(d.out, '0')
		}
		d.out = append(d.out, digits...)
	}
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
