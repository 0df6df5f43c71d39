import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.StringReader;
import java.lang.management.ManagementFactory;
import java.security.MessageDigest;
import java.util.Properties;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.kafka.clients.consumer.OffsetResetStrategy;

/**
 * Counts records by key, at a configurable cost in CPU time, waiting time and heap state. Arguments
 * are key=value: see benchmarks/resources/manifest.py.
 *
 * <p>A record's key is its id modulo key_count, and its output is {@code (count - 1) * key_count +
 * key}. So for the ids 0 to N - 1, all counts are exact if and only if the set of outputs is 0 to N - 1.
 */
public final class CountingJob {
    public static void main(String[] arguments) throws Exception {
        var options = new Properties();
        options.load(new StringReader(String.join("\n", arguments)));
        String name = options.getProperty("name");
        var source = KafkaSource.<String>builder()
                .setBootstrapServers(options.getProperty("brokers"))
                .setTopics(options.getProperty("topic"))
                .setGroupId(name)
                // A job that lost its state resumes from the committed offsets, so its counts reveal the loss.
                .setStartingOffsets(OffsetsInitializer.committedOffsets(OffsetResetStrategy.EARLIEST))
                .setValueOnlyDeserializer(new SimpleStringSchema())
                .build();
        var sink = KafkaSink.<String>builder()
                .setBootstrapServers(options.getProperty("brokers"))
                .setRecordSerializer(KafkaRecordSerializationSchema.builder()
                        .setTopic(name)
                        .setValueSerializationSchema(new SimpleStringSchema())
                        .build())
                .setDeliveryGuarantee(DeliveryGuarantee.AT_LEAST_ONCE)
                .setProperty("linger.ms", "2000")
                .setProperty("register.producer.metrics", "false")
                .build();
        long keyCount = Long.parseLong(options.getProperty("key_count"));
        var env = StreamExecutionEnvironment.getExecutionEnvironment();
        env.fromSource(source, WatermarkStrategy.noWatermarks(), "events")
                .uid("source")
                .keyBy(record -> parseId(record) % keyCount, Types.LONG)
                .map(new CountFunction(keyCount, options))
                .name("count")
                .uid("count")
                .sinkTo(sink)
                .uid("sink");
        env.execute(name);
    }

    /** A record is a JSON object whose first field is its id. */
    private static long parseId(String record) {
        return Long.parseLong(record, record.indexOf(':') + 1, record.indexOf(','), 10);
    }

    static final class CountFunction extends RichMapFunction<String, String> implements CheckpointedFunction {
        private static final int HASHES_PER_CLOCK_READ = 16;

        private final long keyCount;
        private final long cpuNanos;
        private final long waitMillis;
        private final int stateBytesPerKey;
        private final String probeDirectory;
        private final ProbeFunction probe = new ProbeFunction();
        private transient MessageDigest digest;
        private transient ValueState<Long> countState;
        private transient ValueState<byte[]> payloadState;

        CountFunction(long keyCount, Properties options) {
            this.keyCount = keyCount;
            cpuNanos = (long) (1e6 * Double.parseDouble(options.getProperty("cpu_ms")));
            waitMillis = Long.parseLong(options.getProperty("wait_ms"));
            stateBytesPerKey = Integer.parseInt(options.getProperty("state_bytes_per_key"));
            probeDirectory = options.getProperty("probe_directory");
        }

        @Override
        public void open(OpenContext context) throws Exception {
            probe.open(null);
            digest = MessageDigest.getInstance("SHA-256");
            countState = getRuntimeContext().getState(new ValueStateDescriptor<>("count", Types.LONG));
            payloadState = getRuntimeContext().getState(new ValueStateDescriptor<>("payload", byte[].class));
        }

        @Override
        public String map(String record) throws Exception {
            if (cpuNanos > 0) {
                hashRepeatedly(record.getBytes(UTF_8));
            }
            if (waitMillis > 0) {
                Thread.sleep(waitMillis);
            }
            if (stateBytesPerKey > 0) {
                // The previous value becomes garbage in the old generation.
                payloadState.update(new byte[stateBytesPerKey]);
            }
            long previousCount = countState.value() == null ? 0 : countState.value();
            countState.update(previousCount + 1);
            long id = probe.eval(parseId(record), probeDirectory);
            return Long.toString(previousCount * keyCount + id % keyCount);
        }

        /** Takes cpuNanos of the thread's CPU time, which excludes the time that it waits for a core. */
        private void hashRepeatedly(byte[] bytes) {
            var threads = ManagementFactory.getThreadMXBean();
            long deadline = threads.getCurrentThreadCpuTime() + cpuNanos;
            while (threads.getCurrentThreadCpuTime() < deadline) {
                for (int index = 0; index < HASHES_PER_CLOCK_READ; index++) {
                    digest.update(bytes);
                }
            }
            digest.reset();
        }

        @Override
        public void initializeState(FunctionInitializationContext context) {}

        /** Records before a checkpoint are not replayed, so their probe entries must survive a crash. */
        @Override
        public void snapshotState(FunctionSnapshotContext context) throws IOException {
            probe.flush();
        }

        @Override
        public void close() throws IOException {
            probe.close();
        }
    }
}
