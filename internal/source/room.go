package source

// RoomKeeper is a topic on a disk of its own, which can promise a writer room for a record.
type RoomKeeper interface {
	// NewRoom is for one partition, or for any with a negative number.
	NewRoom(partition int) Room
}

// Room is disk space that one writer holds. It serves one goroutine.
type Room interface {
	// Hold makes it enough for a record of this size, or fails and changes nothing. A size of 0 gives it all back.
	Hold(size int) error
}
