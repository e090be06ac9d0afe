import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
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
import org.apache.kafka.streams.kstream.Joined;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.state.Stores;

/**
 * Joins orders with a table, or keeps their sessions or top lists, until it is killed. It is tuned as
 * StreamsRevenue is.
 *
 * <p>Arguments: BOOTSTRAP SCHEMA_FILE SOURCE SINK COMMIT_MS GRACE_HOURS, and then one of: join TABLE,
 * sessions GAP_MS, top N
 */
public final class StreamsOperators {
    private static final int FRAME = 5;
    /** An order in a top list is its amount and its id. */
    private static final int ENTRY = 16;

    /** The group is one field of the customer. */
    private record Order(long id, long placedAt, String group, double amount) {}

    private static final class OrderReader implements Deserializer<Order> {
        private final DatumReader<GenericRecord> reader;
        private BinaryDecoder decoder;
        private GenericRecord reused;

        OrderReader(Schema written, String group) throws IOException {
            Schema customer = SchemaBuilder.record("shop.Customer").fields().requiredString(group).endRecord();
            Schema needed = SchemaBuilder.record("shop.Order").fields()
                    .requiredLong("id")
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
            String group = ((GenericRecord) reused.get(2)).get(0).toString();
            return new Order((Long) reused.get(0), (Long) reused.get(1), group, (Double) reused.get(3));
        }
    }

    private StreamsOperators() {}

    /** A customer's only field is a short string. */
    private static String tier(byte[] customer) {
        return new String(customer, FRAME + 1, customer.length - FRAME - 1, StandardCharsets.UTF_8);
    }

    private static KStream<String, String> join(KStream<byte[], Order> orders, StreamsBuilder builder, String topic) {
        // The earliest time makes it read the table before any order.
        KTable<String, byte[]> customers = builder.table(
                topic,
                Consumed.with(Serdes.String(), Serdes.ByteArray()).withTimestampExtractor((record, time) -> 0),
                Materialized.as(Stores.inMemoryKeyValueStore("customers")));
        return orders.map((key, order) -> KeyValue.pair(order.group(), order.id()))
                .leftJoin(
                        customers,
                        (id, customer) -> "{\"id\":" + id + ",\"tier\":\"" + tier(customer) + "\"}",
                        Joined.with(Serdes.String(), Serdes.Long(), Serdes.ByteArray()));
    }

    private static KStream<String, String> sessions(KStream<byte[], Order> orders, Duration gap, Duration grace) {
        // For each record, the in-memory store would walk the sessions of all keys that end within the gap.
        var store = Stores.persistentSessionStore("sessions", gap.plus(grace));
        return orders.map((key, order) -> KeyValue.pair(order.group(), new byte[0]))
                .groupByKey(Grouped.with(Serdes.String(), Serdes.ByteArray()))
                .windowedBy(SessionWindows.ofInactivityGapAndGrace(gap, grace))
                .count(Materialized.<String, Long>as(store).withKeySerde(Serdes.String()))
                .toStream()
                .map((session, count) -> KeyValue.pair(session.toString(), count == null ? null
                        : "{\"email\":\"" + session.key() + "\",\"window_start\":\"" + session.window().startTime()
                                + "\",\"n\":" + count + "}"));
    }

    private static KStream<String, String> top(KStream<byte[], Order> orders, int n, Duration grace) {
        Duration minute = Duration.ofMinutes(1);
        var store = Stores.inMemoryWindowStore("lists", minute.plus(grace), minute, false);
        return orders.map((key, order) -> KeyValue.pair(
                        order.group(), ByteBuffer.allocate(ENTRY).putDouble(order.amount()).putLong(order.id()).array()))
                .groupByKey(Grouped.with(Serdes.String(), Serdes.ByteArray()))
                .windowedBy(TimeWindows.ofSizeAndGrace(minute, grace))
                .aggregate(
                        () -> new byte[0],
                        (country, entry, list) -> inserted(entry, list, n),
                        Materialized.<String, byte[]>as(store)
                                .withKeySerde(Serdes.String())
                                .withValueSerde(Serdes.ByteArray()))
                .toStream()
                .flatMap(StreamsOperators::ranked);
    }

    /** Amounts and ids are not negative, so entries sort as their bytes do. */
    private static byte[] inserted(byte[] entry, byte[] list, int n) {
        int at = list.length;
        while (at > 0 && Arrays.compareUnsigned(list, at - ENTRY, at, entry, 0, ENTRY) < 0) {
            at -= ENTRY;
        }
        if (at == n * ENTRY) {
            return list;
        }
        var longer = ByteBuffer.allocate(Math.min(list.length + ENTRY, n * ENTRY)).put(list, 0, at).put(entry);
        return longer.put(list, at, longer.remaining()).array();
    }

    private static List<KeyValue<String, String>> ranked(Windowed<String> group, byte[] list) {
        var rows = new ArrayList<KeyValue<String, String>>();
        for (var entries = ByteBuffer.wrap(list); entries.hasRemaining(); ) {
            int rank = rows.size() + 1;
            String row = "{\"amount\":" + entries.getDouble() + ",\"id\":" + entries.getLong() + ",\"rank\":" + rank + "}";
            rows.add(KeyValue.pair(group + "#" + rank, row));
        }
        return rows;
    }

    public static void main(String[] arguments) throws IOException {
        String job = arguments[6];
        Schema written = new Schema.Parser().parse(new File(arguments[1]));
        var reader = new OrderReader(written, job.equals("top") ? "country" : "email");
        Serde<Order> serde = Serdes.serdeFrom((topic, order) -> null, reader);
        Duration grace = Duration.ofHours(Long.parseLong(arguments[5]));

        var builder = new StreamsBuilder();
        var byRecordTime = Consumed.with(Serdes.ByteArray(), serde);
        var orders = builder.stream(arguments[2], job.equals("join") ? byRecordTime
                : byRecordTime.withTimestampExtractor((record, time) -> ((Order) record.value()).placedAt()));
        KStream<String, String> results = switch (job) {
            case "join" -> join(orders, builder, arguments[7]);
            case "sessions" -> sessions(orders, Duration.ofMillis(Long.parseLong(arguments[7])), grace);
            default -> top(orders, Integer.parseInt(arguments[7]), grace);
        };
        results.to(arguments[3], Produced.with(Serdes.String(), Serdes.String()));
        new KafkaStreams(builder.build(), StreamsRevenue.config(arguments)).start();
    }
}
