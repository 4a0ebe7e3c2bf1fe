import java.io.File;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import palmtop.TextModel;
import palmtop.TextModel.Settings;
import palmtop.TextModel.Tensor;

/** Takes the weights, and an APK-like file that holds them from its fourth byte. It prints what it finds. */
public class Client {
    static Map<String, Tensor> ids(Tensor ids) { return Collections.singletonMap(TextModel.INPUTS.get(0), ids); }

    static void refuse(Runnable call) {
        try {
            call.run();
            System.out.println("accepted");
        } catch (TextModel.Failure failure) {
            System.out.println(failure.status + " " + failure.getMessage().replace(TextModel.INPUTS.get(0), "IDS"));
        } catch (IllegalStateException failure) {
            System.out.println(failure.getMessage());
        }
    }

    public static void main(String[] arguments) throws Exception {
        Map<String, Tensor> inputs = ids(Tensor.of(new int[] {0, 1, 2, 3, 4, 5, 6}, 1, 7));
        byte[] bytes = Files.readAllBytes(new File(arguments[0]).toPath());
        Settings mapped = new Settings().threads(2);
        try (RandomAccessFile apk = new RandomAccessFile(arguments[1], "r")) {
            mapped.weights(apk.getFD(), 4, bytes.length);
        }
        TextModel[] models = {
            new TextModel(new Settings().weights(arguments[0])),
            new TextModel(new Settings().weights(ByteBuffer.wrap(bytes)).option("instruction_set", "sse4")),
            new TextModel(mapped),
        };
        mapped = null;
        System.gc(); // only the models now hold the buffers
        for (TextModel each : models) System.out.print(each.run(inputs).get("total").floats()[0] + " ");
        System.out.println(models[1].statistics().details.get("instruction_set"));

        TextModel model = models[2];
        refuse(() -> model.run(ids(Tensor.of(new long[] {1, 2}, 2))));
        refuse(() -> model.run(ids(Tensor.of(new long[] {1, 50}, 1, 2))));
        refuse(() -> model.run(ids(Tensor.of(new float[] {1}, 1, 1))));
        refuse(() -> model.run(ids(Tensor.zeros(TextModel.Type.INT64, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1))));
        refuse(() -> model.run(Collections.singletonMap("other", Tensor.of(new long[] {1}, 1, 1))));
        refuse(() -> Tensor.of(new long[] {1, 2}, 1, 3));
        refuse(() -> new TextModel(new Settings().weights(ByteBuffer.wrap(bytes, 0, 100))));
        refuse(() -> new TextModel(new Settings()));

        Map<String, Tensor> kept = model.run(inputs), zeros = ids(Tensor.zeros(TextModel.Type.INT64, 1, 7));
        float before = kept.get("total").floats()[0];
        List<Map<String, Tensor>> all = model.runAll(Arrays.asList(zeros, inputs, ids(Tensor.of(new long[0], 0, 3))));
        boolean leftAlone = kept.get("total").floats()[0] == before && all.get(1).get("total").floats()[0] == before;
        model.run(zeros, kept);
        boolean recycled = Arrays.equals(kept.get("total").floats(), all.get(0).get("total").floats());
        System.out.println(leftAlone + " " + recycled + " " + Arrays.toString(all.get(2).get("total").shape()));
        System.out.println(model.statistics().runs + " " + model.statistics().failures
                + " " + model.statistics().threads);

        for (TextModel each : models) each.close();
        model.close();
        refuse(() -> model.run(inputs));
    }
}
