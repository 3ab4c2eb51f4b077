package selfdir

import (
	"context"
	"fmt"
	"strings"
	"time"
	"unicode"

	"topicfs/internal/archive"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

const archiveName = "archive"

// renderArchive gives a line for each field, also for one without a value.
func (f *Folder) renderArchive(context.Context) (text []byte, err error) {
	status, _ := source.ArchiveStatus(f.Env.Engine.Source())
	add := func(key, value string) {
		// A store's message must not forge a line or steer a terminal.
		text = fmt.Appendf(text, "%s=%s\n", key, strings.Join(strings.FieldsFunc(value, unicode.IsControl), " "))
	}
	add("location", status.Location)
	add("state", string(status.State))
	add("lag_ms", fmt.Sprint(status.Lag.Milliseconds()))
	add("as_of", timeText(status.AsOf))
	add("history_from", timeText(status.HistoryFrom))
	add("erasures", fmt.Sprint(status.Erasures))
	if status.Trouble == nil {
		add("trouble", "")
	} else {
		add("trouble", fault.Explain(status.Trouble))
	}
	return text, nil
}

func timeText(at time.Time) string {
	if at.IsZero() {
		return ""
	}
	return at.UTC().Format(archive.TimeLayout)
}
