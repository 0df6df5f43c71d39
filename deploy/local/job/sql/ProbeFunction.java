import java.io.BufferedOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.ScalarFunction;

/**
 * {@code probe(id, directory)} returns {@code id} and logs it with the current time.
 *
 * <p>Each subtask attempt writes one file, {@code <epoch millis of open>-<random>.bin}, of big-endian
 * entries: the id as an int32, then epoch millis as an int64. The file is complete after close.
 */
public final class ProbeFunction extends ScalarFunction {
    private static final long FLUSH_INTERVAL_MILLIS = 2000;

    private transient long openedAtMillis;
    private transient long flushedAtMillis;
    private transient DataOutputStream output;

    @Override
    public void open(FunctionContext context) {
        openedAtMillis = System.currentTimeMillis();
    }

    public Long eval(Long id, String directory) throws IOException {
        if (output == null) {
            Path file = Files.createTempFile(Files.createDirectories(Path.of(directory)), openedAtMillis + "-", ".bin");
            output = new DataOutputStream(new BufferedOutputStream(Files.newOutputStream(file)));
        }
        long now = System.currentTimeMillis();
        output.writeInt(Math.toIntExact(id));
        output.writeLong(now);
        if (now - flushedAtMillis > FLUSH_INTERVAL_MILLIS) {
            flushedAtMillis = now;
            output.flush();
        }
        return id;
    }

    void flush() throws IOException {
        if (output != null) {
            output.flush();
        }
    }

    @Override
    public void close() throws IOException {
        if (output != null) {
            output.close();
        }
    }

    @Override
    public boolean isDeterministic() {
        return false;
    }
}
