package settings

// BrokerEntries lists the mount's settings under the names that a broker has for them.
func (m *Mount) BrokerEntries() (entries []Entry) {
	for _, s := range allSettings() {
		key := s.key
		switch {
		case IsTopicKey(key) && len(s.synonyms) == 0, key == "isolation.level", key == "open.transactions":
			continue
		case IsTopicKey(key):
			key = s.synonyms[0].key
		}
		_, set := m.given[s.key]
		entries = append(entries, Entry{Key: key, Value: m.given.text(s.key), Set: set})
	}
	return entries
}
