// Command bench measures topicfs beside its peers. Run it through scripts/bench.sh.
//
// Every contender gets the same records and the same durability: unless a row says that it syncs, a
// write is acknowledged once the server has handed it to the page cache. Contenders take turns, round
// after round, and each figure is a median. What is read back is compared with what was written.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"topicfs/test/bench/report"
)

type options struct {
	topicfs, kafkaScript string
	scratch, out         string
	scale                float64
	rounds               int
	noPeers              bool
}

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func run(ctx context.Context) error {
	// The servers that are written in Go are this program again, each in a process of its own.
	switch {
	case len(os.Args) == 3 && os.Args[1] == serveIdleCommand:
		return serveIdleFUSE(ctx, os.Args[2])
	case len(os.Args) == 4 && os.Args[1] == serveDelayCommand:
		return serveDelay(ctx, os.Args[2], os.Args[3])
	case len(os.Args) == 5 && os.Args[1] == serveNATSCommand:
		return serveNATS(ctx, os.Args[2], os.Args[3], os.Args[4])
	}

	opts := parseFlags()
	if opts.scale <= 0 || opts.rounds < 1 {
		return errors.New("-scale and -rounds must be positive")
	}
	chosen, err := chooseRows(flag.Args())
	if err != nil {
		return err
	}
	l, err := newLab(ctx, opts)
	if err != nil {
		return err
	}
	defer l.close()

	started := time.Now()
	for _, row := range chosen {
		if err := l.runRow(row); err != nil {
			return err
		}
	}
	l.report.Setting = describeRun(l, time.Since(started))
	if err := l.report.Save(opts.out); err != nil {
		return err
	}
	fmt.Print(l.report.Markdown())
	log.Printf("\nsaved %s and %s in %s", report.MarkdownFile, report.ChartFile, opts.out)
	if len(l.report.Failures) > 0 {
		return fmt.Errorf("%d measurements failed", len(l.report.Failures))
	}
	return nil
}

func parseFlags() options {
	var opts options
	flag.StringVar(&opts.topicfs, "topicfs", "topicfs", "the `binary` to measure")
	flag.StringVar(&opts.kafkaScript, "kafka-script", "scripts/kafka.sh", "the `script` that runs Kafka")
	flag.StringVar(&opts.scratch, "dir", "/var/tmp", "a `folder` on the disk to measure, with 30 GiB free")
	flag.StringVar(&opts.out, "out", ".", "the `folder` for the results")
	flag.Float64Var(&opts.scale, "scale", 1, "multiplies every size and time; 0.02 makes a smoke run")
	flag.IntVar(&opts.rounds, "rounds", 5, "how many runs each median is taken over")
	flag.BoolVar(&opts.noPeers, "no-peers", false, "leave out Kafka, Redis and NATS")
	flag.Usage = func() {
		out := flag.CommandLine.Output()
		fmt.Fprint(out, "usage: scripts/bench.sh [FLAG...] [ROW...]\n\nA missed target is reported; only a failed measurement exits 1.\n\nRows (default all):\n")
		for _, row := range rows() {
			fmt.Fprintf(out, "  %-11s %s\n", row.name, row.about)
		}
		fmt.Fprintln(out, "\nFlags:")
		flag.PrintDefaults()
	}
	flag.Parse()
	return opts
}

// A row is a piece of the benchmark that can be run alone.
type row struct {
	name, about string
	run         func(*lab) error
}

// rows lists those that share the 10 GiB log last, so that it crowds no other row's page cache.
func rows() []row {
	return []row{
		{"bulk", "append and read 100-byte records", bulkRow},
		{"keyed", "append keyed records over 16 partitions", keyedRow},
		{"1k", "append and read 1 KiB records", kibibyteRow},
		{"zstd", "append and read with zstd", zstdRow},
		{"cold", "read from a cold page cache", coldRow},
		{"cluster", "append and read through a mounted broker, against kcat", clusterRow},
		{"copy", "topicfs copy, against cp and a pipe of two kcats", copyRow},
		{"jsonl", "append and read .jsonl", jsonlRow},
		{"decoded", "read Avro as .decoded, against Python's deserializer", decodedRow},
		{"pipeline", "consume --output, against a plain copy", pipelineRow},
		{"jobs", "consume --jobs 64, against xargs -P 64", jobsRow},
		{"allocs", "the daemon's allocations for each record", allocationsRow},
		{"single", "one acknowledged write at a time", singleRow},
		{"reread", "wc, mawk and Python on a closed range, a closed part and log", rereadRow},
		{"filters", "the CPU of mawk, sed and grep writing to append", filtersRow},
		{"requests", "the requests that cat keys/K takes", requestsRow},
		{"duckdb", "DuckDB on a merged log.jsonl, with one thread and two", duckDBRow},
		{"echo", "an echo >> loop", echoRow},
		{"sync", "16 writers that sync every record", syncRow},
		{"latency", "from a write to a blocked read", latencyRow},
		{"listener", "Kafka's clients against topicfs serve and against Kafka", listenerRow},
		{"acks", "the same with acks=all, and Kafka with flush.messages=1 too", acksAllRow},
		{"txn", "small transactions, against Kafka with flush.messages=1", transactionsRow},
		{"ready", "how soon topicfs serve answers a client", readyRow},
		{"readers", "what 500 blocked readers cost", readersRow},
		{"segments", "segments/ by read and by sendfile", segmentsRow},
		{"compaction", "the cleaner's speed and memory, and appends meanwhile", compactionRow},
		{"pack", "the disk that lines written singly take, once packed", packRow},
		{"keys", "keys/K among a million keys", keysRow},
		{"history", "history/KEY, against a bulk read", historyRow},
		{"incident", "five minutes of three topics, and erasing a record, in 10 GiB", incidentRow},
		{"archive", "an archive in MinIO, 20 ms away: lag, a restore of 10 GiB, and cold reads", archiveRow},
		{"tail", "tail -n 10 on a 16-partition topic of 5 GiB", topicTailRow},
		{"memory", "the daemon's memory through 10 GiB", memoryRow},
		{"lookup", "a record by offset or time, and tail -n 10, in 10 GiB", lookupRow},
		{"takeover", "how long callers pause for a reload and a crash, with 10 GiB", takeoverRow},
		{"mount", "start time, idle memory and idle CPU with 10 GiB", mountRow},
		{"copy-memory", "the memory of topicfs copy, with 1 and 10 GiB", copyMemoryRow},
	}
}

func chooseRows(names []string) ([]row, error) {
	all := rows()
	for _, name := range names {
		if !slices.ContainsFunc(all, func(r row) bool { return r.name == name }) {
			return nil, fmt.Errorf("no row is named %q; flags go before rows, and -help lists both", name)
		}
	}
	return slices.DeleteFunc(all, func(r row) bool { return len(names) > 0 && !slices.Contains(names, r.name) }), nil
}
