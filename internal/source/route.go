package source

import (
	"encoding/binary"
	"hash/crc32"
)

// PartitionOfKey places a key as Kafka's Java producer does or, with the crc32
// partitioner, as librdkafka does. It reports false for a key that has no place.
func PartitionOfKey(key []byte, partitioner string, partitions int) (int, bool) {
	if partitioner == "crc32" {
		return int(crc32.ChecksumIEEE(key) % uint32(partitions)), len(key) > 0
	}
	return int(murmur2(key) & 0x7fffffff % uint32(partitions)), key != nil
}

func murmur2(key []byte) uint32 {
	const seed, m = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		word := binary.LittleEndian.Uint32(key) * m
		h = h*m ^ (word^word>>24)*m
	}
	if len(key) > 0 {
		for i, c := range key {
			h ^= uint32(c) << (8 * i)
		}
		h *= m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}
