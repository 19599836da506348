import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topics for records of more than 1 MiB, as a managed Kafka may. */
public class SmallRecords implements CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        if (Long.parseLong(topic.configs().getOrDefault("max.message.bytes", "0")) > 1048576) {
            throw new PolicyViolationException("max.message.bytes may be 1048576 at most");
        }
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
