// Package table renders rows as aligned text or as JSON lines.
package table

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

	"topicfs/internal/vfs/tree/node"
)

// Table is the rows of status, offsets or members.
type Table struct {
	Columns []string
	// JSONOnly names the further cells that a row may have, which only its JSON shows.
	JSONOnly []string
	Rows     [][]Cell
}

// Cell is one value, as people read it and as JSON.
type Cell struct{ Text, JSON string }

func Unknown() Cell { return Cell{"-", "null"} }

// Number takes a negative one as unknown.
func Number[N int | int32 | int64](n N) Cell {
	if n < 0 {
		return Unknown()
	}
	digits := strconv.FormatInt(int64(n), 10)
	return Cell{digits, digits}
}

// Word escapes text that came from others, so that it stays in one column of one line. An empty one is unknown.
func Word(text string) Cell {
	if text == "" {
		return Unknown()
	}
	quoted, _ := json.Marshal(text) // a string always encodes
	return Cell{strings.ReplaceAll(node.Printable(text), " ", `\x20`), string(quoted)}
}

func Timestamp(millis int64) Cell {
	c := Number(millis)
	if millis >= 0 {
		c.Text = time.UnixMilli(millis).UTC().Format(TimeLayout)
	}
	return c
}

const TimeLayout = "2006-01-02T15:04:05.000Z"

func Numbers(list []int32) Cell {
	each := make([]string, len(list))
	for i, n := range list {
		each[i] = Number(n).JSON
	}
	joined := strings.Join(each, ",")
	return Cell{cmp.Or(joined, Unknown().Text), "[" + joined + "]"}
}

// Render renders a table in the form that a file's name asks for.
func Render(name string, build func(context.Context) (Table, error)) func(context.Context) ([]byte, error) {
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

func (t Table) aligned() ([]byte, error) {
	var text bytes.Buffer
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.Join(t.Columns, "\t"))
	fields := make([]string, len(t.Columns))
	for _, row := range t.Rows {
		for i, c := range row[:len(fields)] {
			fields[i] = c.Text
		}
		fmt.Fprintln(w, strings.Join(fields, "\t"))
	}
	err := w.Flush()
	return text.Bytes(), err
}

func (t Table) jsonl() []byte {
	var text []byte
	names := slices.Concat(t.Columns, t.JSONOnly)
	for _, row := range t.Rows {
		separator := '{'
		for i, c := range row {
			text = fmt.Appendf(text, "%c%q:%s", separator, names[i], c.JSON)
			separator = ','
		}
		text = append(text, "}\n"...)
	}
	return text
}
