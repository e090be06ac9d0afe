import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ListShareGroupOffsetsSpec;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Reads a topic from its start in a share group, and prints "PARTITION KEY HEX-VALUE" for each
 * record. It ends when the broker counts every offset as done with, delivered or not.
 *
 * <p>Arguments: BOOTSTRAP TOPIC PARTITIONS
 */
public final class DrainShareGroup {
    private DrainShareGroup() {}

    public static void main(String[] arguments) throws ExecutionException, InterruptedException {
        String topic = arguments[1];
        int partitions = Integer.parseInt(arguments[2]);
        String group = "share-" + topic;
        Map<String, Object> config = Map.of("bootstrap.servers", arguments[0], "group.id", group);
        var bytes = new ByteArrayDeserializer();

        try (var admin = Admin.create(config);
                var consumer = new KafkaShareConsumer<>(config, bytes, bytes)) {
            startAtEarliest(admin, group);
            consumer.subscribe(List.of(topic));
            boolean joined = false;
            while (!joined || partitionsWithoutLag(admin, group) < partitions) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    joined = true;
                    String key = new String(record.key(), StandardCharsets.UTF_8);
                    System.out.println(record.partition() + " " + key + " " + HexFormat.of().formatHex(record.value()));
                }
            }
        }
    }

    private static void startAtEarliest(Admin admin, String group) throws ExecutionException, InterruptedException {
        var setting = new AlterConfigOp(new ConfigEntry("share.auto.offset.reset", "earliest"), AlterConfigOp.OpType.SET);
        var resource = new ConfigResource(ConfigResource.Type.GROUP, group);
        admin.incrementalAlterConfigs(Map.of(resource, List.of(setting))).all().get();
    }

    /** Lag is used because the start offset that the broker reports trails the last acknowledgement. */
    private static long partitionsWithoutLag(Admin admin, String group) throws ExecutionException, InterruptedException {
        var offsets = admin.listShareGroupOffsets(Map.of(group, new ListShareGroupOffsetsSpec())).all().get();
        return offsets.get(group).values().stream().filter(found -> found != null && found.lag().orElse(-1L) == 0).count();
    }
}
