// Goreaders follows partition 0 of some topics with one of Go's Kafka clients, and prints a line for
// each record: the limit on a fetch's bytes, the topic and the offset. It is a module of its own so
// that topicfs does not depend on these clients.
//
//	BROKER=host:port LIMITS='1 1000000' goreaders franz-go|sarama|kafka-go TOPIC...
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
)

const maxWait = 200 * time.Millisecond

// A follower returns only with an error.
type follower func(broker, topic string, limit int32, got func(offset int64)) error

func main() {
	follow := map[string]follower{"franz-go": withFranzGo, "sarama": withSarama, "kafka-go": withKafkaGo}[os.Args[1]]
	failed := make(chan error)
	for text := range strings.FieldsSeq(os.Getenv("LIMITS")) {
		limit, err := strconv.ParseInt(text, 10, 32)
		if err != nil {
			log.Fatal(err)
		}
		for _, topic := range os.Args[2:] {
			go func() {
				failed <- follow(os.Getenv("BROKER"), topic, int32(limit), func(offset int64) { fmt.Println(limit, topic, offset) })
			}()
		}
	}
	log.Fatal(<-failed)
}

func withFranzGo(broker, topic string, limit int32, got func(int64)) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(broker), kgo.ConsumeTopics(topic), kgo.FetchMaxPartitionBytes(limit), kgo.FetchMaxWait(maxWait))
	for err == nil {
		fetches := client.PollFetches(context.Background())
		fetches.EachRecord(func(record *kgo.Record) { got(record.Offset) })
		err = fetches.Err()
	}
	return err
}

func withSarama(broker, topic string, limit int32, got func(int64)) error {
	config := sarama.NewConfig()
	config.Consumer.Fetch.Default, config.Consumer.MaxWaitTime, config.Consumer.Retry.Backoff = limit, maxWait, maxWait
	consumer, err := sarama.NewConsumer([]string{broker}, config)
	if err != nil {
		return err
	}
	partition, err := consumer.ConsumePartition(topic, 0, sarama.OffsetOldest)
	if err != nil {
		return err
	}
	for message := range partition.Messages() {
		got(message.Offset)
	}
	return fmt.Errorf("sarama has given up on %s", topic)
}

func withKafkaGo(broker, topic string, limit int32, got func(int64)) error {
	// Its wait is also its deadline for the answer, and it keeps only a quarter for a slow machine.
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{broker}, Topic: topic, MinBytes: 1, MaxBytes: int(limit), MaxWait: 10 * maxWait})
	for {
		message, err := reader.ReadMessage(context.Background())
		if err != nil {
			return err
		}
		got(message.Offset)
	}
}
