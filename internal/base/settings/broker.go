package settings

// BrokerEntries lists the mount's settings under the names that a broker has for them.
func (m *Mount) BrokerEntries() (entries []Entry) {
	for _, s := range allSettings() {
		key := s.key
		switch {
		case IsWriterKey(key), key == "isolation.level", key == "open.transactions":
			continue
		case IsTopicKey(key) && key != "compression.type" && len(s.synonyms) > 0:
			key = s.synonyms[0].key
		}
		_, set := m.given[s.key]
		entries = append(entries, Entry{Key: key, Value: m.given.text(s.key), Set: set})
	}
	return entries
}
