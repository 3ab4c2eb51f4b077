package main

import (
	"bufio"
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"
)

//go:embed ToolRunner.java
var toolRunnerSource []byte

// A toolRunner is a JVM that stays up to run Kafka's tools.
type toolRunner struct {
	*server
	input  io.Writer
	output *bufio.Scanner
}

func (l *lab) startToolRunner() (*toolRunner, error) {
	var classpath bytes.Buffer
	source := l.newPath("ToolRunner") + ".java"
	if err := errors.Join(l.command(&classpath, l.kafkaScript, "classpath"), os.WriteFile(source, toolRunnerSource, 0o644)); err != nil {
		return nil, err
	}
	if version := regexp.MustCompile(`kafka-([\d.]+)/lib`).FindStringSubmatch(classpath.String()); version != nil {
		l.peerVersions = append(l.peerVersions, "Kafka "+version[1])
	}
	cmd := exec.Command("java", "-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-Duser.language=en",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", strings.TrimSpace(classpath.String()), source)
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return nil, err
	}
	s, err := l.startServer(cmd, func() bool { return true })
	return &toolRunner{server: s, input: input, output: bufio.NewScanner(output)}, err
}

// run returns the last line that a tool printed, which is its summary.
func (r *toolRunner) run(tool string, args ...string) (string, error) {
	if _, err := fmt.Fprintf(r.input, "org.apache.kafka.tools.%s\t%s\n", tool, strings.Join(args, "\t")); err != nil {
		return "", err
	}
	var last string
	for r.output.Scan() {
		if r.output.Text() == "done" {
			return last, nil
		}
		last = r.output.Text()
	}
	r.halt()
	return "", r.failure()
}

// A perfToolTopic is used through Kafka's own performance tools, and timed by their own clocks, which
// leave out starting up and joining a group.
type perfToolTopic struct{ *kafkaTopic }

func (t perfToolTopic) run(tool string, in *dataset, settings []string, args ...string) (string, error) {
	runner, err := t.broker.lab.kafkaTools()
	if err != nil {
		return "", err
	}
	args = append(args, "--bootstrap-server", t.broker.address, "--topic", t.name, "--num-records", strconv.Itoa(in.count))
	if tool == "ProducerPerformance" {
		return runner.run(tool, append(append(args, "--command-property"), settings...)...)
	}
	for _, setting := range settings {
		args = append(args, "--command-property", setting)
	}
	return runner.run(tool, args...)
}

// load gives the tool a sample of the values, from which it draws at random.
func (t perfToolTopic) load(in *dataset) (time.Duration, error) {
	var sample []byte
	for line := range bytes.Lines(in.first(2 * mib / in.valueBytes).data) {
		sample = append(sample, line[len(line)-1-in.valueBytes:]...)
	}
	path := t.broker.lab.newPath("payloads")
	if err := os.WriteFile(path, sample, 0o644); err != nil {
		return 0, err
	}
	defer func() { warn(os.Remove(path)) }()

	args := []string{"--payload-file", path, "--throughput", "-1"}
	if t.keyed {
		args = append(args, "--key-distribution", "range", "--record-key-range", strconv.Itoa(in.keys))
	}
	summary, err := t.run("ProducerPerformance", in, append(t.producerSettings(), "batch.size=262144", "buffer.memory=67108864"), args...)
	if err != nil {
		return 0, err
	}
	var sent int
	var rate float64
	if _, err := fmt.Sscanf(summary, "%d records sent, %f records/sec", &sent, &rate); err != nil || sent != in.count {
		return 0, fmt.Errorf("ProducerPerformance ended with %q", summary)
	}
	return time.Duration(float64(sent) / rate * float64(time.Second)), nil
}

func (t perfToolTopic) drain(in *dataset) (time.Duration, error) {
	summary, err := t.run("ConsumerPerformance", in, []string{"max.poll.records=10000", "fetch.max.wait.ms=10"}, "--fetch-size", "4194304")
	if err != nil {
		return 0, err
	}
	const recordsColumn, fetchMillisColumn = 4, 7
	if columns := strings.Split(summary, ", "); len(columns) > fetchMillisColumn && columns[recordsColumn] == strconv.Itoa(in.count) {
		millis, err := strconv.Atoi(columns[fetchMillisColumn])
		return time.Duration(max(millis, 1)) * time.Millisecond, err
	}
	return 0, fmt.Errorf("ConsumerPerformance ended with %q", summary)
}

// check can only count, since the tool chose the records.
func (t perfToolTopic) check(in *dataset, _ verifier) error {
	return t.awaitRecords(in.count)
}
