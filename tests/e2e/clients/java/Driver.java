import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Drives Apache Kafka's Java client, 3.6 or later. ../README.md has the command line. */
public final class Driver {
    private static final String OPTION = "option.";
    private static final String NULL = "-";

    private final Map<String, String> settings = new HashMap<>();

    private Driver(List<String> arguments) {
        for (String argument : arguments) {
            String[] pair = argument.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
    }

    public static void main(String[] arguments) throws IOException {
        Driver driver = new Driver(List.of(arguments).subList(1, arguments.length));
        switch (arguments[0]) {
            case "produce" -> driver.produce();
            case "consume" -> driver.consume();
            default -> throw new IllegalArgumentException("unknown mode " + arguments[0]);
        }
    }

    private void produce() throws IOException {
        long timeout = Long.parseLong(settings.get("timeout_ms"));
        Map<String, Object> config = new HashMap<>();
        if (!settings.containsKey("defaults")) {
            config.put("enable.idempotence", "true");
            config.put("compression.type", settings.get("codec"));
            config.put("batch.size", settings.get("batch_bytes"));
            config.put("linger.ms", "50");
            config.put("delivery.timeout.ms", Long.toString(timeout));
            config.put("request.timeout.ms", Long.toString(timeout / 2));
        }
        String transactionalId = settings.get("transactional_id");
        if (transactionalId != null) {
            config.put("transactional.id", transactionalId);
        }
        var script = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(complete(config), bytes, bytes)) {
            if (transactionalId != null) {
                producer.initTransactions();
            }
            int sent = 0;
            for (String line = script.readLine(); line != null; line = script.readLine()) {
                String[] words = line.split(" ", -1);
                try {
                    switch (words[0]) {
                        case "send" -> send(producer, sent++, words);
                        case "flush" -> producer.flush();
                        case "begin" -> producer.beginTransaction();
                        case "commit" -> producer.commitTransaction();
                        case "abort" -> producer.abortTransaction();
                        default -> throw new IOException("unknown command " + words[0]);
                    }
                } catch (RuntimeException error) {
                    emit("error " + words[0] + ": " + error);
                }
            }
        }
    }

    private void send(KafkaProducer<byte[], byte[]> producer, int index, String[] words) {
        var record = new ProducerRecord<>(
                settings.get("topic"), Integer.valueOf(words[1]), decode(words[2]), decode(words[3]));
        Callback report = (metadata, error) ->
                emit(error == null ? "acked " + index + " " + metadata.offset() : "failed " + index + " " + error);
        try {
            producer.send(record, report);
        } catch (RuntimeException error) {
            report.onCompletion(null, error);
        }
    }

    private void consume() {
        Map<String, Object> config = new HashMap<>();
        config.put("isolation.level", settings.get("isolation"));
        config.put("auto.offset.reset", "none");
        List<TopicPartition> partitions = Arrays.stream(settings.get("partitions").split(","))
                .map(number -> new TopicPartition(settings.get("topic"), Integer.parseInt(number)))
                .toList();
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(complete(config), bytes, bytes)) {
            consumer.assign(partitions);
            partitions.forEach(partition -> consumer.seek(partition, Long.parseLong(settings.get("offset"))));
            Map<TopicPartition, Long> positions = new HashMap<>();
            while (true) {
                try {
                    poll(consumer, positions);
                } catch (RuntimeException error) {
                    emit("error " + error);
                }
            }
        }
    }

    private static void poll(KafkaConsumer<byte[], byte[]> consumer, Map<TopicPartition, Long> positions) {
        for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(100))) {
            emit("record " + record.partition() + " " + record.offset() + " "
                    + encode(record.key()) + " " + encode(record.value()));
        }
        for (TopicPartition partition : consumer.assignment()) {
            Long position = consumer.position(partition);
            if (!position.equals(positions.put(partition, position))) {
                emit("position " + partition.partition() + " " + position);
            }
        }
    }

    /** Adds the address and the caller's own properties, which win. */
    private Map<String, Object> complete(Map<String, Object> config) {
        config.put("bootstrap.servers", settings.get("bootstrap"));
        settings.forEach((name, value) -> {
            if (name.startsWith(OPTION)) {
                config.put(name.substring(OPTION.length()), value);
            }
        });
        return config;
    }

    private static byte[] decode(String word) {
        return word.equals(NULL) ? null : HexFormat.of().parseHex(word);
    }

    private static String encode(byte[] bytes) {
        return bytes == null ? NULL : HexFormat.of().formatHex(bytes);
    }

    private static void emit(String event) {
        System.out.println(event.replace('\n', ' '));
    }
}
