package fault

import "log/slog"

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
