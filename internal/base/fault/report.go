package fault

import (
	"log/slog"
	"slices"
)

// The attributes of a reported fault, which handlers may lay out in columns.
const (
	PathKey   = "path"
	RemedyKey = "remedy"
)

// Report logs err as a warning about path: a place in the mounted tree, such as
// "orders/0", or on disk. It is for refusals and for trouble that no caller hears of.
func Report(log *slog.Logger, path string, err error) {
	attrs := []any{PathKey, path}
	if remedy := RemedyOf(err); remedy != "" {
		attrs = append(attrs, RemedyKey, remedy)
	}
	log.Warn(err.Error(), attrs...)
}

// Explain gives an error as one sentence for people: its cause, and then any remedy.
func Explain(err error) string {
	if remedy := RemedyOf(err); remedy != "" {
		return err.Error() + "; " + remedy
	}
	return err.Error()
}

// Columns takes a record of Report apart again. attrs is what its handler has from WithAttrs. Other attributes follow the cause.
func Columns(record slog.Record, attrs []slog.Attr) (path, cause, remedy string) {
	cause = record.Message
	for _, attr := range slices.AppendSeq(slices.Clone(attrs), record.Attrs) {
		switch value := attr.Value.String(); {
		case value == "":
		case attr.Key == PathKey:
			path = value
		case attr.Key == RemedyKey:
			remedy = value
		default:
			cause += " " + attr.String()
		}
	}
	return path, cause, remedy
}
