package listener

import (
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/base/fault"
)

// distinct drops repeats, each of which would cost a whole answer.
func distinct(names []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(names, func(name string) bool {
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}

// eachOnce yields the first item for each key, with an error if there are more. As on
// Kafka, none of the changes is made that a request asks of one thing twice.
func eachOnce[T any, K comparable](items []T, keyOf func(T) K) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		counts := map[K]int{}
		for _, item := range items {
			counts[keyOf(item)]++
		}
		for _, item := range items {
			var err error
			count := counts[keyOf(item)]
			if delete(counts, keyOf(item)); count > 1 {
				err = errInvalidRequest("the request names it %d times", count)
			}
			if count > 0 && !yield(item, err) {
				return
			}
		}
	}
}

// errInvalidRequest keeps its code where other bad input gets a more exact one.
func errInvalidRequest(format string, args ...any) error {
	return withCode(kerr.InvalidRequest, fault.Invalid.Errorf(format, args...))
}
