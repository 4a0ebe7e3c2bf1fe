import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import palmtop.@CLASS@;
import palmtop.@CLASS@.Settings;
import palmtop.@CLASS@.Tensor;
import palmtop.@CLASS@.Type;

/** Takes the path of the weights. README.md shows how an app maps them from its assets. */
public class Example {
    public static void main(String[] arguments) {
        // Put your own values in place of these zeros, with Tensor.of(values, shape).
        Map<String, Tensor> inputs = new HashMap<>();
@INPUTS@

        try (@CLASS@ model = new @CLASS@(new Settings().weights(arguments[0]))) {
            for (Map.Entry<String, Tensor> output : model.run(inputs).entrySet()) {
                System.out.println(output.getKey() + " " + Arrays.toString(output.getValue().shape()));
            }
            System.out.println(model.statistics());
        }
    }
}
