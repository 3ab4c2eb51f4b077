package engine

import (
	"context"
	"errors"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/local"
)

// Admin is plumbing for serving Kafka's clients. It needs a writable data folder.
func (e *Engine) Admin() (source.Admin, error) {
	store, isLocal := e.source.(*local.Store)
	if !isLocal || store.Traits().ReadOnly {
		return nil, fault.NotPermitted.Errorf("only a writable data folder of topicfs's own can be served to Kafka's clients")
	}
	return admin{store, e}, nil
}

type admin struct {
	*local.Store
	engine *Engine
}

func (admin) CheckTopicName(name string) error { return checkName("topic", name) }

func (a admin) CheckNewTopic(ctx context.Context, name string) error {
	if err := checkName("topic", name); err != nil {
		return err
	}
	if _, err := a.Topic(ctx, name); !errors.Is(err, fault.NotFound) {
		return fault.Exists.Errorf("there is a topic %q already", name)
	}
	return a.engine.checkCollision(ctx, name)
}

func (a admin) CreateTopic(ctx context.Context, name string, access Access, partitions int, config map[string]string) (id [16]byte, err error) {
	if err := a.CheckNewTopic(ctx, name); err != nil {
		return id, err
	}
	return a.CreateConfigured(name, access, partitions, config)
}
