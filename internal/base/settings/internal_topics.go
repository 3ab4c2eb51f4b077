package settings

import "slices"

// IsInternalTopic reports whether Kafka keeps a name for itself. A broker makes such a topic with
// settings of its own, and breaks if it finds one that was made like any other.
func IsInternalTopic(name string) bool {
	return slices.Contains([]string{"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata", "__remote_log_metadata"}, name)
}
