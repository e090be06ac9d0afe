import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.Properties;
import org.apache.avro.io.BinaryData;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Writes numbered Avro orders, a millisecond apart, in one transaction. It then prints a line, and
 * commits once its standard input ends, so that readers get all of them as one backlog.
 *
 * <p>Arguments: BOOTSTRAP TOPIC SCHEMA_ID FIRST COUNT TAILS. Each line of the file TAILS holds the
 * fields after id and placedAt, encoded and in hex.
 */
public final class LoadOrders {
    private static final long START = 1_700_000_000_000L;

    private LoadOrders() {}

    private static void putLong(long number, ByteBuffer to) {
        to.position(to.position() + BinaryData.encodeLong(number, to.array(), to.position()));
    }

    public static void main(String[] arguments) throws Exception {
        String topic = arguments[1];
        int schemaId = Integer.parseInt(arguments[2]);
        long first = Long.parseLong(arguments[3]);
        long end = first + Long.parseLong(arguments[4]);
        byte[][] tails = Files.readAllLines(Path.of(arguments[5])).stream()
                .map(HexFormat.of()::parseHex)
                .toArray(byte[][]::new);

        var config = new Properties();
        config.put("bootstrap.servers", arguments[0]);
        config.put("transactional.id", "load-" + topic);
        config.put("transaction.timeout.ms", "600000");
        // About 256 orders.
        config.put("batch.size", "65536");
        config.put("linger.ms", "1000");
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            producer.initTransactions();
            producer.beginTransaction();
            int partitions = producer.partitionsFor(topic).size();
            var value = ByteBuffer.allocate(4096);
            for (long id = first; id < end; id++) {
                value.clear().put((byte) 0).putInt(schemaId);
                putLong(id, value);
                putLong(START + id, value);
                value.put(tails[(int) (id % tails.length)]);
                byte[] key = Long.toString(id).getBytes(StandardCharsets.US_ASCII);
                byte[] bytes = Arrays.copyOf(value.array(), value.position());
                producer.send(new ProducerRecord<>(topic, (int) (id % partitions), key, bytes));
            }
            producer.flush();
            System.out.println("written");
            System.in.readAllBytes();
            producer.commitTransaction();
        }
    }
}
