package listener

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

type (
	configEntry   = kmsg.DescribeConfigsResponseResourceConfig
	configSynonym = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym
	configChange  = kmsg.IncrementalAlterConfigsRequestResourceConfig
)

// settingAnswerBytes is what a setting adds to an answer, until it has been sent.
const settingAnswerBytes = 300

// configResource is a topic or a broker.
type configResource struct {
	kind kmsg.ConfigResourceType
	name string
}

func (c *conn) describeConfigs(ctx context.Context, request *kmsg.DescribeConfigsRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeConfigsResponse()
	keyOf := func(r kmsg.DescribeConfigsRequestResource) configResource {
		return configResource{r.ResourceType, r.ResourceName}
	}
	for asked := range eachOnce(request.Resources, keyOf) {
		answer := kmsg.DescribeConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		entries, err := c.configsOf(ctx, asked.ResourceType, asked.ResourceName)
		answer.ErrorCode, answer.ErrorMessage = c.refuse(asked.ResourceName, err)
		for _, entry := range entries {
			if request.IncludeSynonyms {
				entry.ConfigSynonyms = []configSynonym{{Name: entry.Name, Value: entry.Value, Source: entry.Source}}
			}
			if len(asked.ConfigNames) == 0 || slices.Contains(asked.ConfigNames, entry.Name) {
				answer.Configs = append(answer.Configs, entry)
			}
		}
		if !c.charge.add(ctx, 0, len(answer.Configs)*settingAnswerBytes) {
			return nil
		}
		response.Resources = append(response.Resources, answer)
	}
	return response
}

func (c *conn) configsOf(ctx context.Context, kind kmsg.ConfigResourceType, name string) ([]configEntry, error) {
	if kind == kmsg.ConfigResourceTypeBroker {
		if err := c.authorize(ctx, toDescribeBroker, theCluster); err != nil {
			return nil, err
		}
	}
	switch {
	case kind == kmsg.ConfigResourceTypeTopic:
		if err := checkTopicName(name); err != nil {
			return nil, err
		}
		topic, err := c.topic(ctx, name, toDescribeConfig)
		if err != nil {
			return nil, err
		}
		entries, err := topic.Config(ctx)
		return c.server.topicConfigs(entries), err
	case kind == kmsg.ConfigResourceTypeBroker && name == strconv.Itoa(nodeID):
		return c.server.brokerConfigs(), nil
	case kind == kmsg.ConfigResourceTypeBroker && name == "": // Kafka's dynamic defaults for all brokers, which topicfs lacks
		return nil, nil
	}
	return nil, fault.Invalid.Errorf("only topics and broker %d have settings", nodeID)
}

// describeSetting spells a value as Kafka does, since tools compare the text to see what has changed.
func describeSetting(entry settings.Entry) configEntry {
	valueType := settings.TypeOf(entry.Key)
	switch {
	case valueType == settings.List && entry.Value == settings.EmptyList:
		entry.Value = ""
	case valueType == settings.Double && !strings.Contains(entry.Value, "."):
		entry.Value += ".0"
	}
	return configEntry{Name: entry.Key, Value: &entry.Value, ConfigType: kmsg.ConfigType(valueType), Source: kmsg.ConfigSourceDefaultConfig}
}

// topicConfigs leaves out the settings that Kafka does not have, which tools would copy to a cluster that refuses them.
func (s *Server) topicConfigs(entries []settings.Entry) (configs []configEntry) {
	given := map[string]bool{}
	for _, entry := range s.settings.Entries() {
		given[entry.Key] = entry.Set
	}
	for _, entry := range entries {
		config := describeSetting(entry)
		switch {
		case !settings.IsTopicKey(entry.Key) || settings.IsWriterKey(entry.Key):
			continue
		case entry.Set:
			config.Source = kmsg.ConfigSourceDynamicTopicConfig
		case given[entry.Key]:
			config.Source = kmsg.ConfigSourceStaticBrokerConfig
		}
		configs = append(configs, config)
	}
	return configs
}

func (s *Server) brokerConfigs() (configs []configEntry) {
	number := func(name string, n int) configEntry {
		return configEntry{Name: name, Value: new(strconv.Itoa(n)), ConfigType: kmsg.ConfigTypeInt, Source: kmsg.ConfigSourceDefaultConfig}
	}
	folder := s.store.Traits().Folder
	configs = []configEntry{
		number("node.id", nodeID), number("broker.id", nodeID),
		number("max.connections", s.maxConnections), number("socket.request.max.bytes", maxProduceBytes),
		{Name: "log.dirs", Value: &folder, ConfigType: kmsg.ConfigTypeList, Source: kmsg.ConfigSourceStaticBrokerConfig},
	}
	for _, entry := range s.settings.BrokerEntries() {
		config := describeSetting(entry)
		if entry.Set {
			config.Source = kmsg.ConfigSourceStaticBrokerConfig
		}
		configs = append(configs, config)
	}
	for i := range configs {
		configs[i].ReadOnly = true
	}
	return configs
}

// alterConfigs replaces all that a topic has set. It keeps the settings that describeConfigs hides, which a tool could not send back.
func (c *conn) alterConfigs(ctx context.Context, request *kmsg.AlterConfigsRequest) kmsg.Response {
	response := kmsg.NewPtrAlterConfigsResponse()
	keyOf := func(r kmsg.AlterConfigsRequestResource) configResource {
		return configResource{r.ResourceType, r.ResourceName}
	}
	for asked, err := range eachOnce(request.Resources, keyOf) {
		changes := make([]configChange, len(asked.Configs))
		for i, entry := range asked.Configs {
			changes[i] = configChange{Name: entry.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: entry.Value}
		}
		if err == nil {
			err = c.reconfigure(ctx, keyOf(asked), request.ValidateOnly, func(config map[string]string) error {
				maps.DeleteFunc(config, func(key, _ string) bool { return !settings.IsWriterKey(key) })
				return c.server.changeConfigs(config, changes)
			})
		}
		answer := kmsg.AlterConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		answer.ErrorCode, answer.ErrorMessage = c.refuse(asked.ResourceName, err)
		response.Resources = append(response.Resources, answer)
	}
	return response
}

func (c *conn) incrementalAlterConfigs(ctx context.Context, request *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	response := kmsg.NewPtrIncrementalAlterConfigsResponse()
	keyOf := func(r kmsg.IncrementalAlterConfigsRequestResource) configResource {
		return configResource{r.ResourceType, r.ResourceName}
	}
	for asked, err := range eachOnce(request.Resources, keyOf) {
		if err == nil {
			err = c.reconfigure(ctx, keyOf(asked), request.ValidateOnly, func(config map[string]string) error {
				return c.server.changeConfigs(config, asked.Configs)
			})
		}
		answer := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		answer.ErrorCode, answer.ErrorMessage = c.refuse(asked.ResourceName, err)
		response.Resources = append(response.Resources, answer)
	}
	return response
}

func (c *conn) reconfigure(ctx context.Context, r configResource, validateOnly bool, alter func(map[string]string) error) error {
	if r.kind != kmsg.ConfigResourceTypeTopic {
		if err := c.authorize(ctx, toAlterBroker, theCluster); err != nil {
			return err
		}
		return fault.Invalid.Errorf("only a topic's settings can be changed by a client").
			Remedy("edit the file that topicfs was given with --config, and run topicfs reload")
	}
	if _, err := c.topic(ctx, r.name, toAlterConfig); err != nil {
		return err
	}
	return invalidAs(kerr.InvalidConfig, c.server.store.Reconfigure(ctx, r.name, validateOnly, alter))
}

func setConfig(config map[string]string, key string, value *string) (err error) {
	if value == nil {
		return errInvalid(kerr.InvalidConfig, "the setting %q has no value", key)
	}
	config[key], err = settings.Normalize(key, *value)
	return invalidAs(kerr.InvalidConfig, err)
}

func (s *Server) changeConfigs(config map[string]string, changes []configChange) error {
	for change, err := range eachOnce(changes, func(change configChange) string { return change.Name }) {
		if err != nil {
			return fmt.Errorf("the setting %q: %w", change.Name, err)
		}
		if err := s.changeConfig(config, change); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) changeConfig(config map[string]string, change configChange) error {
	switch {
	case change.Op == kmsg.IncrementalAlterConfigOpDelete:
		delete(config, change.Name)
		return nil
	case change.Value == nil:
		return errInvalid(kerr.InvalidRequest, "the setting %q has no value", change.Name)
	case change.Op == kmsg.IncrementalAlterConfigOpSet:
		return setConfig(config, change.Name, change.Value)
	case change.Op != kmsg.IncrementalAlterConfigOpAppend && change.Op != kmsg.IncrementalAlterConfigOpSubtract:
		return errInvalid(kerr.InvalidRequest, "%d is no operation on a setting", change.Op)
	}
	entries := s.settings.TopicEntries(config)
	i := slices.IndexFunc(entries, func(e settings.Entry) bool { return e.Key == change.Name })
	if i < 0 || settings.TypeOf(change.Name) != settings.List {
		return fault.Invalid.Errorf("the setting %q is not a list", change.Name)
	}
	items, named := settings.Items(entries[i].Value), settings.Items(strings.ReplaceAll(*change.Value, " ", ""))
	if change.Op == kmsg.IncrementalAlterConfigOpAppend {
		items = distinct(append(items, named...))
	} else {
		items = slices.DeleteFunc(items, func(item string) bool { return slices.Contains(named, item) })
	}
	return setConfig(config, change.Name, new(strings.Join(items, ",")))
}
