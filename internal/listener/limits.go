package listener

import (
	"math"
	"time"
)

// What clients can make a server hold. docs/clients.md states each.
const (
	// maxConnections is lowered to a quarter of the limit on open files.
	maxConnections = 4096

	// An eighth of those may have yet to finish TLS or SASL. Each has loginTimeout for that, and may send only little.
	loginTimeout       = 30 * time.Second
	maxLoginTLSBytes   = 16 << 10
	maxLoginFrameBytes = 2 << 10
	maxLoginEntries    = 8 // which can only be tagged fields
	// failedLoginDelay is Kafka's connection.failed.authentication.delay.ms.
	failedLoginDelay = 100 * time.Millisecond

	// These bound a regular expression, as it is sent and as it is compiled.
	maxPatternBytes, maxPatternSize = 4 << 10, 10_000

	// maxProduceBytes is Kafka's socket.request.max.bytes. No other request holds records.
	maxProduceBytes = 100 << 20
	maxRequestBytes = 4 << 20
	// maxEntries bounds the topics, partitions, other array elements and tagged fields of one request.
	// It leaves room to name each of a data folder's 100,000 partitions with its topic.
	maxEntries = 250_000
	// maxTextBytes is the longest string that Kafka reads. Newer versions could encode longer ones.
	maxTextBytes = math.MaxInt16
	// maxFetchBytes is Kafka's fetch.max.bytes.
	maxFetchBytes = 55 << 20

	// entryBytes is what an entry takes once it is decoded, answered with an error, and encoded.
	entryBytes = 512
	// textCopies is how often a request's string is copied: decoded, quoted in an error, and both encoded.
	textCopies = 4

	// A connection has a buffer of bufferBytes for each direction. With its stack and a
	// request too small to be charged for itself, it takes about connectionBytes.
	bufferBytes     = 16 << 10
	connectionBytes = 48 << 10

	// maxUnsyncedBytes bounds the answers of one connection that wait for a sync, at unsyncedEntryBytes for a topic or partition.
	maxUnsyncedBytes, unsyncedEntryBytes = 32 << 10, 128
	// syncsAtOnce is how many partitions are synced at a time for one connection.
	syncsAtOnce = 16

	// idleTimeout is Kafka's connections.max.idle.ms.
	idleTimeout = 10 * time.Minute
	// frameTimeout is for the rest of a request that has begun.
	frameTimeout = 30 * time.Second
	// A request has stalled if fewer than stallBytes of it arrive within stallTimeout.
	stallBytes, stallTimeout = 64 << 10, 2 * time.Second
	// sendTimeout is long, since a Java consumer reads its socket only while it polls.
	sendTimeout = idleTimeout
	// crowdedSendTimeout replaces it for an answer that does not fit in budget.Waiting.
	crowdedSendTimeout = 2 * time.Second
	// maxFetchWait bounds a Fetch's wait, during which we would not notice that its client has gone.
	maxFetchWait = time.Minute
	// closeTimeout is what a client is given to take its last answer when the server ends.
	closeTimeout = 100 * time.Millisecond
)
