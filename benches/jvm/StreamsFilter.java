import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Arrays;
import java.util.Properties;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.BinaryEncoder;
import org.apache.avro.io.DatumReader;
import org.apache.avro.io.DatumWriter;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.avro.io.FastReaderBuilder;
import org.apache.avro.util.Utf8;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/**
 * Keeps the orders over 100 and masks their cards, at least once, until it is killed. It is tuned for
 * CPU time: one thread, Avro's fast reader, reused codecs and records, and large batches.
 *
 * <p>Arguments: BOOTSTRAP SCHEMA_FILE SOURCE SINK COMPRESSION
 */
public final class StreamsFilter {
    private static final int FRAME = 5;

    /** All orders have one schema, so no registry is asked. */
    private static final class Codec {
        private final DatumReader<GenericRecord> reader;
        private final DatumWriter<GenericRecord> writer;
        private final ByteArrayOutputStream written = new ByteArrayOutputStream();
        private final byte[] frame = new byte[FRAME];
        private BinaryDecoder decoder;
        private BinaryEncoder encoder;
        private GenericRecord reused;

        Codec(Schema schema) throws IOException {
            reader = new FastReaderBuilder(GenericData.get()).createDatumReader(schema);
            writer = new GenericDatumWriter<>(schema);
        }

        GenericRecord read(byte[] value) {
            System.arraycopy(value, 0, frame, 0, FRAME);
            decoder = DecoderFactory.get().binaryDecoder(value, FRAME, value.length - FRAME, decoder);
            try {
                reused = reader.read(reused, decoder);
            } catch (IOException cause) {
                throw new UncheckedIOException(cause);
            }
            return reused;
        }

        byte[] write(GenericRecord order) {
            written.reset();
            written.writeBytes(frame);
            encoder = EncoderFactory.get().binaryEncoder(written, encoder);
            try {
                writer.write(order, encoder);
                encoder.flush();
            } catch (IOException cause) {
                throw new UncheckedIOException(cause);
            }
            return written.toByteArray();
        }
    }

    private StreamsFilter() {}

    public static void main(String[] arguments) throws IOException {
        Schema schema = new Schema.Parser().parse(new File(arguments[1]));
        int amount = schema.getField("amount").pos();
        int card = schema.getField("card").pos();
        var codec = new Codec(schema);
        // Streams decodes a whole poll before it processes any, so records can be reused only inside a step.
        Serde<byte[]> bytes = Serdes.ByteArray();

        var builder = new StreamsBuilder();
        builder.stream(arguments[2], Consumed.with(bytes, bytes))
                .mapValues(codec::read)
                .filter((key, order) -> (Double) order.get(amount) > 100)
                .mapValues(order -> {
                    var digits = (Utf8) order.get(card);
                    Arrays.fill(digits.getBytes(), 0, digits.getByteLength() - 4, (byte) '*');
                    return codec.write(order);
                })
                .to(arguments[3], Produced.with(bytes, bytes));

        var config = new Properties();
        config.put("bootstrap.servers", arguments[0]);
        config.put("application.id", "streams-" + arguments[2]);
        config.put("state.dir", "state");
        config.put("producer.compression.type", arguments[4]);
        config.put("producer.batch.size", "262144");
        config.put("producer.linger.ms", "100");
        new KafkaStreams(builder.build(), config).start();
    }
}
