import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class RoundTrip {
    public static void main(String[] args) throws Exception {
        String broker = System.getenv("BROKER");
        try (var producer = new KafkaProducer<>(Map.of("bootstrap.servers", broker), new StringSerializer(), new StringSerializer())) {
            for (int i = 1; i <= 3; i++) {
                producer.send(new ProducerRecord<>("out", "k" + i, "v" + i)).get();
            }
        }
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", broker, "group.id", "g", "auto.offset.reset", "earliest"));
        for (String protocol : args) {
            settings.put("group.protocol", protocol);
        }
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("in"));
            for (String value = ""; !value.equals("last"); ) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    value = record.value();
                    System.out.println(value);
                }
            }
        }
    }
}
