package settings

import (
	"maps"
	"slices"
	"strings"
)

// Keys holds those of a client's settings that nothing has read yet.
type Keys map[string]string

// Take removes a setting under all its names, and returns the first value, trimmed.
func (k Keys) Take(names ...string) string {
	_, value := k.TakeNamed(names...)
	return value
}

// TakeNamed is Take that also says which name gave the value.
func (k Keys) TakeNamed(names ...string) (name, value string) {
	for _, candidate := range slices.Backward(names) {
		if text := strings.TrimSpace(k.TakeExact(candidate)); text != "" {
			name, value = candidate, text
		}
	}
	return name, value
}

// TakeExact is for passwords, in which spaces count.
func (k Keys) TakeExact(name string) string {
	defer delete(k, name)
	return k[name]
}

// TakeFamily removes and returns all settings that start with one of the prefixes.
func (k Keys) TakeFamily(prefixes ...string) Keys {
	family := Keys{}
	for key := range k {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			family[key] = k.TakeExact(key)
		}
	}
	return family
}

// Names lists the settings that are left, sorted.
func (k Keys) Names() []string { return slices.Sorted(maps.Keys(k)) }

// ParseBool reads a boolean as librdkafka does, which covers Java's spelling.
func ParseBool(text string) (value, ok bool) {
	text = strings.ToLower(text)
	value = slices.Contains([]string{"true", "t", "1"}, text)
	return value, value || slices.Contains([]string{"false", "f", "0"}, text)
}
