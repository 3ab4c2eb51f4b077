import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.errors.UnsupportedVersionException;
import org.apache.kafka.common.serialization.StringDeserializer;

public class NotOffered {
    public static void main(String[] args) {
        String broker = System.getenv("BROKER");
        Map<String, Object> settings = Map.of("bootstrap.servers", broker, "group.id", "g", "group.protocol", "consumer");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("in"));
            consumer.poll(Duration.ofHours(1));
        } catch (UnsupportedVersionException e) {
            System.out.println("no KIP-848");
        }
    }
}
