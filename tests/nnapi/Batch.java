import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import palmtop.Layer;
import palmtop.Layer.Tensor;

/** Runs rows of six lengths, three at a time. Prints the last value of each result, and then the statistics. */
public class Batch {
    public static void main(String[] arguments) throws InterruptedException {
        List<Map<String, Tensor>> batch = new ArrayList<>();
        for (int length = 1; length <= 6; length++) {
            float[] values = new float[length * 8];
            Arrays.fill(values, length / 8f);
            batch.add(Collections.singletonMap("x0", Tensor.of(values, 1, length, 8)));
        }
        Layer.Settings settings = new Layer.Settings().weights(arguments[0]);
        try (Layer model = new Layer(settings.option("concurrency", 3).option("accelerator", "gpu"))) {
            for (Map<String, Tensor> outputs : model.runAll(batch)) {
                float[] values = outputs.get("y").floats();
                System.out.println(values[values.length - 1]);
            }
            for (String name : "device compilations executions".split(" ")) {
                System.out.println(model.statistics().details.get(name));
            }
        }
    }
}
