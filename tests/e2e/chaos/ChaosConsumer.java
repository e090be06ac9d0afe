import java.io.BufferedOutputStream;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The Java consumer of a chaos run. consumer.py describes its input and output. */
public final class ChaosConsumer {
    private ChaosConsumer() {}

    public static void main(String[] arguments) {
        var settings = new HashMap<String, Object>();
        for (String pair : List.of(arguments).subList(2, arguments.length)) {
            String[] parts = pair.split("=", 2);
            settings.put(parts[0], parts[1]);
        }
        var bytes = new ByteArrayDeserializer();
        var buffered = new BufferedOutputStream(new FileOutputStream(FileDescriptor.out));
        var out = new PrintStream(buffered, false, StandardCharsets.UTF_8);
        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            consumer.assign(IntStream.range(0, Integer.parseInt(arguments[1]))
                    .mapToObj(partition -> new TopicPartition(arguments[0], partition))
                    .toList());
            // This flushes, and fails once the run has stopped reading.
            while (!out.checkError()) {
                for (var record : consumer.poll(Duration.ofMillis(200))) {
                    String key = new String(record.key(), StandardCharsets.UTF_8);
                    String value = HexFormat.of().formatHex(record.value());
                    out.println(record.partition() + " " + record.offset() + " " + key + " " + value);
                }
            }
        }
    }
}
