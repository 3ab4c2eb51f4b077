package conformance

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// field is an answer or a part of one: a value, or parts by their names.
type field struct {
	value string
	parts map[string]field
}

// differences gives a line for each field that is not the same: "PATH: KAFKA'S => OURS".
func differences(path string, theirs, ours field) (lines []string) {
	if theirs.parts == nil || ours.parts == nil {
		if theirs.value != ours.value {
			lines = append(lines, fmt.Sprintf("%s: %s => %s", strings.TrimRight(path, ".: "), cmp.Or(theirs.value, "absent"), cmp.Or(ours.value, "absent")))
		}
		return lines
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(theirs.parts)), maps.Keys(ours.parts))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		lines = append(lines, differences(path+name+".", theirs.parts[name], ours.parts[name])...)
	}
	// Beside another error code, the rest of the answer differs too, and says nothing new.
	if code := differences(path+"ErrorCode", theirs.parts["ErrorCode"], ours.parts["ErrorCode"]); code != nil {
		return code
	}
	return lines
}

// Each server chooses these for itself, so only whether they are given is compared.
var ownChoices = []string{
	"Host", "Port", "ClusterID", "TopicID", "ProducerID", "MemberID", "LeaderID", "ClientHost", "Dir", "TotalBytes", "UsableBytes", "LogAppendTime",
	"StartTimestamp", "LastTimestamp", "LastFetchTimestamp", "LastCaughtUpTimestamp",
}

// The first of these that an element of a list has is its name, since Kafka's lists have no order.
var identities = []string{"ApiKey", "Group", "Key", "Name", "ResourceName", "Topic", "Partition", "RelativeOffset", "TransactionalID", "User", "InstanceID", "Mechanism"}

func normalize(response kmsg.Response) field {
	if response == nil {
		return field{value: "hangs up"}
	}
	return normalizeValue("", reflect.ValueOf(response))
}

func normalizeValue(name string, v reflect.Value) field {
	switch {
	case v.Kind() == reflect.Pointer && v.IsNil():
		return field{value: "null"}
	case v.Kind() == reflect.Pointer:
		return normalizeValue(name, v.Elem())
	case name == "ErrorCode" && v.Int() == 0:
		return field{value: "NONE"}
	case name == "ErrorCode":
		return field{value: kerr.TypedErrorForCode(int16(v.Int())).Message}
	case name == "RecordBatches":
		return normalizeValue("", reflect.ValueOf(batchesIn(v.Bytes())))
	case slices.Contains(ownChoices, name) && (name == "ProducerID" || !v.IsZero()) && (!v.CanInt() || v.Int() >= 0):
		return field{value: "given"}
	case v.Kind() == reflect.Struct:
		f := field{value: "present", parts: map[string]field{}}
		for each, value := range v.Fields() {
			if each.Name != "ErrorMessage" && each.Name != "UnknownTags" { // the wording is our own
				f.parts[each.Name] = normalizeValue(each.Name, value)
			}
		}
		return f
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		return normalizeList(v)
	case v.Kind() == reflect.String:
		return field{value: fmt.Sprintf("%q", v)}
	}
	return field{value: fmt.Sprint(v)}
}

func normalizeList(v reflect.Value) field {
	list := field{value: "present", parts: map[string]field{}}
	for i := range v.Len() {
		element, name := normalizeValue("", v.Index(i)), fmt.Sprint(i)
		for _, identity := range identities {
			if part, has := element.parts[identity]; has {
				name = fmt.Sprintf("%.50s", strings.Trim(part.value, `"`))
				break
			}
		}
		for list.parts[name].parts != nil {
			name += "(again)"
		}
		list.parts[name] = element
	}
	return list
}

// batchesIn leaves out a last batch that a limit has cut short, as clients do.
func batchesIn(data []byte) (batches []kmsg.RecordBatch) {
	const lengthEnd, appendTime, transactional, control = 12, 8, 0x10, 0x20
	for b := (kmsg.RecordBatch{}); b.ReadFrom(data) == nil; data = data[lengthEnd+b.Length:] {
		b.Records = fmt.Append(nil, crc32.ChecksumIEEE(b.Records))
		if b.Attributes&appendTime != 0 {
			b.MaxTimestamp, b.CRC = 0, 0
		}
		if b.Attributes&transactional != 0 { // the checksum covers the producer's id
			b.CRC = 0
		}
		if b.Attributes&control != 0 {
			b.FirstTimestamp, b.MaxTimestamp = 0, 0
		}
		batches = append(batches, b)
	}
	return batches
}
