// Executions, and what relaxed arithmetic does to them.
#include "runtime.h"

static atomic_int running;

int API(Execution_create)(Compilation *compilation, Execution **execution) {
    REQUIRE(compilation && execution, UNEXPECTED_NULL);
    REQUIRE(compilation->usable, BAD_STATE);
    *(*execution = malloc(sizeof **execution)) = (Execution){compilation};
    for (int side = 0; side < 2; side++)
        (*execution)->buffers[side] = calloc(compilation->model->end_counts[side], sizeof(void *));
    compilation->users++;
    return NO_ERROR;
}

void API(Execution_free)(Execution *execution) {
    if (!execution) return;
    execution->compilation->users--;
    free(execution->buffers[0]), free(execution->buffers[1]), free(execution);
}

#define REQUIRE_PREPARING(execution) REQUIRE(execution, UNEXPECTED_NULL); REQUIRE(!execution->started, BAD_STATE)

static int set_buffer(Execution *execution, int side, uint32_t index, const OperandType *type, const void *data,
                      size_t length) {
    REQUIRE_PREPARING(execution);
    REQUIRE(data, UNEXPECTED_NULL);
    const Model *model = execution->compilation->model;
    REQUIRE(!type && index < model->end_counts[side] &&
                length == bytes(&model->operands[model->ends[side][index]].tensor),
            BAD_DATA);
    REQUIRE(!execution->buffers[side][index], BAD_STATE);
    execution->buffers[side][index] = (void *)data;
    return NO_ERROR;
}

int API(Execution_setInput)(Execution *execution, int32_t index, const OperandType *type, const void *data,
                            size_t length) {
    return set_buffer(execution, 0, index, type, data, length);
}

int API(Execution_setOutput)(Execution *execution, int32_t index, const OperandType *type, void *data, size_t length) {
    return set_buffer(execution, 1, index, type, data, length);
}

int API(Execution_setMeasureTiming)(Execution *execution, bool measure) {
    REQUIRE_PREPARING(execution);
    REQUIRE(execution->compilation->device_count == 1, BAD_DATA);
    execution->measured = measure;
    return NO_ERROR;
}

int API(Execution_setTimeout)(Execution *execution, uint64_t nanoseconds) {
    INSIST(runtime_level >= 30);  // the function does not exist before
    REQUIRE_PREPARING(execution);
    REQUIRE(execution->compilation->device_count == 1, BAD_DATA);
    execution->timeout = nanoseconds;
    return NO_ERROR;
}

int API(Execution_getDuration)(const Execution *execution, int32_t code, uint64_t *duration) {
    REQUIRE(execution->done && execution->measured, BAD_STATE);
    REQUIRE(0 <= code && code <= 1, BAD_DATA);
    const Device *device = execution->compilation->devices[0];
    *duration = device->level < 29 || strstr(device->traits, ",untimed,") ? UINT64_MAX : execution->duration;
    return NO_ERROR;
}

// The least that a relaxed driver may keep: 11 bits, nothing beyond 65504, and no subnormal numbers.
static void round_to_half(const Tensor *tensor) {
    for (float *x = tensor->data, *end = x + elements(tensor); x < end; x++) {
        float split = *x * 8193;
        *x = fabsf(*x) >= 65520 ? *x * INFINITY : fabsf(*x) < 0x1p-14f ? 0 : split - (split - *x);
    }
}

static bool run_operation(const Operation *operation, Tensor *tensors, bool relaxed) {
    Tensor inputs[operation->count], *output = &tensors[operation->output];
    for (int i = 0; i < operation->count; i++) {
        Tensor *input = &inputs[i];
        *input = tensors[operation->inputs[i]];
        if (!relaxed || input->type != TENSOR_FLOAT32) continue;
        input->data = memcpy(malloc(bytes(input)), input->data, bytes(input));
        round_to_half(input);
    }
    bool fits = compute(&(Call){operation->code, operation->count, inputs, output});
    for (int i = 0; relaxed && i < operation->count; i++) if (inputs[i].type == TENSOR_FLOAT32) free(inputs[i].data);
    if (relaxed && output->type == TENSOR_FLOAT32) round_to_half(output);
    if (!fits) fprintf(stderr, "The operands of an operation with code %d do not fit\n", operation->code);
    return fits;
}

static bool run_model(const Model *model, void **buffers[2]) {
    Tensor *tensors = malloc(model->operand_count * sizeof *tensors);
    for (uint32_t i = 0; i < model->operand_count; i++) tensors[i] = model->operands[i].tensor;
    for (int side = 0; side < 2; side++) {
        for (uint32_t i = 0; i < model->end_counts[side]; i++) tensors[model->ends[side][i]].data = buffers[side][i];
    }
    uint32_t count = 0;
    bool fits = true;
    while (fits && count < model->operation_count) {
        const Operation *operation = &model->operations[count++];
        Tensor *output = &tensors[operation->output];
        if (!output->data) output->data = malloc(bytes(output));
        fits = run_operation(operation, tensors, model->relaxed);
    }
    while (count--) {
        uint32_t output = model->operations[count].output;
        if (!model->operands[output].is_output) free(tensors[output].data);
    }
    free(tensors);
    return fits;
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

int API(Execution_compute)(Execution *execution) {
    REQUIRE_PREPARING(execution);
    const Model *model = execution->compilation->model;
    for (int side = 0; side < 2; side++) {
        for (uint32_t i = 0; i < model->end_counts[side]; i++) REQUIRE(execution->buffers[side][i], BAD_DATA);
    }
    execution->started = true;
    const char *traits = execution->compilation->devices[0]->traits, *slow = strstr(traits, ",slow=");
    uint64_t delay = slow ? atoi(slow + strlen(",slow=")) * 1000000ull : 0, start = now();
    REQUIRE(!strstr(traits, ",failing,"), OP_FAILED);
    REQUIRE(!execution->timeout || delay <= execution->timeout, MISSED_DEADLINE);
    int at_once = ++running;
    LOG("{\"call\": \"execute\", \"timeout\": %llu, \"at_once\": %d}\n", (unsigned long long)execution->timeout,
        at_once);
    if (delay) usleep(delay / 1000);
    execution->done = run_model(model, execution->buffers);
    execution->duration = now() - start;
    running--;
    return execution->done ? NO_ERROR : OP_FAILED;
}
