package cli

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"topicfs/internal/base/settings"
)

// headroom covers framing, indexes, and segments that wait to be deleted.
const headroom = 1.2

const millisPerDay = 24 * 60 * 60 * 1000

func planCommand() command {
	return command{
		name:    "plan",
		summary: "work out the disk that a topic needs",
		details: `Multiplies records a day, record size, days kept and replicas, and adds a fifth
for framing, indexes and segments that wait to be deleted.`,
		example: "topicfs plan --records-per-day 100M --record-bytes 1KB --retention 7d --replicas 3",
		flags: []cli.Flag{
			&cli.StringFlag{Name: "records-per-day", Usage: "`COUNT` of records a day, such as 250000, 250k or 100M"},
			&cli.StringFlag{Name: "record-bytes", Usage: "average `SIZE` of a record, such as 300 or 1KB"},
			&cli.StringFlag{Name: "retention", Value: "7d", Usage: "`TIME` that records are kept, such as 36h"},
			&cli.IntFlag{Name: "replicas", Value: 1, Usage: "`COUNT` of copies"},
		},
		run: runPlan,
	}
}

func runPlan(c *cli.Context) error {
	records, err := positiveFlag(c, "records-per-day", parseCount)
	if err != nil {
		return err
	}
	size, err := positiveFlag(c, "record-bytes", settings.ParseBytes)
	if err != nil {
		return err
	}
	if _, err := strconv.ParseFloat(c.String("retention"), 64); err == nil {
		return usageErrorf("--retention needs a unit, as in 7d, 36h or 604800000ms")
	}
	millis, err := positiveFlag(c, "retention", settings.ParseMillis)
	if err != nil {
		return err
	}
	replicas := c.Int("replicas")
	if replicas < 1 {
		return usageErrorf("--replicas must be 1 or more")
	}
	daily := float64(records) * float64(size)
	each := daily * float64(millis) / millisPerDay * headroom
	text := func(bytes float64) string { return humanize.SIWithDigits(math.Ceil(bytes), 2, "B") }
	_, err = fmt.Fprintf(c.App.Writer, "written a day  %s\neach replica   %s\ndisk needed    %s\n",
		text(daily), text(each), text(each*float64(replicas)))
	return err
}

// positiveFlag reads a flag that must be a quantity above zero.
func positiveFlag(c *cli.Context, name string, parse func(string) (int64, error)) (int64, error) {
	if c.String(name) == "" {
		return 0, usageErrorf("--%s is missing", name)
	}
	n, err := parse(c.String(name))
	if err != nil {
		return 0, usageErrorf("--%s: %w", name, err)
	}
	if n <= 0 {
		return 0, usageErrorf("--%s must be above zero", name)
	}
	return n, nil
}

func parseCount(s string) (int64, error) {
	n, err := strconv.ParseFloat(strings.NewReplacer("k", "e3", "K", "e3", "M", "e6", "G", "e9", "B", "e9").Replace(s), 64)
	// Digits are grouped with a point in many countries, so "100.000" may not be a hundred.
	grouped := strings.Contains(s, ".") && !strings.ContainsAny(s, "eEkKMGB")
	if whole := n == math.Trunc(n) && math.Abs(n) < math.MaxInt64; err != nil || !whole || grouped {
		return 0, fmt.Errorf("%q is not a count such as 250000, 250k or 100M", s)
	}
	return int64(n), nil
}
