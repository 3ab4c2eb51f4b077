package tree

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// textTable is the rows of status, offsets or members.
type textTable struct {
	columns []string
	// jsonOnly names the further cells that a row may have, which only its JSON shows.
	jsonOnly []string
	rows     [][]cell
}

// cell is one value, as people read it and as JSON.
type cell struct{ text, json string }

func unknown() cell { return cell{"-", "null"} }

// number takes a negative one as unknown.
func number[N int | int32 | int64](n N) cell {
	if n < 0 {
		return unknown()
	}
	digits := strconv.FormatInt(int64(n), 10)
	return cell{digits, digits}
}

// word keeps others' text to one column of one line. An empty one is unknown.
func word(text string) cell {
	if text == "" {
		return unknown()
	}
	quoted, _ := json.Marshal(text) // a string always encodes
	return cell{strings.ReplaceAll(printable(text), " ", `\x20`), string(quoted)}
}

func timestamp(millis int64) cell {
	c := number(millis)
	if millis >= 0 {
		c.text = time.UnixMilli(millis).UTC().Format(timeLayout)
	}
	return c
}

const timeLayout = "2006-01-02T15:04:05.000Z"

func numbers(list []int32) cell {
	each := make([]string, len(list))
	for i, n := range list {
		each[i] = number(n).json
	}
	joined := strings.Join(each, ",")
	return cell{cmp.Or(joined, unknown().text), "[" + joined + "]"}
}

// tabulate renders a table in the form that a file's name asks for.
func tabulate(name string, build func(context.Context) (textTable, error)) func(context.Context) ([]byte, error) {
	return func(ctx context.Context) ([]byte, error) {
		t, err := build(ctx)
		switch {
		case err != nil:
			return nil, err
		case strings.HasSuffix(name, ".jsonl"):
			return t.jsonl(), nil
		}
		return t.aligned()
	}
}

func (t textTable) aligned() ([]byte, error) {
	var text bytes.Buffer
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.Join(t.columns, "\t"))
	fields := make([]string, len(t.columns))
	for _, row := range t.rows {
		for i, c := range row[:len(fields)] {
			fields[i] = c.text
		}
		fmt.Fprintln(w, strings.Join(fields, "\t"))
	}
	err := w.Flush()
	return text.Bytes(), err
}

func (t textTable) jsonl() []byte {
	var text []byte
	names := slices.Concat(t.columns, t.jsonOnly)
	for _, row := range t.rows {
		separator := '{'
		for i, c := range row {
			text = fmt.Appendf(text, "%c%q:%s", separator, names[i], c.json)
			separator = ','
		}
		text = append(text, "}\n"...)
	}
	return text
}
