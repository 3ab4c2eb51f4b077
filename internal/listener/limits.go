package listener

import "time"

// What clients can make a server hold. docs/clients.md states each.
const (
	// maxConnections is lowered to a quarter of the limit on open files.
	maxConnections = 4096

	// maxProduceBytes is Kafka's socket.request.max.bytes. No other request holds records.
	maxProduceBytes = 100 << 20
	maxRequestBytes = 4 << 20
	// maxProduceEntries bounds the topics, partitions and tagged fields of one Produce.
	maxProduceEntries = 200_000
	// maxFetchBytes is Kafka's fetch.max.bytes.
	maxFetchBytes = 55 << 20

	// A frame larger than a connection's own buffer waits for room in one of two budgets,
	// so that a few huge frames do not hold up the usual ones.
	connectionBufferBytes = 32 << 10
	smallFrameBytes       = 2 << 20
	smallFramesBytes      = 128 << 20
	largeFramesBytes      = 256 << 20
	// decodedFactor is about how much a request of many short names grows when it is decoded.
	decodedFactor = 16

	// maxInflating bounds memory too, since each batch may inflate to batch.MaxBytes.
	maxInflating = 4

	// idleTimeout is Kafka's connections.max.idle.ms.
	idleTimeout = 10 * time.Minute
	// frameTimeout is for a TLS handshake, and for the rest of a request that has begun.
	frameTimeout = 30 * time.Second
	// sendTimeout is long, since a Java consumer reads its socket only while it polls.
	sendTimeout = idleTimeout
	// maxFetchWait is how long a connection can outlast a client that left during a Fetch.
	maxFetchWait = time.Minute
	// closeTimeout is what a client is given to take its last answer when the server ends.
	closeTimeout = 100 * time.Millisecond
)
