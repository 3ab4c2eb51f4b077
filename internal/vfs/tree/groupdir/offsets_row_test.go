package groupdir

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/internal/groups"
	"topicfs/internal/source"
)

func TestOffsetsRowsAsPeopleSaveThem(t *testing.T) {
	exported := offsetsRow{topic: "orders", partition: 2, next: 1234, end: groups.Unknown}
	for _, line := range []string{
		"orders 2 1234", "orders,2,1234", "orders, 2 , 1234", "orders;2;1234", "orders\t2\t1234", "orders \t\t2\t1234",
		`"orders";"2";"1234"`, "\"orders\"\t\"2\"\t\"1234\"", "orders,2,1234,,", ";orders;2;1234",
	} {
		row, err := parseOffsetsRow(line)
		assert.Equal(t, exported, row, "%s: %v", line, err)
	}
	for line, want := range map[string]offsetsRow{
		"a;b,orders,2,7":    {"a;b", "orders", 2, 7, groups.Unknown},
		"1,2,3,4":           {"1", "2", 3, 4, groups.Unknown},
		"g\torders\t2\t7":   {"g", "orders", 2, 7, groups.Unknown},
		"2\t7\t900\t893":    {"", "", 2, 7, 900},
		"2 7 900 893":       {"", "", 2, 7, 900},
		"2  7    900   100": {"", "", 2, 7, 900}, // a saved copy with its offset edited
		"orders 2 - - -":    {"", "orders", 2, source.NoCommit, groups.Unknown},
	} {
		row, err := parseOffsetsRow(line)
		assert.Equal(t, want, row, "%s: %v", line, err)
	}
	for _, line := range []string{
		"topic,partition,offset", `"Group";"Topic";"Partition";"New offset"`, "TOPIC\tPARTITION\tCURRENT-OFFSET", "topic  " + offsetsColumns,
		offsetsColumns, ",,", `"";"";""`, "sep=;",
	} {
		_, err := parseOffsetsRow(line)
		assert.ErrorIs(t, err, errNoOffset, line)
	}
}

func TestOffsetsRowsThatCouldBeMisread(t *testing.T) {
	for line, says := range map[string]string{
		"2 1 234 567":                  `"1 234 567" may be one offset`,
		"orders 2 1\u00a0234\u00a0567": `"1 234 567" may be one offset`,
		"orders\t2\t1 234 567":         `the offset "1 234 567" is not a whole number`,
		`orders,2,"1,234"`:             `the offset "1,234" is not a whole number`,
		"orders;2;1,234,567":           `the offset "1,234,567" is not a whole number`,
		"orders;2;1.234":               `the offset "1.234" is not a whole number`,
		"orders,2,#N/A":                `the offset "#N/A" is not a whole number`,
		"orders,NaN,7":                 `the partition "NaN" is not a whole number`,
		"orders,,7":                    "an empty cell",
		"12/25/2026 10:30":             errNoRow.Error(),
		"orders,2.0,7":                 `the partition "2.0" is not a whole number`,
		"2 -1":                         `the offset "-1" is not a whole number`,
		"orders,2,1.23E+11":            "may have rounded it",
		"orders;2;1,23E+11":            "may have rounded it",
		"topic,offset,partition":       "in another order",
		"topic,partition,lag":          "other columns",
		"GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG": "other columns",
		`{"partition":2,"offset":7}`:                              "next_offset",
		"1,234":                                                   errNoRow.Error(),
		"orders,2,":                                               errNoRow.Error(),
		`orders,2,"7`:                                             errNoRow.Error(),
	} {
		_, err := parseOffsetsRow(line)
		assert.ErrorContains(t, err, says, line)
	}
}
