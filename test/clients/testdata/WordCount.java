import java.io.File;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/** Counts the words of the topic text into the topic counts, until a file named stop appears. */
public class WordCount {
    public static void main(String[] args) throws Exception {
        var builder = new StreamsBuilder();
        builder.<String, String>stream("text")
            .flatMapValues(line -> List.of(line.split(" ")))
            .groupBy((key, word) -> word)
            .count()
            .toStream()
            .mapValues(count -> count.toString())
            .to("counts");

        var settings = new Properties();
        settings.put("bootstrap.servers", System.getenv("BROKER"));
        settings.put("application.id", "wordcount");
        settings.put("state.dir", "state");
        settings.put("commit.interval.ms", 100);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        if (args.length > 0) {
            settings.put("processing.guarantee", args[0]);
            // A killed instance's successor then takes its place at once.
            settings.put("group.instance.id", "only");
            settings.put("reconnect.backoff.max.ms", 100);
            settings.put("retry.backoff.max.ms", 100);
        }
        var streams = new KafkaStreams(builder.build(), settings);
        streams.start();
        while (!new File("stop").exists() && !streams.state().hasStartedOrFinishedShuttingDown()) {
            Thread.sleep(50);
        }
        // Otherwise the next run waits for this member's session to end.
        streams.close(CloseOptions.groupMembershipOperation(
            CloseOptions.GroupMembershipOperation.LEAVE_GROUP));
    }
}
