package listener

import (
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
)

// The highest versions of Fetch that two clients speak, both of which move on only by records.
const kafkaGoFetchVersion, kafkaJSFetchVersion = 10, 11

// answerFinalGap is for a fetch that has no record between its offset and the log's end, as
// compaction or a copy can leave it. It reports whether that is reason to answer at once.
//
// Most clients need an empty batch to bring their position to the end, and programs wait for that.
// KafkaJS ignores the batch and asks again, so it must wait as at the end of any log, or it would
// spin. kafka-go goes back to offset 1 after such a batch, so it is told that the log ends here.
func (p *fetchedPartition) answerFinalGap(version int16) (ready bool) {
	if version == kafkaGoFetchVersion {
		p.end = p.asked.FetchOffset
		return false
	}
	p.records.Add(disk.Piece{Head: batch.Gap(p.asked.FetchOffset, p.records.Next)}, 0)
	return version > kafkaJSFetchVersion
}
