package consume

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"topicfs/internal/base/batch"
	"topicfs/internal/vfs/format"
)

// Linux starts no program with a variable of 128 KiB.
const maxOffsetsBytes, maxKeyBytes, maxHeadersBytes = 64 << 10, 16 << 10, 16 << 10

const keyVariable, headerVariable = "TOPICFS_KEY", "TOPICFS_HEADER"

// inheritedEnv leaves out what an outer consume has set for its record, since this one sets no variable for what it cannot pass on.
func inheritedEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == keyVariable || name == keyVariable+"_BASE64" || name == headerVariable+"S" || strings.HasPrefix(name, headerVariable+"_")
	})
}

// variables sets those that do not apply to "", so that none is inherited from an outer consume.
func (w *worker) variables(a *attempt) ([]string, error) {
	all := a.in.offsets.String()
	if len(all) > maxOffsetsBytes {
		all = ""
	}
	var partition, first, last string
	number, offsets, alone := a.in.offsets.only()
	if alone {
		partition, first, last = strconv.Itoa(number), strconv.FormatInt(offsets.first, 10), strconv.FormatInt(offsets.last, 10)
	}
	env := []string{
		"TOPICFS_TOPIC=" + path.Base(w.group.topic), "TOPICFS_GROUP=" + w.group.name,
		"TOPICFS_OFFSETS=" + all, "TOPICFS_ATTEMPT=" + strconv.Itoa(a.number()),
		"TOPICFS_PARTITION=" + partition, "TOPICFS_FIRST_OFFSET=" + first, "TOPICFS_LAST_OFFSET=" + last,
	}
	if a.in.only == nil {
		return append(env, "TOPICFS_TIMESTAMP=", keyVariable+"=", headerVariable+"S="), nil
	}
	var rec batch.Record
	if _, err := new(format.Decoder).Parse(a.in.only, &rec); err != nil {
		return nil, err
	}
	key, headers := keyVariables(rec.Key), headerVariables(rec.Headers)
	if key == nil || headers == nil {
		fmt.Fprintf(w.opts.Stderr, "topicfs: a key or headers of over %d KiB are left out of the environment (%s); --format jsonl has them\n",
			maxKeyBytes>>10, w.group.describe(a.in.offsets, a.number()))
	}
	return slices.Concat(env, []string{"TOPICFS_TIMESTAMP=" + strconv.FormatInt(rec.Timestamp, 10)}, key, headers), nil
}

// keyVariables returns nil for a key that is too long.
func keyVariables(key []byte) []string {
	switch {
	case len(key) > maxKeyBytes:
		return nil
	case slices.Contains(key, 0): // which would end the variable
		return []string{keyVariable + "_BASE64=" + base64.StdEncoding.EncodeToString(key)}
	}
	return []string{keyVariable + "=" + string(key)}
}

// headerVariables returns nil for headers that are too long. Of two that get the same variable, the later counts.
func headerVariables(headers batch.Headers) []string {
	line, _ := format.JSONL.Append(context.Background(), nil, &batch.Record{Headers: headers}, 0) // it never fails
	rendered := struct{ Headers json.RawMessage }{json.RawMessage("[]")}
	if len(line) > maxHeadersBytes || json.Unmarshal(line, &rendered) != nil {
		return nil
	}
	env := []string{headerVariable + "S=" + string(rendered.Headers)}
	for name, value := range headers.All() {
		if !slices.Contains(value, 0) {
			env = append(env, headerVariable+"_"+strings.Map(variableRune, string(name))+"="+string(value))
		}
	}
	return env
}

// variableRune spells a header's name as CGI does, so that a shell can use it.
func variableRune(r rune) rune {
	switch {
	case 'a' <= r && r <= 'z':
		return r - 'a' + 'A'
	case 'A' <= r && r <= 'Z', '0' <= r && r <= '9':
		return r
	}
	return '_'
}
