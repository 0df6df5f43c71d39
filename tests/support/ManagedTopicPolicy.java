import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Rejects topic properties as managed services do. A topic's prefix selects the service. */
public class ManagedTopicPolicy implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata request) {
        String segmentMs = request.configs().get("segment.ms");
        if (segmentMs == null) {
            return;
        }
        if (request.topic().startsWith("serverless.") || Long.parseLong(segmentMs) < 600_000) {
            throw new PolicyViolationException("segment.ms=" + segmentMs + " is not allowed");
        }
    }

    @Override
    public void configure(Map<String, ?> config) {}

    @Override
    public void close() {}
}
