import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Does what goreaders does, and also says when its position has reached a log's end. */
public class Follow {
    public static void main(String[] topics) {
        for (String limit : System.getenv("LIMITS").split(" ")) {
            new Thread(() -> follow(limit, topics)).start();
        }
    }

    static void follow(String limit, String[] topics) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", System.getenv("BROKER"), "max.partition.fetch.bytes", limit,
            "fetch.max.wait.ms", 100, "auto.offset.reset", "none");
        var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        var partitions = Arrays.stream(topics).map(topic -> new TopicPartition(topic, 0)).toList();
        consumer.assign(partitions);
        consumer.seekToBeginning(partitions);
        var ends = consumer.endOffsets(partitions);
        while (true) {
            for (var record : consumer.poll(Duration.ofMillis(100))) {
                System.out.println(limit + " " + record.topic() + " " + record.offset());
            }
            for (var partition : partitions) {
                if (ends.remove(partition, consumer.position(partition))) {
                    System.out.println(limit + " " + partition.topic() + " end");
                }
            }
        }
    }
}
