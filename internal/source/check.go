package source

import (
	"context"
	"errors"
	"slices"
	"strings"

	"topicfs/internal/base/fault"
)

// CheckWritable refuses a change to a read-only source.
func CheckWritable(s Source) error {
	if s.Traits().ReadOnly {
		return fault.ReadOnly.Errorf("the source is read-only")
	}
	return nil
}

// CheckPartition fails with an error of this kind if the topic has no such partition.
func CheckPartition(t Topic, number int, kind fault.Kind) error {
	if info := t.Info(); number < 0 || number >= info.Partitions {
		return kind.Errorf("%s has no partition %d: its last is %d", info.Name, number, info.Partitions-1)
	}
	return nil
}

// CheckOffset refuses an offset that no record can have.
func CheckOffset(offset int64) error {
	if offset < 0 {
		return fault.Invalid.Errorf("the offset %d is negative", offset)
	}
	return nil
}

// CheckTopicName applies Kafka's rules for a topic's name. They also keep a name from
// reaching outside the data folder.
func CheckTopicName(name string) error {
	const maxLength = 249
	illegal := func(r rune) bool {
		legal := r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || strings.ContainsRune("._-", r)
		return !legal
	}
	if name == "" || name == "." || name == ".." || len(name) > maxLength || strings.ContainsFunc(name, illegal) {
		return fault.Invalid.Errorf("%q cannot name a topic", name).
			Remedy("use 1 to %d of a-z, A-Z, 0-9, '.', '_' and '-'", maxLength)
	}
	return nil
}

// CheckNewTopic returns any reason why a data folder could not make a topic of this name.
func CheckNewTopic(ctx context.Context, s Store, name string) error {
	if err := CheckTopicName(name); err != nil {
		return err
	}
	if _, err := s.Topic(ctx, name); !errors.Is(err, fault.NotFound) {
		return fault.Exists.Errorf("there is a topic %q already", name)
	}
	return CheckCollision(ctx, s, name)
}

// CheckCollision keeps Kafka's rule that no two names differ only in "." and "_",
// so that any topic can later move to a broker.
func CheckCollision(ctx context.Context, s Source, name string) error {
	if !strings.ContainsAny(name, "._") {
		return nil
	}
	others, err := lookalikes(ctx, s, name)
	if err != nil {
		return err
	}
	folded := strings.ReplaceAll(name, ".", "_")
	for _, other := range others {
		if other != name && strings.ReplaceAll(other, ".", "_") == folded {
			return fault.Invalid.Errorf("the topic name %q differs from %q only in '.' and '_'", name, other).
				Remedy("choose another name")
		}
	}
	return nil
}

// lookalikes returns topics among which are all that may collide with a name. In a folder it looks up each
// spelling, unless there are too many: with a listing for each, making n topics would take time of the order n².
func lookalikes(ctx context.Context, s Source, name string) ([]string, error) {
	const maxSeparators = 8
	if s.Traits().Remote || strings.Count(name, ".")+strings.Count(name, "_") > maxSeparators {
		return s.Topics(ctx)
	}
	spellings := []string{strings.ReplaceAll(name, ".", "_")}
	for at, char := range spellings[0] {
		if char == '_' {
			for _, spelling := range spellings {
				spellings = append(spellings, spelling[:at]+"."+spelling[at+1:])
			}
		}
	}
	return slices.DeleteFunc(spellings, func(spelling string) bool {
		_, err := s.Topic(ctx, spelling)
		return err != nil && !errors.Is(err, fault.Damaged)
	}), nil
}
