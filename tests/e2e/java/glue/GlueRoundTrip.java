import com.amazonaws.services.schemaregistry.deserializers.GlueSchemaRegistryKafkaDeserializer;
import com.amazonaws.services.schemaregistry.deserializers.protobuf.ProtobufSchemaParser;
import com.amazonaws.services.schemaregistry.serializers.GlueSchemaRegistryKafkaSerializer;
import com.amazonaws.services.schemaregistry.serializers.json.JsonDataWithSchema;
import com.google.protobuf.DynamicMessage;
import com.google.protobuf.Message;
import com.google.protobuf.TextFormat;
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
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import software.amazon.awssdk.auth.credentials.AwsBasicCredentials;
import software.amazon.awssdk.auth.credentials.AwsCredentialsProvider;
import software.amazon.awssdk.auth.credentials.StaticCredentialsProvider;

/**
 * Writes a plain and a compressed record to each topic with Glue's serializer, and prints the keys
 * and values that its deserializer reads back.
 *
 * <p>Arguments: the bootstrap address, Glue's endpoint, its region, and topics as NAME=FORMAT.
 */
public class GlueRoundTrip {
  private static final AwsCredentialsProvider MADE_UP =
      StaticCredentialsProvider.create(AwsBasicCredentials.create("AKIDJAVA", "made-up"));

  private static final String JSON_SCHEMA =
      """
      {"type": "object", "properties": {"card": {"type": "string"}, "note": {"type": "string"}}}""";

  /** By name, Order comes after the entry of a map, and Till last. */
  private static final String PROTO =
      """
      syntax = "proto3";
      package shop;
      message Till { int32 number = 1; }
      message Basket {
        map<string, string> labels = 1;
        message Order { string card = 1; string note = 2; Till till = 3; Basket basket = 4; }
      }""";

  public static void main(String[] arguments) throws Exception {
    Map<String, Object> kafka = Map.of("bootstrap.servers", arguments[0]);
    var glue = new HashMap<String, Object>();
    glue.put("endpoint", arguments[1]);
    glue.put("region", arguments[2]);
    glue.put("schemaAutoRegistrationEnabled", true);
    glue.put("avroRecordType", "GENERIC_RECORD");
    glue.put("protobufMessageType", "DYNAMIC_MESSAGE");
    var bytes = new ByteArrayDeserializer();
    try (var producer =
            new KafkaProducer<>(kafka, new ByteArraySerializer(), new ByteArraySerializer());
        var consumer = new KafkaConsumer<>(kafka, bytes, bytes);
        var reader = new GlueSchemaRegistryKafkaDeserializer(MADE_UP, glue)) {
      for (String argument : List.of(arguments).subList(3, arguments.length)) {
        String topic = argument.split("=")[0];
        String format = argument.split("=")[1];
        for (String compression : List.of("NONE", "ZLIB")) {
          glue.put("compression", compression);
          byte[] key = serialize(glue, topic + "-key", "AVRO", key());
          byte[] value = serialize(glue, topic, format, order(format));
          long offset = producer.send(new ProducerRecord<>(topic, 0, key, value)).get().offset();
          consumer.assign(List.of(new TopicPartition(topic, 0)));
          consumer.seek(new TopicPartition(topic, 0), offset);
          var record = consumer.poll(Duration.ofSeconds(60)).iterator().next();
          String read = text(reader.deserialize(topic, record.value()));
          System.out.println(reader.deserialize(topic, record.key()) + " " + read);
        }
      }
    }
  }

  private static byte[] serialize(
      Map<String, Object> glue, String topic, String format, Object data) {
    var settings = new HashMap<>(glue);
    settings.put("dataFormat", format);
    try (var serializer = new GlueSchemaRegistryKafkaSerializer(MADE_UP, settings)) {
      return serializer.serialize(topic, data);
    }
  }

  private static Object key() {
    var schema = SchemaBuilder.record("shop.Key").fields().requiredString("card").endRecord();
    return new GenericRecordBuilder(schema).set("card", "5500").build();
  }

  private static Object order(String format) throws Exception {
    if (format.equals("PROTOBUF")) {
      var basket = ProtobufSchemaParser.parse(PROTO, "shop.proto").findMessageTypeByName("Basket");
      var order = DynamicMessage.newBuilder(basket.findNestedTypeByName("Order"));
      TextFormat.merge("card: '4111' note: 'hi' till { number: 3 }", order);
      return order.build();
    }
    var fields = SchemaBuilder.record("shop.Order").fields();
    var schema = fields.requiredString("card").requiredString("note").endRecord();
    var order = new GenericRecordBuilder(schema).set("card", "4111").set("note", "hi").build();
    return format.equals("AVRO")
        ? order
        : JsonDataWithSchema.builder(JSON_SCHEMA, order.toString()).build();
  }

  private static String text(Object value) {
    if (value instanceof Message message) {
      String fields = TextFormat.printer().printToString(message).strip().replaceAll("\n *", " ");
      return message.getDescriptorForType().getName() + " " + fields;
    }
    return value instanceof JsonDataWithSchema json ? json.getPayload() : value.toString();
  }
}
