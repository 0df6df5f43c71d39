import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.api.connector.source.lib.NumberSequenceSource;
import org.apache.flink.api.connector.source.lib.NumberSequenceSource.NumberSequenceSplit;
import org.apache.flink.connector.kafka.dynamic.metadata.ClusterMetadata;
import org.apache.flink.connector.kafka.dynamic.metadata.KafkaMetadataService;
import org.apache.flink.connector.kafka.dynamic.metadata.KafkaStream;
import org.apache.flink.connector.kafka.dynamic.source.DynamicKafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.metrics.MetricGroup;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/**
 * A real DynamicKafkaSource, and idle sources that register the metric groups of other connectors.
 * Arguments: job name, bootstrap servers, the topic of cluster "east", that of cluster "west".
 */
public class ConnectorJob {
  public static void main(String[] args) throws Exception {
    var env = StreamExecutionEnvironment.getExecutionEnvironment().setParallelism(2);
    addSource(env, "dynamic", DynamicKafkaSource.<String>builder()
        .setStreamIds(Set.of("stream"))
        .setKafkaMetadataService(new TwoClusters(args[1], args[2], args[3]))
        .setDeserializer(KafkaRecordDeserializationSchema.valueOnly(new SimpleStringSchema()))
        .setStartingOffsets(OffsetsInitializer.earliest())
        .build());
    for (String connector : List.of("kinesis", "pulsar", "cdc", "iceberg")) {
      addSource(env, connector, new GaugeSource(connector));
    }
    env.execute(args[0]);
  }

  static <T> void addSource(StreamExecutionEnvironment env, String name, Source<T, ?, ?> source) {
    env.fromSource(source, WatermarkStrategy.noWatermarks(), name).sinkTo(new DiscardingSink<>());
  }

  record TwoClusters(String servers, String eastTopic, String westTopic)
      implements KafkaMetadataService {
    public Set<KafkaStream> getAllStreams() {
      var properties = new Properties();
      properties.setProperty("bootstrap.servers", servers);
      return Set.of(new KafkaStream("stream", Map.of(
          "east", new ClusterMetadata(Set.of(eastTopic), properties),
          "west", new ClusterMetadata(Set.of(westTopic), properties))));
    }

    public Map<String, KafkaStream> describeStreams(Collection<String> streamIds) {
      return Map.of("stream", getAllStreams().iterator().next());
    }

    public boolean isClusterActive(String clusterId) {
      return true;
    }

    public void close() {}
  }

  static class GaugeSource extends NumberSequenceSource {
    private final String connector;

    GaugeSource(String connector) {
      super(0, 100);
      this.connector = connector;
    }

    @Override
    public SplitEnumerator<NumberSequenceSplit, Collection<NumberSequenceSplit>> createEnumerator(
        SplitEnumeratorContext<NumberSequenceSplit> context) {
      if (connector.equals("iceberg")) {
        long pendingRecords = 1000L * context.currentParallelism();
        context.metricGroup().gauge("pendingRecords", () -> pendingRecords);
      }
      return super.createEnumerator(context);
    }

    @Override
    public SourceReader<Long, NumberSequenceSplit> createReader(SourceReaderContext context) {
      MetricGroup group = context.metricGroup();
      int subtask = context.getIndexOfSubtask();
      // Subtask 0 has partitions 0 and 2, and subtask 1 has partition 1.
      for (int partition = subtask; partition < 3; partition += 2) {
        long lagMillis = partition == 2 ? -1 : 60_000L * (partition + 1);
        switch (connector) {
          case "kinesis" -> group.addGroup("KinesisStreamSource")
              .addGroup("accountId", "000000000000")
              .addGroup("region", "xx-test-1")
              .addGroup("stream", "carts.v2")
              .addGroup("shardId", "shardId-00000000000" + partition)
              .gauge("millisBehindLatest", () -> lagMillis);
          case "pulsar" -> group.addGroup("PulsarConsumer")
              .addGroup("persistent://public/default/carts-partition-" + partition)
              .addGroup("consumer-" + subtask)
              // REST keys gauges by identity, and a lambda that captures nothing is a singleton.
              .gauge("numMsgsReceived", () -> (long) subtask);
          default -> {}
        }
      }
      if (connector.equals("cdc")) {
        group.gauge("currentFetchEventTimeLag", () -> subtask == 0 ? 45_000L : -1L);
      }
      return new IdleReader();
    }
  }

  static class IdleReader implements SourceReader<Long, NumberSequenceSplit> {
    public void start() {}

    public InputStatus pollNext(ReaderOutput<Long> output) {
      return InputStatus.NOTHING_AVAILABLE;
    }

    public List<NumberSequenceSplit> snapshotState(long checkpointId) {
      return List.of();
    }

    public CompletableFuture<Void> isAvailable() {
      return new CompletableFuture<>();
    }

    public void addSplits(List<NumberSequenceSplit> splits) {}

    public void notifyNoMoreSplits() {}

    public void close() {}
  }
}
