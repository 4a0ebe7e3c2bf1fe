package palmtop;

import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;

/** A model compiled by palmtop. Several threads may call one. Close it to stop its threads and free its memory. */
public final class @CLASS@ implements AutoCloseable {
    /** The name of the asset that holds the weights. */
    public static final String WEIGHTS = "@NAME@.weights";

    public static final List<String> INPUTS = names(@INPUT_NAMES@);
    public static final List<String> OUTPUTS = names(@OUTPUT_NAMES@);

    /** In the order of palmtop_type, which counts from 1. */
    public enum Type {
        BOOL(1), UINT8(1), INT8(1), UINT16(2), INT16(2), UINT32(4), INT32(4), UINT64(8), INT64(8),
        FLOAT16(2), FLOAT32(4), FLOAT64(8);

        public final int bytes;

        Type(int bytes) { this.bytes = bytes; }
    }

    /** In the order of palmtop_status. */
    public enum Status { OK, BAD_SETTINGS, BAD_WEIGHTS, BAD_INPUT, NO_MEMORY, UNAVAILABLE }

    /** Its message names the cause and the remedy. A model stays usable after a run that failed. */
    public static final class Failure extends RuntimeException {
        private static final long serialVersionUID = 1;
        public final Status status;

        Failure(Status status, String message) {
            super(message);
            this.status = status;
        }
    }

    public static final class Settings {
        private String path = "";
        private ByteBuffer buffer;
        private int threads;
        private final List<String> options = new ArrayList<>();

        /** The file is mapped, not copied. Leave it as it is while the model lives. */
        public Settings weights(String path) {
            this.path = path;
            buffer = null;
            return this;
        }

        /** Takes the buffer's remaining bytes. A direct buffer is used in place, and any other is copied. */
        public Settings weights(ByteBuffer buffer) {
            this.buffer = direct(buffer);
            path = "";
            return this;
        }

        /** Maps part of a file, such as an uncompressed asset. The descriptor may then be closed. */
        public Settings weights(FileDescriptor file, long offset, long length) throws IOException {
            // On Android this leaves the descriptor open, and StrictMode reports a channel that is not closed.
            try (FileInputStream stream = new FileInputStream(file)) {
                return weights(stream.getChannel().map(FileChannel.MapMode.READ_ONLY, offset, length));
            }
        }

        /** The default is the number given at export or, without one, the number of the device's fast cores. */
        public Settings threads(int threads) {
            this.threads = threads;
            return this;
        }

        /** Sets one of the options that README.md lists. */
        public Settings option(String name, Object value) {
            options.add(name + "=" + value);
            return this;
        }
    }

    /** Dense values in row-major order. */
    public static final class Tensor {
        private final Type type;
        private final long[] shape;
        private final ByteBuffer data;

        /** Wraps the remaining bytes, in native order. A direct buffer is used in place, and any other is copied. */
        public Tensor(Type type, ByteBuffer data, long... shape) {
            this.type = type;
            this.shape = shape.clone();
            this.data = direct(data);
            if (this.data.capacity() != byteCount(type, shape)) {
                throw new Failure(Status.BAD_INPUT, "A tensor of shape " + Arrays.toString(shape) + " cannot hold "
                        + this.data.capacity() / type.bytes + " values.");
            }
        }

        public static Tensor zeros(Type type, long... shape) {
            return new Tensor(type, allocate(byteCount(type, shape)), shape);
        }

        public static Tensor of(float[] values, long... shape) {
            Tensor tensor = new Tensor(Type.FLOAT32, allocate(4.0 * values.length), shape);
            tensor.buffer().asFloatBuffer().put(values);
            return tensor;
        }

        public static Tensor of(int[] values, long... shape) {
            Tensor tensor = new Tensor(Type.INT32, allocate(4.0 * values.length), shape);
            tensor.buffer().asIntBuffer().put(values);
            return tensor;
        }

        public static Tensor of(long[] values, long... shape) {
            Tensor tensor = new Tensor(Type.INT64, allocate(8.0 * values.length), shape);
            tensor.buffer().asLongBuffer().put(values);
            return tensor;
        }

        public Type type() { return type; }

        public long[] shape() { return shape.clone(); }

        /** A view of the values themselves, in native order. */
        public ByteBuffer buffer() { return data.duplicate().order(ByteOrder.nativeOrder()); }

        public float[] floats() {
            float[] values = new float[count(Type.FLOAT32)];
            buffer().asFloatBuffer().get(values);
            return values;
        }

        public long[] longs() {
            long[] values = new long[count(Type.INT64)];
            buffer().asLongBuffer().get(values);
            return values;
        }

        private int count(Type wanted) {
            if (type != wanted) throw new IllegalStateException("This tensor holds " + type + ", not " + wanted + ".");
            return data.capacity() / type.bytes;
        }

        private static double byteCount(Type type, long[] shape) {
            double bytes = type.bytes;
            for (long size : shape) {
                if (size < 0) throw new Failure(Status.BAD_INPUT, Arrays.toString(shape) + " is no shape.");
                bytes *= size;
            }
            return bytes;
        }
    }

    public static final class Statistics {
        public final int threads;
        /** How many calls can run concurrently. Further ones wait. */
        public final int atOnce;
        public final long runs, failures;
        public final double loadMs, totalMs, lastMs;
        /** What runs the model, and the backend's own figures. */
        public final Map<String, String> details = new LinkedHashMap<>();

        private Statistics(long[] numbers, String lines) {
            threads = (int) numbers[0];
            atOnce = (int) numbers[1];
            runs = numbers[2];
            failures = numbers[3];
            loadMs = numbers[4] / 1e6;
            totalMs = numbers[5] / 1e6;
            lastMs = numbers[6] / 1e6;
            for (String line : lines.split("\n")) {
                String[] sides = line.split("=", 2);
                if (sides.length == 2) details.put(sides[0], sides[1]);
            }
        }

        @Override
        public String toString() {
            return "runs=" + runs + " failures=" + failures + " lastMs=" + lastMs
                    + " threads=" + threads + " " + details;
        }
    }

    // The words that describe a tensor to the native side.
    private static final int TYPE = 0, RANK = 1, BYTES = 2, SHAPE = 3, MAX_RANK = 8, WORDS = SHAPE + MAX_RANK;
    private static final int TEXT_BYTES = 2048;

    static { System.loadLibrary("@NAME@"); }

    private final ReadWriteLock lock = new ReentrantReadWriteLock(); // calls read the handle, and closing writes it
    private long handle;

    public @CLASS@(Settings settings) {
        StringBuilder texts = new StringBuilder(settings.path).append('\0');
        for (String option : settings.options) texts.append(option).append('\0');
        long[] result = new long[1];
        byte[] message = new byte[TEXT_BYTES];
        byte[] encoded = texts.toString().getBytes(StandardCharsets.UTF_8);
        check(create(encoded, settings.buffer, settings.threads, result, message), message);
        handle = result[0];
    }

    /** Returns new outputs, in the model's order. An input that has a default may be left out. */
    public Map<String, Tensor> run(Map<String, Tensor> inputs) {
        return run(inputs, Collections.<String, Tensor>emptyMap());
    }

    /** Like run(inputs), but overwrites those of an earlier run's outputs that have the right size. */
    public Map<String, Tensor> run(Map<String, Tensor> inputs, Map<String, Tensor> recycled) {
        ByteBuffer[] buffers = new ByteBuffer[INPUTS.size() + OUTPUTS.size()];
        long[] words = new long[buffers.length * WORDS];
        for (Map.Entry<String, Tensor> input : inputs.entrySet()) {
            int position = INPUTS.indexOf(input.getKey());
            if (position < 0) {
                throw new Failure(Status.BAD_INPUT,
                        "The model has no input called '" + input.getKey() + "'. It takes " + INPUTS + ".");
            }
            Tensor tensor = input.getValue();
            words[position * WORDS + TYPE] = tensor.type.ordinal() + 1;
            words[position * WORDS + RANK] = tensor.shape.length;
            int axes = Math.min(tensor.shape.length, MAX_RANK);
            System.arraycopy(tensor.shape, 0, words, position * WORDS + SHAPE, axes);
            buffers[position] = tensor.data;
        }
        byte[] message = new byte[TEXT_BYTES];
        check(call(0, words, buffers, message), message); // With no handle, it only finds the outputs' shapes.

        Map<String, Tensor> outputs = new LinkedHashMap<>();
        for (int position = INPUTS.size(); position < buffers.length; position++) {
            String name = OUTPUTS.get(position - INPUTS.size());
            int row = position * WORDS;
            Tensor old = recycled.get(name);
            boolean fits = old != null && old.data.capacity() == words[row + BYTES] && !old.data.isReadOnly()
                    && !inputs.containsValue(old);
            buffers[position] = fits ? old.data : allocate(words[row + BYTES]);
            long[] shape = Arrays.copyOfRange(words, row + SHAPE, row + SHAPE + (int) words[row + RANK]);
            outputs.put(name, new Tensor(Type.values()[(int) words[row + TYPE] - 1], buffers[position], shape));
        }
        lock.readLock().lock();
        try {
            check(call(openHandle(), words, buffers, message), message);
        } finally {
            lock.readLock().unlock();
        }
        return outputs;
    }

    /** Makes one run for each set of inputs, as many at once as the backend allows. */
    public List<Map<String, Tensor>> runAll(List<Map<String, Tensor>> batch) throws InterruptedException {
        ExecutorService workers = Executors.newFixedThreadPool(statistics().atOnce);
        try {
            List<Future<Map<String, Tensor>>> pending = new ArrayList<>();
            for (Map<String, Tensor> inputs : batch) pending.add(workers.submit(() -> run(inputs)));
            List<Map<String, Tensor>> results = new ArrayList<>();
            for (Future<Map<String, Tensor>> result : pending) results.add(result.get());
            return results;
        } catch (ExecutionException failed) {
            if (failed.getCause() instanceof Error) throw (Error) failed.getCause();
            throw (RuntimeException) failed.getCause();
        } finally {
            workers.shutdownNow();
        }
    }

    public Statistics statistics() {
        long[] numbers = new long[7];
        byte[] details = new byte[TEXT_BYTES];
        lock.readLock().lock();
        try {
            readStatistics(openHandle(), numbers, details);
        } finally {
            lock.readLock().unlock();
        }
        return new Statistics(numbers, text(details));
    }

    /** Waits for the runs that are under way, then frees the model. */
    @Override
    public void close() {
        lock.writeLock().lock();
        try {
            if (handle != 0) destroy(handle);
            handle = 0;
        } finally {
            lock.writeLock().unlock();
        }
    }

    private long openHandle() {
        if (handle == 0) throw new IllegalStateException("This model is closed.");
        return handle;
    }

    private static List<String> names(String... names) { return Collections.unmodifiableList(Arrays.asList(names)); }

    private static ByteBuffer allocate(double bytes) {
        if (bytes > Integer.MAX_VALUE) throw new Failure(Status.NO_MEMORY, "A tensor is over 2 GB. Split the batch.");
        return ByteBuffer.allocateDirect((int) bytes);
    }

    private static ByteBuffer direct(ByteBuffer buffer) {
        if (buffer.isDirect()) return buffer.slice();
        ByteBuffer copy = allocate(buffer.remaining());
        copy.duplicate().put(buffer.duplicate());
        return copy;
    }

    private static String text(byte[] bytes) {
        int length = 0;
        while (length < bytes.length && bytes[length] != 0) length++;
        return new String(bytes, 0, length, StandardCharsets.UTF_8);
    }

    private static void check(int status, byte[] message) {
        if (status != 0) throw new Failure(Status.values()[status], text(message));
    }

    private static native int create(byte[] texts, ByteBuffer weights, int threads, long[] result, byte[] message);

    private static native int call(long handle, long[] words, ByteBuffer[] buffers, byte[] message);

    private static native void readStatistics(long handle, long[] numbers, byte[] details);

    private static native void destroy(long handle);
}
