import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.Serializable;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.lib.NumberSequenceSource;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.ProcessFunction;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.OffsetResetStrategy;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Counts a topic's records by key, and writes each new count to another topic. Its operators sleep
 * rather than compute, so a few cores can run a high parallelism. Arguments are key=value: see
 * JobOptions in demo_job.py.
 */
public final class DemoJob {
    private static final TypeInformation<Tuple2<String, String>> RECORD_TYPE =
            Types.TUPLE(Types.STRING, Types.STRING);

    public static void main(String[] arguments) throws Exception {
        Map<String, String> options = new HashMap<>();
        for (String argument : arguments) {
            String[] pair = argument.split("=", 2);
            options.put(pair[0], pair[1]);
        }
        var env = StreamExecutionEnvironment.getExecutionEnvironment();
        env.setParallelism(Integer.parseInt(options.get("parallelism")));
        long intervalMillis = (long) (1000 * Double.parseDouble(options.get("checkpoint_seconds")));
        if (intervalMillis > 0) {
            env.enableCheckpointing(intervalMillis);
            env.getCheckpointConfig().enableUnalignedCheckpoints(parseFlag(options, "unaligned"));
        }

        DataStream<Tuple2<String, String>> records =
                env.fromSource(buildSource(options), WatermarkStrategy.noWatermarks(), "orders")
                        .uid("source");
        if (parseFlag(options, "finished_source")) {
            records = records.union(
                    env.fromSource(new NumberSequenceSource(0, 0), WatermarkStrategy.noWatermarks(), "nothing")
                            .<Tuple2<String, String>>flatMap((number, out) -> {}, RECORD_TYPE)
                            .name("drop"));
        }
        var countFunction = new CountFunction(
                (long) (1e6 * Double.parseDouble(options.get("sleep_ms"))),
                Integer.parseInt(options.get("leak_bytes")),
                Integer.parseInt(options.get("preload_bytes")));
        var counts = records.keyBy(record -> record.f0, Types.STRING)
                .process(countFunction)
                .name(options.get("operator"))
                .uid("count");
        var sink = new Sink(
                options.get("brokers"), options.get("output"), Double.parseDouble(options.get("sink_limit")));
        (parseFlag(options, "sink_forward") ? counts.forward() : counts.rebalance())
                .process(sink)
                .name("sink")
                .uid("sink")
                .disableChaining()
                .slotSharingGroup(options.get("sink_group"));
        env.execute(options.get("name"));
    }

    private static boolean parseFlag(Map<String, String> options, String name) {
        return Boolean.parseBoolean(options.get(name));
    }

    private static KafkaSource<Tuple2<String, String>> buildSource(Map<String, String> options) {
        var builder = KafkaSource.<Tuple2<String, String>>builder()
                .setBootstrapServers(options.get("brokers"))
                .setTopics((options.get("topic") + "," + options.get("other_topics")).split(","))
                .setGroupId(options.get("topic"))
                // A job that lost its state resumes from the committed offsets, so its counts reveal the loss.
                .setStartingOffsets(OffsetsInitializer.committedOffsets(OffsetResetStrategy.EARLIEST))
                .setDeserializer(new KeyAndPayloadDeserializer());
        if (parseFlag(options, "bounded")) {
            builder.setBounded(OffsetsInitializer.latest());
        }
        return builder.build();
    }

    /** Deducts oversleeping from later calls, so that CPU load does not reduce the capacity. */
    static final class Sleeper implements Serializable {
        private static final long MAX_OVERSLEEP_NANOS = 100_000_000;
        private long oversleepNanos;

        void sleep(long nanos) throws InterruptedException {
            long deadline = System.nanoTime() + nanos - oversleepNanos;
            for (long remaining = nanos - oversleepNanos; remaining > 0; remaining = deadline - System.nanoTime()) {
                LockSupport.parkNanos(remaining);
                if (Thread.interrupted()) {
                    throw new InterruptedException();
                }
            }
            oversleepNanos = Math.min(System.nanoTime() - deadline, MAX_OVERSLEEP_NANOS);
        }
    }

    static final class KeyAndPayloadDeserializer implements KafkaRecordDeserializationSchema<Tuple2<String, String>> {
        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<Tuple2<String, String>> out) {
            out.collect(Tuple2.of(new String(record.key(), UTF_8), new String(record.value(), UTF_8)));
        }

        @Override
        public TypeInformation<Tuple2<String, String>> getProducedType() {
            return RECORD_TYPE;
        }
    }

    /** Forwards the payload, so that network buffers hold few records. */
    static final class CountFunction
            extends KeyedProcessFunction<String, Tuple2<String, String>, Tuple3<String, Long, String>> {
        private final long sleepNanos;
        private final int leakBytes;
        private final int preloadBytes;
        private final Sleeper sleeper = new Sleeper();
        private final List<byte[]> retainedBuffers = new ArrayList<>();
        private transient ValueState<Long> countState;

        CountFunction(long sleepNanos, int leakBytes, int preloadBytes) {
            this.sleepNanos = sleepNanos;
            this.leakBytes = leakBytes;
            this.preloadBytes = preloadBytes;
        }

        @Override
        public void open(OpenContext context) {
            countState = getRuntimeContext().getState(new ValueStateDescriptor<>("count", Types.LONG));
            if (getRuntimeContext().getTaskInfo().getIndexOfThisSubtask() == 0) {
                retainedBuffers.add(new byte[preloadBytes]);
            }
        }

        @Override
        public void processElement(
                Tuple2<String, String> record, Context context, Collector<Tuple3<String, Long, String>> out)
                throws Exception {
            sleeper.sleep(sleepNanos);
            if (leakBytes > 0) {
                retainedBuffers.add(new byte[leakBytes]);
            }
            long count = countState.value() == null ? 1 : countState.value() + 1;
            countState.update(count);
            out.collect(Tuple3.of(record.f0, count, record.f1));
        }

        @Override
        public void close() {
            retainedBuffers.clear();
        }
    }

    /** Writes at least once. A plain function, as Flink 1.20 and 2 have no sink interface in common. */
    static final class Sink extends ProcessFunction<Tuple3<String, Long, String>, Void>
            implements CheckpointedFunction {
        // Simulates a database that serves one request at a time. Each job loads its own copy.
        private static final AtomicLong DATABASE_IDLE_AT_NANOS = new AtomicLong(System.nanoTime());

        private final String brokers;
        private final String topic;
        private final double maxRate;
        private final Sleeper sleeper = new Sleeper();
        private transient KafkaProducer<String, String> producer;
        private transient volatile Exception sendError;

        Sink(String brokers, String topic, double maxRate) {
            this.brokers = brokers;
            this.topic = topic;
            this.maxRate = maxRate;
        }

        @Override
        public void initializeState(FunctionInitializationContext context) {
            Map<String, Object> producerConfig =
                    Map.of("bootstrap.servers", brokers, "linger.ms", 50, "enable.idempotence", false);
            producer = new KafkaProducer<>(producerConfig, new StringSerializer(), new StringSerializer());
        }

        @Override
        public void processElement(Tuple3<String, Long, String> count, Context context, Collector<Void> out)
                throws InterruptedException {
            if (maxRate > 0) {
                long now = System.nanoTime();
                long completedAt = DATABASE_IDLE_AT_NANOS.updateAndGet(
                        idleAt -> Math.max(idleAt, now) + (long) (1e9 / maxRate));
                sleeper.sleep(completedAt - now);
            }
            producer.send(new ProducerRecord<>(topic, count.f0, count.f1.toString()), (metadata, error) -> {
                if (error != null) {
                    sendError = error;
                }
            });
        }

        @Override
        public void snapshotState(FunctionSnapshotContext context) throws Exception {
            producer.flush();
            if (sendError != null) {
                throw sendError;
            }
        }

        @Override
        public void close() {
            if (producer != null) {
                producer.close();
            }
        }
    }
}
