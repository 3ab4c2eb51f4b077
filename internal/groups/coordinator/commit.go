package coordinator

import (
	"iter"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/groups"
)

// commit is what the two requests that commit offsets have in common.
type commit struct {
	memberID, instanceID string
	generation           int32 // or the member's epoch
	partitions           iter.Seq2[string, int32]
	inTransaction        bool
	knowsEpochs          bool // whether the request's version is one that a member of KIP-848 sends
}

// Commit runs store with the group locked. It tells it why the sender may not commit now, or else nil.
func (c *Coordinator) Commit(peer Peer, request *kmsg.OffsetCommitRequest, store func(refusal *kerr.Error)) {
	const firstWithEpochs = 9
	c.commit(peer, request.Group, store, commit{
		memberID: request.MemberID, instanceID: textOf(request.InstanceID), generation: request.Generation,
		knowsEpochs: request.Version >= firstWithEpochs,
		partitions: func(yield func(string, int32) bool) {
			for _, t := range request.Topics {
				for _, p := range t.Partitions {
					if !yield(t.Topic, p.Partition) {
						return
					}
				}
			}
		},
	})
}

// CommitInTransaction is Commit for a transaction's offsets. As in Kafka, a rebalance is no reason to refuse
// them, and a producer that names no member is left to the fencing of its transactional id.
func (c *Coordinator) CommitInTransaction(peer Peer, request *kmsg.TxnOffsetCommitRequest, store func(refusal *kerr.Error)) {
	c.commit(peer, request.Group, store, commit{
		memberID: request.MemberID, instanceID: textOf(request.InstanceID), generation: request.Generation, inTransaction: true,
		partitions: func(yield func(string, int32) bool) {
			for _, t := range request.Topics {
				for _, p := range t.Partitions {
					if !yield(t.Topic, p.Partition) {
						return
					}
				}
			}
		},
	})
}

func (c *Coordinator) commit(peer Peer, name string, store func(*kerr.Error), asked commit) {
	g := c.lock(name)
	defer g.unlock()
	store(g.checkCommit(peer, asked))
}

func (g *group) checkCommit(peer Peer, asked commit) *kerr.Error {
	if groups.CheckName(g.name) != nil {
		return kerr.InvalidGroupID
	}
	namesNobody := asked.inTransaction && asked.memberID == "" && asked.instanceID == ""
	if asked.generation < 0 && (len(g.members) == 0 || namesNobody) { // a client that has not joined may commit while nobody has
		return nil
	}
	m, refusal := g.own(peer, asked.memberID, asked.instanceID)
	if refusal != nil {
		return refusal
	}
	return g.rebalancer.checkCommit(m, asked)
}
