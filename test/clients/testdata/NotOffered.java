import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.errors.UnsupportedVersionException;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;

public class NotOffered {
    public static void main(String[] args) throws Exception {
        String broker = System.getenv("BROKER");
        try (var consumer = new KafkaShareConsumer<>(Map.of("bootstrap.servers", broker, "group.id", "g"), new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("in"));
            while (true) {
                consumer.poll(Duration.ofMillis(100));
            }
        } catch (UnsupportedVersionException e) {
            System.out.println("no share groups");
        }

        var builder = new StreamsBuilder();
        builder.stream("in");
        var settings = new StreamsConfig(Map.of("bootstrap.servers", broker, "application.id", "s", "group.protocol", "streams", "state.dir", "state"));
        try (var streams = new KafkaStreams(builder.build(), settings)) {
            streams.start();
            while (streams.state() != KafkaStreams.State.ERROR) {
                Thread.sleep(20);
            }
            System.out.println("no streams groups");
        }

        try (var admin = Admin.create(Map.of("bootstrap.servers", broker))) {
            var limit = new ClientQuotaAlteration(new ClientQuotaEntity(Map.of("user", "ann")), List.of(new ClientQuotaAlteration.Op("producer_byte_rate", 1.0)));
            admin.alterClientQuotas(List.of(limit)).all().whenComplete((none, e) -> System.out.println(e.getMessage())).toCompletionStage()
                .exceptionally(e -> null).toCompletableFuture().join();
        }
    }
}
