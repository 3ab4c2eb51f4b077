package format

import (
	"bytes"
	"encoding/base64"
	"encoding/json"

	"topicfs/internal/base/fault"
)

// This file has what the exports of other tools need beyond the lines that JSONL renders.

// foreignField knows a field in any letter case, with or without its underscores.
func foreignField(name []byte) fields {
	var room [32]byte
	if len(name) > len(room) {
		return 0
	}
	folded := room[:0]
	for _, c := range name {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		if c != '_' {
			folded = append(folded, c)
		}
	}
	return fieldNamed(folded)
}

func errDecoded(name []byte) error {
	return fault.Invalid.Errorf("the field %q says that the record was decoded with a schema, so its bytes are not there", string(name)).
		Remedy("export the bytes, as log.jsonl does; to store the decoded JSON, take the field out")
}

// compacted returns a value that was printed over several lines as it would be on one.
func (p *Decoder) compacted(typed []byte) []byte {
	if bytes.IndexByte(typed, '\n') < 0 {
		return typed
	}
	first, out := len(p.scratch), bytes.NewBuffer(p.scratch)
	if err := json.Compact(out, typed); err != nil {
		p.fail(fault.Invalid.Errorf("bad JSON before byte %d", p.at+1))
	}
	p.scratch = out.Bytes()
	return p.scratch[first:]
}

// headerObject reads headers that are one object's fields, up to its closing brace.
func (p *Decoder) headerObject() {
	var named fields
	count := 0
	for ; p.more(count, '}'); count++ {
		var header object
		header.key = p.name()
		named |= fieldNamed(header.key)
		if p.peek() == '[' {
			p.fail(fault.Invalid.Errorf("header %d has a list for its value, which may mean one header or several", count+1).
				Remedy(`write "headers":[{"key":"name","value":"text"}], with an entry for each`))
		} else if !p.takeWord("null") {
			header.value = p.content(false)
		}
		p.addHeader(count, &header)
	}
	if count == 2 && named == keyField|valueField {
		p.fail(fault.Invalid.Errorf(`headers is an object of "key" and "value", which may mean one header or two`).
			Remedy(`write "headers":[{"key":"name","value":"text"}], with an entry for each`))
	}
}

// checkCapitalKey refuses what may be a header as Go programs print it, kaf among them:
// {"Key":…,"Value":…}, with both in base64 and nothing to say so.
func (p *Decoder) checkCapitalKey(key []byte) {
	if _, err := base64.StdEncoding.AppendDecode(nil, key); err == nil {
		p.fail(fault.Invalid.Errorf(`a header's "Key" may be text or base64`).
			Remedy(`name it key or key_base64; for kaf: jq -c '.headers[]? |= {key_base64: .Key, value_base64: .Value}'`))
	}
}
