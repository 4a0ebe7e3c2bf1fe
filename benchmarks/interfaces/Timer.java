import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.HashMap;
import java.util.Map;
import palmtop.Timed;

/** As timer.c. Each run is given the outputs of the last to write over, as an app that runs often would. */
public class Timer {
    static Timed model;
    static Map<String, Timed.Tensor> inputs = new HashMap<>(), outputs = new HashMap<>();

    static double meanSeconds(double leastSeconds) {
        long start = System.nanoTime(), runs = 0;
        double elapsed;
        do {
            for (long end = runs + runs / 8 + 1; runs < end; runs++) outputs = model.run(inputs, outputs);
        } while ((elapsed = (System.nanoTime() - start) * 1e-9) < leastSeconds);
        return elapsed / runs;
    }

    public static void main(String[] words) throws Exception {
        model = new Timed(new Timed.Settings().weights(words[0]).threads(Integer.parseInt(words[1])));
        Timed.Type type = words[4].equals("4") ? Timed.Type.FLOAT32 : Timed.Type.INT64;
        for (int i = 7; i < words.length; i++) {
            ByteBuffer data = ByteBuffer.wrap(Files.readAllBytes(Paths.get(words[i])));
            inputs.put(words[i], new Timed.Tensor(type, data, Long.parseLong(words[5]), Long.parseLong(words[6])));
        }
        double seconds = Double.parseDouble(words[2]);
        meanSeconds(3 * seconds); // the JVM compiles meanwhile
        System.out.println(meanSeconds(seconds));
        model.close();
    }
}
