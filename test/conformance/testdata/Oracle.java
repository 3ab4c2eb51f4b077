import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.*;

/** Kafka's own clients, as the judge of what a log holds. Usage: Oracle ADDRESS fill | read TOPIC... */
public class Oracle {
    static String address;
    static final Random random = new Random(1);
    static final long began = System.currentTimeMillis();
    static int sent;

    public static void main(String[] args) throws Exception {
        address = args[0];
        if (args[1].equals("fill")) {
            fill();
        } else {
            read(List.of(args).subList(2, args.length));
        }
        System.out.flush();
        Runtime.getRuntime().halt(0); // closing the producers would abort the open transaction
    }

    static KafkaProducer<byte[], byte[]> producer(String key, String value) {
        return new KafkaProducer<>(Map.of("bootstrap.servers", address, "batch.size", "900", key, value,
                "transaction.timeout.ms", "900000"), new ByteArraySerializer(), new ByteArraySerializer());
    }

    /** Sends records with nulls, empty fields, binary bytes, headers and timestamps out of order. */
    static void send(Producer<byte[], byte[]> producer, String topic, int partition, int count, boolean keyed) {
        for (int i = 0; i < count; i++, sent++) {
            byte[] key = keyed || i % 3 == 0 ? ("key" + random.nextInt(40)).getBytes() : i % 3 == 1 ? null : new byte[0];
            byte[] value = i % 17 == 5 ? null : i % 17 == 6 ? new byte[] {0, 10, -1} : ("value " + sent).repeat(i % 5).getBytes();
            var record = new ProducerRecord<>(topic, partition, began + sent * 20L + random.nextInt(300), key, value);
            if (i % 4 == 0) {
                record.headers().add("h", "x".getBytes()).add("h", null);
            }
            producer.send(record);
        }
        producer.flush();
    }

    static NewTopic topic(String name, int partitions, String... more) {
        var config = new HashMap<>(Map.of("internal.segment.bytes", "6000", "index.interval.bytes", "300"));
        for (int i = 0; i < more.length; i += 2) {
            config.put(more[i], more[i + 1]);
        }
        return new NewTopic(name, partitions, (short) 1).configs(config);
    }

    static void fill() throws Exception {
        Admin admin = Admin.create(Map.of("bootstrap.servers", address));
        admin.createTopics(List.of(topic("codecs", 5), topic("transactions", 1), topic("trimmed", 1), topic("doomed", 1),
                topic("stamped", 1, "message.timestamp.type", "LogAppendTime"), topic("preallocated", 1, "preallocate", "true"),
                topic("compacted", 1, "cleanup.policy", "compact", "min.cleanable.dirty.ratio", "0", "segment.ms", "600000"),
                topic("placed", 12))).all().get();

        var codecs = List.of("none", "gzip", "snappy", "lz4", "zstd");
        for (int i = 0; i < codecs.size(); i++) {
            try (var producer = producer("compression.type", codecs.get(i))) {
                send(producer, "codecs", i, 400, false);
            }
        }
        var plain = producer("enable.idempotence", "true");
        for (String topic : List.of("trimmed", "doomed", "stamped", "preallocated")) {
            send(plain, topic, 0, 400, false);
        }
        admin.deleteRecords(Map.of(new TopicPartition("trimmed", 0), RecordsToDelete.beforeOffset(233))).all().get();
        admin.deleteTopics(List.of("doomed")).all().get();
        for (int i = 0; i < 1000; i++) {
            byte[] key = Integer.toString(i * 7919, 36).repeat(1 + i % 4).concat(i % 5 == 0 ? "\u00e9" : "").getBytes("UTF-8");
            plain.send(new ProducerRecord<>("placed", key, key));
        }

        var first = producer("transactional.id", "first");
        var second = producer("transactional.id", "second");
        first.initTransactions();
        second.initTransactions();
        for (int round = 0; round < 6; round++) {
            first.beginTransaction();
            second.beginTransaction();
            for (var producer : List.of(first, second, plain, first)) {
                send(producer, "transactions", 0, 30, false);
                send(producer, "compacted", 0, 20, true);
            }
            if (round % 2 == 0) first.abortTransaction(); else first.commitTransaction();
            if (round % 3 == 2) second.abortTransaction(); else second.commitTransaction();
        }
        // The first append after the last markers rolls, which lets the cleaner at all before it.
        while (stableOffset(admin, "compacted") < 6 * 82) {
            Thread.sleep(50);
        }
        plain.send(new ProducerRecord<>("compacted", 0, began + 1_800_000, "last".getBytes(), "word".getBytes())).get();

        first.beginTransaction();
        send(first, "transactions", 0, 5, false);
        send(plain, "transactions", 0, 300, false); // held up by the open transaction, over several segments
    }

    static long stableOffset(Admin admin, String topic) throws Exception {
        var partition = new TopicPartition(topic, 0);
        return admin.listOffsets(Map.of(partition, OffsetSpec.latest()), new ListOffsetsOptions(IsolationLevel.READ_COMMITTED))
                .partitionResult(partition).get().offset();
    }

    static String show(byte[] bytes) {
        return bytes == null ? "null" : "x" + HexFormat.of().formatHex(bytes);
    }

    /** Prints each committed record, and the offsets that some times give. */
    static void read(List<String> topics) {
        var consumer = new KafkaConsumer<>(Map.of("bootstrap.servers", address, "isolation.level", "read_committed",
                "fetch.max.wait.ms", "10"), new ByteArrayDeserializer(), new ByteArrayDeserializer());
        for (String topic : topics) {
            for (PartitionInfo info : consumer.partitionsFor(topic)) {
                var partition = new TopicPartition(topic, info.partition());
                String path = topic + "/" + info.partition();
                consumer.assign(List.of(partition));
                consumer.seekToBeginning(List.of(partition));
                long end = consumer.endOffsets(List.of(partition)).get(partition);
                var times = new ArrayList<Long>();
                while (consumer.position(partition) < end) {
                    for (var record : consumer.poll(Duration.ofMillis(100))) {
                        var line = new StringBuilder(record.offset() + " " + record.timestamp() + " " + show(record.key()) + " " + show(record.value()));
                        for (Header header : record.headers()) {
                            line.append(" " + show(header.key().getBytes()) + "=" + show(header.value()));
                        }
                        System.out.println("record " + path + " " + line);
                        times.add(record.timestamp());
                    }
                }
                var tried = new TreeSet<>(List.of(1_000_000_000_000L, 4_000_000_000_000L));
                for (int i = 0; i < Math.min(times.size(), topic.equals("placed") ? 0 : 25); i++) {
                    tried.add(times.get(random.nextInt(times.size())) + random.nextInt(3) - 1);
                }
                for (long time : tried) {
                    var found = consumer.offsetsForTimes(Map.of(partition, time)).get(partition);
                    // With the log's start inside a segment, Kafka may look only at deleted records and give up.
                    if (found == null && topic.equals("trimmed") && time <= Collections.max(times)) {
                        continue;
                    }
                    System.out.println("time " + path + " " + time + " " + (found == null ? end : found.offset()));
                }
            }
        }
    }
}
