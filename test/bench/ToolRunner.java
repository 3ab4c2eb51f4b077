import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;

/**
 * Runs Kafka's tools one after another in one JVM, so that they are measured warm. Each line of input
 * is a class and its arguments, split by tabs; a line "done" follows each tool's output.
 */
public class ToolRunner {
    public static void main(String[] ignored) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t");
            Object arguments = Arrays.copyOfRange(words, 1, words.length);
            Class.forName(words[0]).getMethod("main", String[].class).invoke(null, arguments);
            System.out.println("done");
        }
    }
}
