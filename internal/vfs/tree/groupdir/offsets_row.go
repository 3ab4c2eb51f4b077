package groupdir

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"math"
	"regexp"
	"slices"
	"strings"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
	"topicfs/internal/source"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/tree/table"
)

// offsetsRow is a line, written to offsets, that is about one partition.
type offsetsRow struct {
	group, topic string // empty unless the line names them
	partition    int
	next         int64 // or source.NoCommit, which changes nothing
	end          int64 // where the partition ended when the line was saved, or groups.Unknown
}

// offsetsHeader matches a header whose columns are in the order in which rows are read.
var offsetsHeader = regexp.MustCompile(`(?i)^((group )?topic )?partition (((next|new|current)[-_ ]?)?offset|next_offset end_offset lag)$`)

var tabs = regexp.MustCompile(`\s*\t\s*`)

// splitCells splits a line at the separator that it has most of, or else at spaces, and drops empty cells at its ends.
// Spreadsheets separate by semicolons in countries where a comma is the decimal point.
func splitCells(text string) (cells []string, separator rune) {
	text = tabs.ReplaceAllString(text, "\t")
	separator, maxCount := ' ', 0
	for _, candidate := range "\t;," {
		if count := strings.Count(text, string(candidate)); count > maxCount {
			separator, maxCount = candidate, count
		}
	}
	if separator == ' ' {
		return strings.Fields(text), separator
	}
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma, reader.TrimLeadingSpace = separator, true
	cells, err := reader.Read()
	if err != nil {
		return []string{text}, separator
	}
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	for len(cells) > 0 && cells[0] == "" {
		cells = cells[1:]
	}
	return cells, separator
}

var (
	// errNoOffset is for the lines that a table has beside its rows: a header, and a spreadsheet's empty rows and sep= line.
	errNoOffset = errors.New("the line holds no offset")
	// errNoRow is for a line that has not even the shape of a row. The caller knows what else it could have been.
	errNoRow = errors.New("the line is not a row of offsets")
)

// parseOffsetsRow reads "[TOPIC] PARTITION NEXT_OFFSET", a row of any offsets or offsets.jsonl,
// or "[GROUP,]TOPIC,PARTITION,OFFSET" as kafka-consumer-groups exports it.
func parseOffsetsRow(text string) (offsetsRow, error) {
	if strings.HasPrefix(text, "{") {
		return parseJSONRow(text)
	}
	row := offsetsRow{end: groups.Unknown}
	cells, separator := splitCells(text)
	if len(cells) == 0 || offsetsHeader.MatchString(strings.Join(cells, " ")) || text == "sep=," || text == "sep=;" {
		return row, errNoOffset
	}
	if err := checkColumns(cells); err != nil {
		return row, err
	}
	// With commas a row must name its topic, or the number 1,234 would pass for one.
	exported := separator == ',' || separator == ';'
	if exported && (len(cells) < 3 || len(cells) > 4) || len(cells) < 2 || len(cells) > 5 {
		return row, errNoRow
	}
	if len(cells) == 4 && (exported || separator == '\t' && !startsLikeNumber(cells[0])) {
		row.group, cells = cells[0], cells[1:]
	}
	if len(cells)%2 == 1 {
		row.topic, cells = cells[0], cells[1:]
	}
	if _, isCount := node.ParseCount(cells[0]); !isCount && separator == ' ' { // more likely a mistyped time
		return row, errNoRow
	}
	numbers := make([]int64, len(cells))
	for i, cell := range cells {
		var err error
		if i > 0 && len(cells) == 4 && cell == table.Unknown().Text {
			numbers[i] = -1 // both NoCommit and Unknown
		} else if numbers[i], err = node.ParseDigits([]string{"partition", "offset", "end offset", "lag"}[i], cell); err != nil {
			return row, err
		}
	}
	row.partition, row.next = int(min(numbers[0], math.MaxInt32)), numbers[1]
	if len(numbers) < 4 {
		return row, nil
	}
	row.end = numbers[2]
	// A lag that does not add up is no fault by itself, since people edit the offset in a saved copy.
	if numbers[3] != max(row.end-row.next, 0) && spacedMillions.MatchString(text) {
		return row, fault.Invalid.Errorf("%q may be one offset or three columns", strings.Join(cells[1:], " ")).
			Remedy("write PARTITION NEXT_OFFSET, without thousands separators")
	}
	return row, nil
}

var spacedMillions = regexp.MustCompile(`\s\d{1,3}(\p{Zs}\d{3}){2}$`)

func startsLikeNumber(cell string) bool {
	return strings.IndexAny(cell, "0123456789-") == 0
}

// checkColumns refuses a gap, and any header that offsetsHeader does not match, since columns would be mistaken for others.
func checkColumns(cells []string) error {
	if slices.Contains(cells, "") {
		return fault.Invalid.Errorf("the row has an empty cell").Remedy("fill it in, or take the row or the column out")
	}
	if len(cells) < 2 || slices.ContainsFunc(cells, startsLikeNumber) ||
		!slices.ContainsFunc(cells, func(cell string) bool { return strings.EqualFold(cell, "partition") }) {
		return nil
	}
	return fault.Invalid.Errorf("the header has other columns than [GROUP,]TOPIC,PARTITION,OFFSET, or has them in another order").
		Remedy("keep only those, as kafka-consumer-groups --reset-offsets --to-current --dry-run --export prints them")
}

func parseJSONRow(text string) (offsetsRow, error) {
	saved := struct {
		Topic     string `json:"topic"`
		Partition *int   `json:"partition"`
		Next      *int64 `json:"next_offset"`
		End       int64  `json:"end_offset"`
		Committed bool   `json:"committed"`
	}{End: groups.Unknown, Committed: true}
	if json.Unmarshal([]byte(text), &saved) != nil || saved.Partition == nil || saved.Committed && (saved.Next == nil || *saved.Next < 0) {
		return offsetsRow{}, fault.Invalid.Errorf("the line is not an object with whole numbers for partition and next_offset").
			Remedy("write lines of offsets.jsonl here, and records that were handled to commit")
	}
	row := offsetsRow{topic: saved.Topic, partition: *saved.Partition, next: source.NoCommit, end: saved.End}
	if saved.Committed {
		row.next = *saved.Next
	}
	return row, nil
}

func (r offsetsRow) checkGroup(name string) error {
	if r.group == "" || r.group == name {
		return nil
	}
	return fault.Invalid.Errorf("the line is about the group %s, not %s", r.group, name).
		Remedy("export one group at a time, with a single --group, and write offsets without thousands separators")
}

// warnIfLonger warns of a row that was saved from a longer partition. An end never moves
// back, so its offsets may mean other records here.
func (r offsetsRow) warnIfLonger(ctx context.Context, folder *node.Base, topic *engine.Topic) {
	if r.end <= 0 {
		return
	}
	partition, err := topic.Partition(r.partition)
	if err != nil {
		return
	}
	if _, end, err := partition.Bounds(ctx); err == nil && r.end > end {
		folder.Env.Report(folder.Path(), fault.Invalid.Errorf(
			"the offsets were saved when partition %d ended at %d, but in %s it ends at %d: they may come from another topic",
			r.partition, r.end, topic.Info().Name, end).
			Remedy("they were taken as written; check pending, or write a time to offsets"))
	}
}
