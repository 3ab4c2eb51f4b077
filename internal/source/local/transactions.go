package local

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
	"topicfs/internal/source/local/txn"
	"topicfs/partition"
)

func (s *Store) newCoordinator() *txn.Coordinator {
	return txn.New(txn.Options{
		State: &s.state, Log: s.logOf, WithRoom: s.withRoom, NewProducerID: s.NewProducerID, AddPending: s.addPending,
		Wake: s.jobs.transactions.within, Now: s.now,
		MaxTimeout: millis(s.settings.TransactionMaxTimeoutMs), IDExpiration: millis(s.settings.TransactionalIDExpirationMs),
		Report: func(err error) {
			if s.checkOpen() == nil {
				s.report(state.FolderName, err)
			}
		},
	})
}

func (s *Store) logOf(id state.Partition) (*partition.Log, error) {
	t, err := s.find(id.Topic)
	if err == nil {
		err = source.CheckPartition(t, id.Number, fault.NotFound)
	}
	if err != nil {
		return nil, err
	}
	return t.parts()[id.Number].openForWriting()
}

// startTransactions comes after the leader epoch is known, since it may append markers.
func (s *Store) startTransactions(wasClean bool) {
	logs := map[state.Partition]*partition.Log{}
	for _, p := range s.allParts() {
		if log := p.log.Load(); log != nil {
			logs[p.id()] = log
		}
	}
	// Maintain may open a log as soon as Start has asked for it.
	s.jobs.transactions.running.Lock()
	defer s.jobs.transactions.running.Unlock()
	s.started.Store(true)
	s.txns.Start(logs, !wasClean && (len(logs) < s.partitions || len(s.broken) > 0))
}

func (s *Store) Transactions() source.TxnCoordinator { return clientTxns{s.txns, s} }

// clientTxns has a commit wait for the archive, where archive.sync asks for that.
type clientTxns struct {
	*txn.Coordinator
	store *Store
}

func (c clientTxns) End(caller source.TxnCaller, commit bool) (source.Producer, error) {
	if c.store.archive.writer == nil || !commit {
		return c.Coordinator.End(caller, commit)
	}
	// A request that is sent again no longer tells which topics were written to.
	topics := c.store.allTopics()
	if was, _ := c.Describe(caller.TransactionalID); was.State == source.TxnOngoing {
		topics = slices.DeleteFunc(topics, func(t *topic) bool { return was.Partitions[t.name] == nil })
	}
	next, err := c.Coordinator.End(caller, commit)
	if err != nil {
		return next, err
	}
	return next, c.store.awaitArchiveOf(topics)
}

func (s *Store) awaitArchiveOf(topics []*topic) error {
	for _, t := range topics {
		if t.Info().Settings.ArchiveSync {
			return t.awaitArchive(s.life, time.Now())
		}
	}
	return nil
}

func (s *Store) Transact(_ context.Context, all []source.TopicWrites, commit *source.GroupCommit) error {
	if err := s.archive.fenced(); err != nil {
		return err
	}
	files, err := s.txns.Begin()
	if err != nil {
		return err
	}
	var parts []*part
	var ids []state.Partition
	var topics []*topic
	if commit != nil {
		topics = append(topics, commit.Topic.(*topic))
	}
	for _, each := range all {
		topics = append(topics, each.Topic.(*topic))
		for _, w := range each.Writes {
			if p := each.Topic.(*topic).parts()[w.Partition]; p.committing.add(&files) {
				parts, ids = append(parts, p), append(ids, p.id())
			}
			w.Batches.JoinTransaction(files.Producer.ID, files.Producer.Epoch)
		}
	}
	for i := 0; i < len(all) && err == nil; i++ {
		all[i].Topic.(*topic).append(all[i].Writes, source.AppendOptions{})
		for _, w := range all[i].Writes {
			err = cmp.Or(err, w.Err)
		}
	}
	var earlier []<-chan struct{}
	for _, p := range parts {
		earlier = append(earlier, p.committing.underWay()...)
	}
	if err != nil {
		files.Abort(ids)
	} else {
		err = files.Commit(ids, func(tables *state.Tables, change *state.Change) error {
			if commit == nil {
				return nil
			}
			return commit.Topic.(*topic).moveGroup(tables, change, commit.Group, commit.To)
		})
	}
	for _, p := range parts {
		p.committing.remove(&files)
	}
	awaitAll(earlier)
	if err != nil {
		return err
	}
	return s.awaitArchiveOf(topics)
}

// committing is the files' transactions that are under way in a partition. They hold its readers back until their
// syncs are done. So a file's write waits for them before it returns, and its records can then be read.
type committing struct {
	count atomic.Int32
	mu    sync.Mutex
	ended map[*txn.Files]chan struct{}
}

// add reports false if the transaction is there already.
func (c *committing) add(files *txn.Files) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended[files] != nil {
		return false
	} else if c.ended == nil {
		c.ended = map[*txn.Files]chan struct{}{}
	}
	c.ended[files] = make(chan struct{})
	c.count.Add(1)
	return true
}

func (c *committing) remove(files *txn.Files) {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.ended[files])
	delete(c.ended, files)
	c.count.Add(-1)
}

func (c *committing) underWay() (ended []<-chan struct{}) {
	if c.count.Load() == 0 {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, each := range c.ended {
		ended = append(ended, each)
	}
	return ended
}

func awaitAll(ended []<-chan struct{}) {
	for _, each := range ended {
		<-each
	}
}
