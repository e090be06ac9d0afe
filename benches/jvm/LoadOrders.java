import java.io.IOException;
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
 * Writes numbered Avro orders, a millisecond apart. Readers get them once it has printed a line and its
 * standard input has ended: as one backlog, by the commit of a transaction, or live, as it writes them.
 *
 * <p>Arguments: BOOTSTRAP TOPIC SCHEMA_ID FIRST COUNT TAILS backlog|live. Each line of the file TAILS holds the
 * fields after id and placedAt, encoded and in hex.
 */
public final class LoadOrders {
    private static final long START = 1_700_000_000_000L;

    private LoadOrders() {}

    private static void putLong(long number, ByteBuffer to) {
        to.position(to.position() + BinaryData.encodeLong(number, to.array(), to.position()));
    }

    private static void awaitTurn() throws IOException {
        System.out.println("ready");
        System.in.readAllBytes();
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
        boolean isBacklog = arguments[6].equals("backlog");
        if (isBacklog) {
            config.put("transactional.id", "load-" + topic);
            config.put("transaction.timeout.ms", "600000");
        }
        // About 256 orders.
        config.put("batch.size", "65536");
        config.put("linger.ms", "1000");
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            int partitions = producer.partitionsFor(topic).size();
            if (isBacklog) {
                producer.initTransactions();
                producer.beginTransaction();
            } else {
                awaitTurn();
            }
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
            if (isBacklog) {
                awaitTurn();
                producer.commitTransaction();
            }
        }
    }
}
