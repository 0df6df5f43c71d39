import org.apache.flink.table.functions.ScalarFunction;

/** {@code sleep(value, millis)} returns {@code value} and takes {@code millis} per call on average. */
public final class SleepFunction extends ScalarFunction {
    // Shorter sleeps are accumulated, which bounds the context switches at a high parallelism.
    private static final long MIN_SLEEP_NANOS = 40_000_000;
    // Oversleeping is deducted from later calls, so that CPU load does not reduce the capacity.
    private static final long MAX_OVERSLEEP_NANOS = 200_000_000;

    private final LatencySwitch latencySwitch;
    private transient long pendingNanos;

    SleepFunction(LatencySwitch latencySwitch) {
        this.latencySwitch = latencySwitch;
    }

    public Long eval(Long value, Double millis) throws InterruptedException {
        pendingNanos += latencySwitch.isEnabled() ? (long) (millis * 1e6) : 0;
        if (pendingNanos >= MIN_SLEEP_NANOS) {
            long startNanos = System.nanoTime();
            Thread.sleep(pendingNanos / 1_000_000);
            pendingNanos = Math.max(pendingNanos - (System.nanoTime() - startNanos), -MAX_OVERSLEEP_NANOS);
        }
        return value;
    }

    @Override
    public boolean isDeterministic() {
        return false;
    }
}
