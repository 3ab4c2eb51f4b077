package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// serverJVMFlags are the heap and collector that Kafka's own start script sets.
const serverJVMFlags = "-Xms1g -Xmx1g -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 -XX:MaxInlineLevel=15"

// A kafkaBroker is a cluster of one.
type kafkaBroker struct {
	lab          *lab
	dir, address string
	jvmFlags     string // empty for those of scripts/kafka.sh, which start quickest
}

func (l *lab) startKafka(jvmFlags string, properties ...string) (*kafkaBroker, error) {
	b := &kafkaBroker{lab: l, dir: l.newPath("kafka"), jvmFlags: jvmFlags}
	l.atClose(b.kill)
	var address bytes.Buffer
	err := b.script(l.ctx, &address, "start", properties...)
	b.address = strings.TrimSpace(address.String())
	return b, err
}

// startWarmKafka starts the broker that the rows share, and works it until the JIT has had its say.
func (l *lab) startWarmKafka() (*kafkaBroker, error) {
	b, err := l.startKafka(serverJVMFlags,
		"log.segment.delete.delay.ms=100", "log.cleaner.backoff.ms=1000", "log.cleaner.dedupe.buffer.size="+strconv.Itoa(cleanerMapBytes))
	if err != nil {
		return nil, err
	}
	in, err := l.plainRecords()
	if err != nil {
		return nil, err
	}
	log.Print("warming Kafka up")
	in = in.first(l.scaled(1_000_000))
	for started := time.Now(); time.Since(started) < l.scaledTime(20*time.Second); {
		t, err := b.createTopic(spec{}, nil)
		if err != nil {
			return nil, err
		}
		_, loadErr := perfToolTopic{t}.load(in)
		_, drainErr := perfToolTopic{t}.drain(in)
		_, singleErr := writeOneByOne(t, in, 1, l.scaledTime(2*time.Second))
		if err := errors.Join(loadErr, drainErr, singleErr, t.remove()); err != nil {
			return nil, err
		}
	}
	return b, nil
}

func (b *kafkaBroker) script(ctx context.Context, out io.Writer, command string, args ...string) error {
	cmd := exec.CommandContext(ctx, b.lab.kafkaScript, append([]string{command, b.dir}, args...)...)
	cmd.Env = append(os.Environ(), "KAFKA_OWNER_PID="+strconv.Itoa(os.Getpid()), "KAFKA_JVM_FLAGS="+b.jvmFlags)
	cmd.Stdout = out
	return runQuietly(cmd)
}

// kill works after an interrupt too.
func (b *kafkaBroker) kill() {
	if _, err := os.Stat(b.dir); err == nil {
		warn(errors.Join(b.script(context.Background(), nil, "kill"), os.RemoveAll(b.dir)))
	}
}

func (b *kafkaBroker) file(elements ...string) string {
	return filepath.Join(b.dir, "1", filepath.Join(elements...))
}

func (b *kafkaBroker) pid() (int, error) {
	content, err := os.ReadFile(b.file("pid"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(content)))
}

func (b *kafkaBroker) client(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(b.address))...)
}

func (b *kafkaBroker) admin(work func(*kadm.Client) error) error {
	client, err := b.client()
	if err != nil {
		return err
	}
	defer client.Close()
	return work(kadm.NewClient(client))
}

// createTopic returns once every partition has a leader, so that no client's time goes on waiting for one.
func (b *kafkaBroker) createTopic(need spec, settings map[string]string) (*kafkaTopic, error) {
	t := &kafkaTopic{spec: need, broker: b, name: b.lab.newName("topic")}
	configs := map[string]*string{}
	for key, value := range settings {
		configs[key] = &value
	}
	if need.synced {
		configs["flush.messages"] = new("1")
	}
	err := b.admin(func(admin *kadm.Client) error {
		_, err := admin.CreateTopic(b.lab.ctx, int32(max(need.partitions, 1)), 1, configs, t.name)
		return err
	})
	if err != nil {
		return nil, err
	}
	return t, t.awaitRecords(0)
}

// kafkaSystem is the shared broker with one of its clients.
func (l *lab) kafkaSystem(name string) system {
	return system{name, func(need spec) (topic, error) {
		b, err := l.kafka()
		if err != nil {
			return nil, err
		}
		t, err := b.createTopic(need, nil)
		if name == kafkaTools {
			return perfToolTopic{t}, err
		}
		return t, err
	}}
}
