package conformance

import (
	"fmt"
	"strings"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/test/internal/harness"
)

// transactor is a producer with a transactional id, which is also the name of its topic and its group.
type transactor struct {
	*session
	id string
	// older is the protocol from before KIP-890.
	older    bool
	producer int64
	epoch    int16
	sequence int32
}

func (p *transactor) named(name string) string {
	if name == "" {
		return ""
	}
	return name + ", " + p.id
}

func (p *transactor) version(older, newer int16) int16 {
	if p.older {
		return older
	}
	return newer
}

// init tries again while a broker is still writing the markers of an abort.
func (p *transactor) init(name string, producer int64, epoch int16) {
	request := &kmsg.InitProducerIDRequest{TransactionalID: &p.id, TransactionTimeoutMillis: 60_000, ProducerID: producer, ProducerEpoch: epoch}
	harness.Eventually(p.t, "the coordinator", func() bool {
		delete(p.answers, "InitProducerID "+p.named(name))
		response := ask[*kmsg.InitProducerIDResponse](p.session, p.named(name), request)
		if response.ErrorCode == 0 {
			p.producer, p.epoch, p.sequence = response.ProducerID, response.ProducerEpoch, 0
		}
		return !kerr.IsRetriable(kerr.ErrorForCode(response.ErrorCode)) && response.ErrorCode != kerr.ConcurrentTransactions.Code
	})
}

func (p *transactor) add(name string, partitions ...int32) {
	p.ask(p.named(name), &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: p.id, ProducerID: p.producer, ProducerEpoch: p.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.id, Partitions: partitions}},
	})
}

func (p *transactor) produce(name string) {
	request := produce(p.id, 0, p.batch(sequenced(p.producer, p.epoch, p.sequence), func(d *draft) { d.Attributes |= 0x10 }))
	request.TransactionID = &p.id
	if p.askIn(p.version(10, 12), p.named(name), request).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode == 0 {
		p.sequence += 3
	}
}

func (p *transactor) begin(name string) {
	if p.older {
		p.add(name, 0)
	}
	p.produce(name)
}

func (p *transactor) commitOffset(name string, offset int64) {
	p.askIn(p.version(3, 5), p.named(name), &kmsg.TxnOffsetCommitRequest{
		TransactionalID: p.id, Group: p.id, ProducerID: p.producer, ProducerEpoch: p.epoch, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: p.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}}},
	})
}

func (p *transactor) describe(name string) kmsg.DescribeTransactionsResponseTransactionState {
	request := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.id}}
	return ask[*kmsg.DescribeTransactionsResponse](p.session, p.named(name), request).TransactionStates[0]
}

// end waits for the markers, which a broker writes after its answer.
func (p *transactor) end(name string, commit bool) {
	request := &kmsg.EndTxnRequest{TransactionalID: p.id, ProducerID: p.producer, ProducerEpoch: p.epoch, Commit: commit}
	if response := p.askIn(p.version(3, 5), p.named(name), request).(*kmsg.EndTxnResponse); response.ErrorCode == 0 && !p.older {
		p.producer, p.epoch, p.sequence = response.ProducerID, response.ProducerEpoch, 0
	}
	p.awaitMarkers()
}

func (p *transactor) awaitMarkers() {
	harness.Eventually(p.t, "the markers", func() bool { return !strings.HasPrefix(p.describe("").State, "Prepare") })
}

func (p *transactor) look(name string) {
	for level, isolation := range []string{"uncommitted", "committed"} {
		named := p.named(fmt.Sprint(name, ", read ", isolation))
		p.ask(named, with(fetch(p.id, 0), func(r *kmsg.FetchRequest) { r.IsolationLevel = int8(level) }))
		p.ask(named, with(listOffsets(p.id, 0, -1), func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = int8(level) }))
		p.ask("by time "+named, with(listOffsets(p.id, 0, p.now), func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = int8(level) }))
		p.ask(named, with(fetchCommits(p.id, p.id, 0), func(r *kmsg.OffsetFetchRequest) { r.RequireStable = level == 1 }))
	}
	p.describe(name)
	p.ask(p.named(name), &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: p.id, Partitions: []int32{0, 9}}}})
}

func askInTransactions(s *session) {
	s.ask("", &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKeys: []string{"x"}}) // a broker now makes its topic
	for _, p := range []*transactor{{session: s, id: "older", older: true}, {session: s, id: "newer"}} {
		s.create(p.id, 2)
		p.init("at first", -1, -1)
		p.end("without a transaction", true)
		if p.older {
			p.produce("before its partition is added")
			p.commitOffset("before its group is added", 1)
			p.add("with a missing partition", 1, 9)
			s.ask("in a transaction", &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.id, ProducerID: p.producer, ProducerEpoch: p.epoch, Group: p.id})
		}
		p.begin("in a transaction")
		p.commitOffset("in a transaction", 2)
		p.look("in a transaction")
		late := *p
		p.end("with a commit", true)
		again := late
		again.end("again", true)
		late.end("otherwise", false)
		late.produce("after the end")
		p.look("after a commit")

		p.begin("")
		p.end("with an abort", false)
		p.end("with an abort of nothing", false)
		p.begin("")
		p.look("after an abort")

		zombie := *p
		p.init("as an heir", -1, -1)
		zombie.produce("by a zombie")
		zombie.add("by a zombie", 0)
		zombie.commitOffset("by a zombie", 3)
		zombie.end("by a zombie", true)
		zombie.init("by a zombie", zombie.producer, zombie.epoch)
		stranger := *p
		stranger.producer++
		stranger.end("by another producer", true)
		before := *p
		p.init("with its own epoch", p.producer, p.epoch)
		before.init("with its own epoch again", before.producer, before.epoch)
		require.Equal(s.t, p.epoch, before.epoch)
	}
	s.ask("of all", kmsg.NewPtrListTransactionsRequest())
	s.ask("by state", with(kmsg.NewPtrListTransactionsRequest(), func(r *kmsg.ListTransactionsRequest) { r.StateFilters = []string{"Ongoing", "Odd"} }))
	s.ask("by pattern", with(kmsg.NewPtrListTransactionsRequest(), func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = new("old.*") }))
	s.ask("by a bad pattern", with(kmsg.NewPtrListTransactionsRequest(), func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = new("(") }))
	s.ask("of a missing id", &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"missing"}})
	s.ask("of a missing id", &kmsg.EndTxnRequest{TransactionalID: "missing"})
	s.ask("with too long a timeout", &kmsg.InitProducerIDRequest{TransactionalID: new("x"), TransactionTimeoutMillis: 900_001, ProducerID: -1, ProducerEpoch: -1})
	s.ask("in a missing topic", &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{
		{ProducerID: 1, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "missing", Partitions: []int32{0}}}},
	}})
}
