import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.protobuf.Message;
import com.google.protobuf.TextFormat;
import com.google.type.Money;
import io.apicurio.registry.serde.avro.AvroKafkaDeserializer;
import io.apicurio.registry.serde.avro.AvroKafkaSerializer;
import io.apicurio.registry.serde.jsonschema.JsonSchemaKafkaDeserializer;
import io.apicurio.registry.serde.jsonschema.JsonSchemaKafkaSerializer;
import io.apicurio.registry.serde.protobuf.ProtobufKafkaDeserializer;
import io.apicurio.registry.serde.protobuf.ProtobufKafkaSerializer;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.avro.SchemaBuilder;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;

/**
 * Writes a record to each of four topics with Apicurio's serializers, and prints the key and the
 * value that its deserializers read back.
 *
 * <p>Arguments: the bootstrap address; the topics for Avro, JSON, Protobuf, and Avro that is read
 * as Protobuf; and settings as NAME=VALUE.
 */
public class ApicurioRoundTrip {
  private static final Map<String, Object> SETTINGS = new HashMap<>();

  public static void main(String[] arguments) throws Exception {
    SETTINGS.put("bootstrap.servers", arguments[0]);
    SETTINGS.put("auto.offset.reset", "earliest");
    SETTINGS.put("key.serializer", AvroKafkaSerializer.class);
    SETTINGS.put("key.deserializer", AvroKafkaDeserializer.class);
    for (String setting : List.of(arguments).subList(5, arguments.length)) {
      SETTINGS.put(setting.split("=")[0], setting.split("=")[1]);
    }
    var order = order("shop.Till_" + arguments[1].replaceAll("\\W", "_"));
    var json = new ObjectMapper().readTree(order.toString());
    var money = Money.newBuilder().setCurrencyCode("EUR").setUnits(7).setNanos(5).build();
    roundTrip(arguments[1], order, AvroKafkaSerializer.class, AvroKafkaDeserializer.class);
    roundTrip(
        arguments[2], json, JsonSchemaKafkaSerializer.class, JsonSchemaKafkaDeserializer.class);
    roundTrip(arguments[3], money, ProtobufKafkaSerializer.class, ProtobufKafkaDeserializer.class);
    roundTrip(arguments[4], order, AvroKafkaSerializer.class, ProtobufKafkaDeserializer.class);
    // Version 3's HTTP client leaves threads running.
    System.exit(0);
  }

  private static Object key() {
    var schema = SchemaBuilder.record("shop.Key").fields().requiredString("card").endRecord();
    return new GenericRecordBuilder(schema).set("card", "5500").build();
  }

  /** The serializers register its nested record as a reference, under its own name. */
  private static Object order(String tillName) {
    var till = SchemaBuilder.record(tillName).fields().requiredInt("number").endRecord();
    var texts = SchemaBuilder.record("shop.Order").fields().requiredString("card");
    var schema = texts.requiredString("note").name("till").type(till).noDefault().endRecord();
    var order = new GenericRecordBuilder(schema).set("card", "4111").set("note", "hi");
    return order.set("till", new GenericRecordBuilder(till).set("number", 3).build()).build();
  }

  private static void roundTrip(
      String topic, Object value, Class<?> serializer, Class<?> deserializer) throws Exception {
    var settings = new HashMap<>(SETTINGS);
    settings.put("value.serializer", serializer);
    settings.put("value.deserializer", deserializer);
    // A JSON value has no schema of its own, so that topic's subjects are registered already.
    if (serializer == JsonSchemaKafkaSerializer.class) {
      settings.put("apicurio.registry.find-latest", "true");
    } else if (!settings.containsKey("apicurio.registry.artifact.version")) {
      settings.put("apicurio.registry.auto-register", "true");
    }
    try (var producer = new KafkaProducer<Object, Object>(settings)) {
      producer.send(new ProducerRecord<>(topic, 0, key(), value)).get();
    }
    try (var consumer = new KafkaConsumer<Object, Object>(settings)) {
      consumer.assign(List.of(new TopicPartition(topic, 0)));
      var record = consumer.poll(Duration.ofSeconds(30)).iterator().next();
      Object read = record.value();
      if (read instanceof Message message) {
        read = TextFormat.printer().printToString(message).strip().replaceAll("\n *", " ");
      }
      System.out.println(record.key() + " " + read);
    }
  }
}
