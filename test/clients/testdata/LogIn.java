import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.serialization.StringSerializer;

public class LogIn {
    public static void main(String[] logins) throws Exception {
        for (String login : logins) {
            String[] fields = login.split(" ");
            String module = fields[2].equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
            Map<String, Object> settings = Map.of(
                "bootstrap.servers", fields[0], "security.protocol", fields[1], "sasl.mechanism", fields[2],
                "sasl.jaas.config", "org.apache.kafka.common.security." + module + " required username=\"ann\" password=\"" + fields[3] + "\";",
                "ssl.truststore.type", "PEM", "ssl.truststore.location", "ca.crt");
            try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
                producer.send(new ProducerRecord<>("logins", login)).get();
            } catch (ExecutionException e) {
                System.out.println(e.getCause() instanceof SaslAuthenticationException ? "refused" : e);
            }
        }
    }
}
