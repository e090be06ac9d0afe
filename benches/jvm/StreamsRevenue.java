import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Properties;
import org.apache.avro.Schema;
import org.apache.avro.SchemaBuilder;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.FastReaderBuilder;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.state.Stores;

/**
 * Counts and sums orders by country and minute, with exactly_once_v2, until it is killed. It is tuned
 * for CPU time: one thread, Avro's fast reader on only the three fields needed, an amount alone through
 * the shuffle, a cached store in memory, and large batches.
 *
 * <p>Arguments: BOOTSTRAP SCHEMA_FILE SOURCE SINK COMMIT_MS GRACE_HOURS
 */
public final class StreamsRevenue {
    private static final int FRAME = 5;
    private static final String ROW = "{\"country\":\"%s\",\"window_start\":\"%s\",\"n\":%d,\"total\":%s}";

    private record Order(long placedAt, String country, double amount) {}

    private record Total(long count, double sum) {}

    private static final class OrderReader implements Deserializer<Order> {
        private final DatumReader<GenericRecord> reader;
        private BinaryDecoder decoder;
        private GenericRecord reused;

        OrderReader(Schema written) throws IOException {
            Schema customer = SchemaBuilder.record("shop.Customer").fields().requiredString("country").endRecord();
            Schema needed = SchemaBuilder.record("shop.Order").fields()
                    .requiredLong("placedAt")
                    .name("customer").type(customer).noDefault()
                    .requiredDouble("amount")
                    .endRecord();
            reader = new FastReaderBuilder(GenericData.get()).createDatumReader(written, needed);
        }

        @Override
        public Order deserialize(String topic, byte[] value) {
            decoder = DecoderFactory.get().binaryDecoder(value, FRAME, value.length - FRAME, decoder);
            try {
                reused = reader.read(reused, decoder);
            } catch (IOException cause) {
                throw new UncheckedIOException(cause);
            }
            String country = ((GenericRecord) reused.get(1)).get(0).toString();
            return new Order((Long) reused.get(0), country, (Double) reused.get(2));
        }
    }

    private StreamsRevenue() {}

    private static byte[] write(String topic, Total total) {
        return ByteBuffer.allocate(16).putLong(total.count()).putDouble(total.sum()).array();
    }

    private static Total read(String topic, byte[] bytes) {
        return bytes == null ? null : new Total(ByteBuffer.wrap(bytes).getLong(), ByteBuffer.wrap(bytes).getDouble(8));
    }

    public static void main(String[] arguments) throws IOException {
        var reader = new OrderReader(new Schema.Parser().parse(new File(arguments[1])));
        Serde<Order> orders = Serdes.serdeFrom((topic, order) -> null, reader);
        Serde<Total> totals = Serdes.serdeFrom(StreamsRevenue::write, StreamsRevenue::read);
        Duration minute = Duration.ofMinutes(1);
        Duration grace = Duration.ofHours(Long.parseLong(arguments[5]));
        var store = Stores.inMemoryWindowStore("totals", minute.plus(grace), minute, false);

        var builder = new StreamsBuilder();
        builder.stream(arguments[2], Consumed.with(Serdes.ByteArray(), orders)
                        .withTimestampExtractor((record, time) -> ((Order) record.value()).placedAt()))
                .map((key, order) -> KeyValue.pair(order.country(), order.amount()))
                .groupByKey(Grouped.with(Serdes.String(), Serdes.Double()))
                .windowedBy(TimeWindows.ofSizeAndGrace(minute, grace))
                .aggregate(
                        () -> new Total(0, 0),
                        (country, amount, total) -> new Total(total.count() + 1, total.sum() + amount),
                        Materialized.<String, Total>as(store).withKeySerde(Serdes.String()).withValueSerde(totals))
                .toStream()
                .map((group, total) -> KeyValue.pair(
                        group.toString(),
                        ROW.formatted(group.key(), group.window().startTime(), total.count(), total.sum())))
                .to(arguments[3], Produced.with(Serdes.String(), Serdes.String()));
        new KafkaStreams(builder.build(), config(arguments)).start();
    }

    static Properties config(String[] arguments) {
        var config = new Properties();
        config.put("bootstrap.servers", arguments[0]);
        config.put("application.id", "streams-" + arguments[2]);
        config.put("processing.guarantee", "exactly_once_v2");
        config.put("commit.interval.ms", arguments[4]);
        config.put("state.dir", "state");
        config.put("statestore.cache.max.bytes", "67108864");
        config.put("producer.batch.size", "262144");
        config.put("producer.linger.ms", "100");
        config.put("producer.transaction.timeout.ms", "60000");
        return config;
    }
}
