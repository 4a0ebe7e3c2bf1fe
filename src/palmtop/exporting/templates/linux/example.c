/* cc example.c -L. -l@NAME@ -Wl,-rpath,'$ORIGIN' -o example && ./example @NAME@.weights */
#include <stdio.h>
#include <stdlib.h>

#include "@NAME@.h"

int main(int argc, char **argv) {
    palmtop_error error;
    palmtop_settings settings = {.weights_path = argc > 1 ? argv[1] : "@NAME@.weights"};
    palmtop_model *model = @NAME@_create(&settings, &error);

    /* Name, type, rank, shape, data and its bytes. Put your own values in place of these zeros. */
    palmtop_tensor inputs[] = {
@INPUTS@
    };
    palmtop_tensor outputs[@OUTPUT_COUNT@] = {{0}};
    if (!model || @NAME@_run(model, inputs, @INPUT_COUNT@, outputs, @OUTPUT_COUNT@, &error) != PALMTOP_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }

    for (int i = 0; i < @OUTPUT_COUNT@; i++) {
        printf("%s [", outputs[i].name);
        for (int axis = 0; axis < outputs[i].rank; axis++)
            printf(axis ? ", %lld" : "%lld", (long long)outputs[i].shape[axis]);
        printf("]");
        if (outputs[i].type == PALMTOP_FLOAT32 && outputs[i].bytes)
            printf(" starts with %g", *(float *)outputs[i].data);
        printf("\n");
        free(outputs[i].data);
    }
    for (int i = 0; i < @INPUT_COUNT@; i++) free(inputs[i].data);
    @NAME@_destroy(model);
    return 0;
}
