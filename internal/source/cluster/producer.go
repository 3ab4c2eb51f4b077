package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/source"
)

// producer is an idempotent producer's identity. It serves one Append at a time and
// has one batch in flight for each partition, so a batch sent again is stored once
// and no batch can overtake another.
type producer struct {
	id        int64
	epoch     int16
	sequences map[*partition]*sequence
	borrowed  bool // the id is the caller's, so no other Append may use it
}

// sequence numbers a producer's records in one partition.
type sequence struct {
	epoch int16
	next  int32
}

// restart begins a new epoch. The broker then refuses any batch of the old one that is still on its way.
func (s *sequence) restart() { *s = sequence{epoch: s.epoch + 1} }

func (s *sequence) advance(records int) {
	s.next = int32((int64(s.next) + int64(records)) & math.MaxInt32)
}

func (p *producer) sequenceOf(of *partition) *sequence {
	if p.sequences[of] == nil {
		p.sequences[of] = &sequence{epoch: p.epoch}
	}
	return p.sequences[of]
}

// producerFor returns an idle producer or a new one, unless the write has an ExpectedEnd.
//
// Kafka has no conditional append, but it stores a producer's batch only if its sequence follows the last one.
// So such a write goes under the caller's producer id, with its offset as its sequence. If a killed
// process has left the same write on its way, the broker stores only one of the two.
func (t *topic) producerFor(ctx context.Context, writes []source.Write, opts source.AppendOptions) (*producer, error) {
	if len(writes) == 1 && writes[0].ExpectedEnd != nil {
		at := &sequence{next: int32(*writes[0].ExpectedEnd & math.MaxInt32)}
		return &producer{id: opts.ProducerID, sequences: map[*partition]*sequence{t.partition(writes[0].Partition): at}, borrowed: true}, nil
	}
	if idle := t.source.takeProducer(); idle != nil {
		return idle, nil
	}
	return t.newProducer(ctx)
}

func (s *Source) takeProducer() (taken *producer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.idleProducers) - 1; last >= 0 {
		taken, s.idleProducers = s.idleProducers[last], s.idleProducers[:last]
	}
	return taken
}

// NewProducerID implements source.ConditionalAppender.
func (t *topic) NewProducerID(ctx context.Context) (int64, error) {
	p, err := t.newProducer(ctx)
	if err != nil {
		return 0, err
	}
	return p.id, nil
}

func (t *topic) newProducer(ctx context.Context) (made *producer, err error) {
	s := t.source
	err = s.call(ctx, "get a producer id, so nothing was stored", func(ctx context.Context) error {
		resp, err := ask(ctx, s.anyBroker, kmsg.NewPtrInitProducerIDRequest())
		made = &producer{id: resp.ProducerID, epoch: resp.ProducerEpoch, sequences: map[*partition]*sequence{}}
		err = cmp.Or(err, kerr.ErrorForCode(resp.ErrorCode))
		if errors.Is(err, kerr.ClusterAuthorizationFailed) { // the answer to a user who may write to no topic at all
			missing := lacking(kerr.TopicAuthorizationFailed, "Write", t.name)
			return fmt.Errorf("%w (and before Kafka 2.8, IdempotentWrite on the cluster)", missing)
		}
		return err
	})
	return made, err
}

// returnProducer keeps an identity for the next Append, unless it is borrowed, runs short of epochs, or has met very many partitions.
func (s *Source) returnProducer(p *producer, used []*delivery) {
	const maxPartitions = 1 << 16
	for _, d := range used {
		if p.borrowed || d.sequence.epoch > math.MaxInt16/2 || len(p.sequences) > maxPartitions {
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idleProducers = append(s.idleProducers, p)
}
