package source

import "context"

// Admin is what a broker's clients ask of a data folder, beyond what files do. A config holds normalized values.
type Admin interface {
	// ClusterID returns an id in Kafka's form, which the first call makes and stores.
	ClusterID() (string, error)
	// LeaderEpoch is that of every partition. It rises at each start that may have lost records.
	LeaderEpoch() int32
	// CheckTopicName refuses a name that no topic can have.
	CheckTopicName(name string) error
	// CheckNewTopic returns any reason why a topic could not have this name.
	CheckNewTopic(ctx context.Context, name string) error
	// CreateTopic makes a topic with its partitions and settings in one step.
	CreateTopic(ctx context.Context, name string, access Access, partitions int, config map[string]string) (id [16]byte, err error)
	// Reconfigure lets alter change what a topic has set for itself, and stores all of that or nothing.
	Reconfigure(ctx context.Context, name string, validateOnly bool, alter func(config map[string]string) error) error
}
