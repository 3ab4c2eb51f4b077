package auth

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ACLs is a set that never changes. The zero value is empty.
type ACLs struct {
	// sorted has together the ACLs of one principal for one pattern.
	sorted []*rule
	// prefixSizes is the sizes of all prefixes, which are the only ones worth looking up.
	prefixSizes []int
}

// rule keeps what is derived from an ACL, so that a change to a large set costs little more than writing it.
type rule struct {
	ACL
	line    string
	network netip.Prefix // not valid for the wildcard
}

func compareTargets(a, b *ACL) int {
	if order := cmp.Or(cmp.Compare(a.Type, b.Type), strings.Compare(a.Name, b.Name)); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.PatternType, b.PatternType), strings.Compare(a.Principal, b.Principal))
}

func compareACLs(a, b ACL) int {
	return cmp.Or(compareTargets(&a, &b), cmp.Compare(a.Permission, b.Permission), cmp.Compare(a.Operation, b.Operation), strings.Compare(a.Host, b.Host))
}

func (s *ACLs) find(a ACL) (int, bool) {
	return slices.BinarySearchFunc(s.sorted, a, func(r *rule, a ACL) int { return compareACLs(r.ACL, a) })
}

// All yields them by resource.
func (s *ACLs) All() iter.Seq[ACL] {
	return func(yield func(ACL) bool) {
		for _, r := range s.sorted {
			if !yield(r.ACL) {
				return
			}
		}
	}
}

// Len is their number.
func (s *ACLs) Len() int { return len(s.sorted) }

// Text lists them, a line each.
func (s *ACLs) Text() []byte {
	size := 0
	for _, r := range s.sorted {
		size += len(r.line) + 1
	}
	text := make([]byte, 0, size)
	for _, r := range s.sorted {
		text = append(append(text, r.line...), '\n')
	}
	return text
}

// ACLSet is ACLs that are being changed.
type ACLSet struct {
	base *ACLs
	// edits has true for each that is added to base, and false for each that is removed.
	edits map[ACL]bool
}

func (s *ACLs) edit() ACLSet { return ACLSet{s, map[ACL]bool{}} }

func (s ACLSet) has(a ACL) bool {
	_, inBase := s.base.find(a)
	_, edited := s.edits[a]
	return inBase != edited
}

// Add takes an ACL that has passed its Check.
func (s ACLSet) Add(a ACL) { s.set(a, true) }

// Remove does nothing if the set lacks it.
func (s ACLSet) Remove(a ACL) { s.set(a, false) }

func (s ACLSet) set(a ACL, present bool) {
	if _, inBase := s.base.find(a); inBase == present {
		delete(s.edits, a)
	} else {
		s.edits[a] = present
	}
}

func (s ACLSet) edited() []ACL { return slices.SortedFunc(maps.Keys(s.edits), compareACLs) }

func (s ACLSet) result() *ACLs {
	sorted, from := make([]*rule, 0, s.base.Len()+len(s.edits)), 0
	for _, a := range s.edited() {
		at, removed := s.base.find(a)
		if sorted, from = append(sorted, s.base.sorted[from:at]...), at; removed {
			from++
			continue
		}
		network, _ := parseNetwork(a.Host)
		sorted = append(sorted, &rule{a, a.String(), network})
	}
	sorted = append(sorted, s.base.sorted[from:]...)
	sizes := map[int]bool{}
	for _, r := range sorted {
		if r.isPrefix() {
			sizes[len(r.Name)] = true
		}
	}
	return &ACLs{sorted, slices.Sorted(maps.Keys(sizes))}
}

// Request is an operation that a client asks for.
type Request struct {
	Principal string
	Host      netip.Addr
	Operation kmsg.ACLOperation
	Type      kmsg.ACLResourceType
}

// Allows decides as Kafka's StandardAuthorizer does: some ACL must allow the request, and none may deny it.
func (s *ACLs) Allows(r Request, name string) bool {
	allowed, denied, host := false, false, r.Host.WithZone("")
	consult := func(name string, patternType kmsg.ACLResourcePatternType) {
		for _, principal := range [...]string{r.Principal, everyone} {
			target := ACL{Pattern: Pattern{r.Type, name, patternType}, Principal: principal}
			first, _ := s.find(target) // which comes before any with a permission
			for _, each := range s.sorted[first:] {
				if compareTargets(&each.ACL, &target) != 0 {
					break
				}
				if each.covers(r.Operation) && (each.Host == Wildcard || each.network.Contains(host)) {
					allowed, denied = true, denied || each.Permission == kmsg.ACLPermissionTypeDeny
				}
			}
		}
	}
	consult(name, kmsg.ACLResourcePatternTypeLiteral)
	consult(Wildcard, kmsg.ACLResourcePatternTypeLiteral)
	for _, size := range s.prefixSizes {
		if size <= len(name) {
			consult(name[:size], kmsg.ACLResourcePatternTypePrefixed)
		}
	}
	return allowed && !denied
}

// AllowsSome reports whether there is any name for which Allows is true.
func (s *ACLs) AllowsSome(r Request) bool {
	return slices.ContainsFunc(s.sorted, func(each *rule) bool {
		a := each.ACL
		if a.Type != r.Type || a.Principal != r.Principal && a.Principal != everyone {
			return false
		}
		// A pattern that stands for many names is tried with one that no narrower denial is likely to have.
		switch {
		case a.isPrefix():
			a.Name += "\x00"
		case a.Name == Wildcard:
			a.Name = "\x00"
		}
		return s.Allows(r, a.Name)
	})
}
