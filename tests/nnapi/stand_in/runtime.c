// The calls of NNAPI, and the order that the header demands of them. A broken rule that no result can report aborts.
//
// NNAPI_DEVICES lists the devices as "name,type,level,trait,trait;...", and the runtime's level is the highest.
// A trait is "-CODE" (lacks an operation), "broken" (fails to compile), "failing" (fails to run), "untimed" or
// "slow=MILLISECONDS". NNAPI_LOG names a file that gets a JSON line for each compilation and execution.
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "stand_in.h"

#define API(name) __attribute__((visibility("default"))) ANeuralNetworks##name
#define REQUIRE(condition, result) if (!(condition)) return refuse(__func__, #condition, result)
#define INSIST(condition) if (!(condition)) refuse(__func__, #condition, 0), abort()
#define GROW(list, count) (list = realloc(list, (count + 1) * sizeof *list), &list[count++])
#define LOG(...) if (getenv("NNAPI_LOG")) { FILE *f = fopen(getenv("NNAPI_LOG"), "a"); fprintf(f, __VA_ARGS__); fclose(f); }

enum { MOST_DEVICES = 8, COPIED_BYTES = 128, TOKEN_BYTES = 32 };
typedef struct { int32_t type; uint32_t rank; const uint32_t *dims; float scale; int32_t zero_point; } OperandType;
typedef struct { char name[64], traits[256]; int type; long long level; } Device;
typedef struct { char *data; size_t size; atomic_int users; } Memory;
typedef enum { UNDEFINED, CONSTANT, INPUT, RESULT } Source;
typedef struct { Tensor tensor; Source source; bool is_output, is_copied; Memory *memory; } Operand;
typedef struct { int code, count; uint32_t *inputs, output; int64_t level; } Operation;
typedef struct {
    Operand *operands;
    Operation *operations;
    uint32_t operand_count, operation_count, *ends[2], end_counts[2];  // the inputs, and the outputs
    bool finished, relaxed, mapped;
    atomic_int users;
} Model;
typedef struct {
    Model *model;
    const Device *devices[MOST_DEVICES];
    int device_count, preference;
    char token[2 * TOKEN_BYTES + 1];
    bool finished, usable;
    atomic_int users;
} Compilation;
typedef struct { Compilation *compilation; void **buffers[2]; uint64_t timeout, duration; bool measured, started, done; } Execution;

static Device devices[MOST_DEVICES];
static uint32_t device_count;
static long long runtime_level;
static atomic_int running, alive;

static int refuse(const char *function, const char *rule, int result) {
    fprintf(stderr, "%s requires: %s\n", function, rule);
    return result;
}

__attribute__((constructor)) static void read_devices(void) {
    const char *text = getenv("NNAPI_DEVICES");
    device_count = runtime_level = 0;
    for (text = text ? text : "nnapi-reference,2,1000008"; text; text = strchr(text, ';') ? strchr(text, ';') + 1 : NULL) {
        Device *device = &devices[device_count++];
        *device = (Device){0};
        sscanf(text, "%63[^,],%d,%lld%254[^;]", device->name, &device->type, &device->level, device->traits);
        strcat(device->traits, ",");
        if (device->level > runtime_level) runtime_level = device->level;
    }
}

int API(_getDeviceCount)(uint32_t *count) { read_devices(); *count = device_count; return NO_ERROR; }
int API(Device_getName)(const Device *device, const char **name) { *name = device->name; return NO_ERROR; }
int API(Device_getType)(const Device *device, int32_t *type) { *type = device->type; return NO_ERROR; }
int API(Device_getFeatureLevel)(const Device *device, int64_t *level) { *level = device->level; return NO_ERROR; }
int API(Device_getVersion)(const Device *device, const char **version) {
    *version = device->level < 29 ? "UNKNOWN" : "stand-in 1.0";
    return NO_ERROR;
}
int API(_getDevice)(uint32_t index, Device **device) {
    REQUIRE(index < device_count, BAD_DATA);
    *device = &devices[index];
    return NO_ERROR;
}

int API(Memory_createFromFd)(size_t size, int protect, int file, size_t offset, Memory **memory) {
    REQUIRE(size && offset % getpagesize() == 0, BAD_DATA);
    void *data = mmap(NULL, size, protect, MAP_SHARED, file, offset);
    REQUIRE(data != MAP_FAILED, UNMAPPABLE);
    *(*memory = malloc(sizeof **memory)) = (Memory){data, size};
    return NO_ERROR;
}

void API(Memory_free)(Memory *memory) {
    if (!memory) return;
    INSIST(!memory->users);
    munmap(memory->data, memory->size);
    free(memory);
}

int API(Model_create)(Model **model) { *model = calloc(1, sizeof **model); return NO_ERROR; }

void API(Model_free)(Model *model) {
    if (!model) return;
    INSIST(!model->users);
    for (Operand *operand = model->operands; model->operand_count--; operand++) {
        if (operand->is_copied) free(operand->tensor.data);
        if (operand->memory) operand->memory->users--;
    }
    while (model->operation_count--) free(model->operations[model->operation_count].inputs);
    free(model->operands), free(model->operations), free(model->ends[0]), free(model->ends[1]), free(model);
}

#define REQUIRE_OPEN(model) REQUIRE(model, UNEXPECTED_NULL); REQUIRE(!model->finished, BAD_STATE)

int API(Model_addOperand)(Model *model, const OperandType *type) {
    REQUIRE_OPEN(model);
    REQUIRE(type, UNEXPECTED_NULL);
    bool is_scalar = type->type == FLOAT32 || type->type == INT32 || type->type == BOOL;
    REQUIRE(is_scalar || type->type == TENSOR_FLOAT32 || type->type == TENSOR_INT32 || type->type == TENSOR_BOOL8, BAD_DATA);
    REQUIRE(is_scalar ? !type->rank && !type->dims : type->rank && type->rank <= MOST_AXES && type->dims, BAD_DATA);
    REQUIRE((!type->scale || type->type == TENSOR_INT32) && !type->zero_point, BAD_DATA);
    Tensor tensor = {type->type, type->rank};
    for (int axis = 0; axis < tensor.rank; axis++) {
        tensor.dims[axis] = type->dims[axis];
        REQUIRE(tensor.dims[axis], BAD_DATA);
    }
    REQUIRE(bytes(&tensor) <= UINT32_MAX, BAD_DATA);
    *GROW(model->operands, model->operand_count) = (Operand){tensor};
    return NO_ERROR;
}

static int set_value(Model *model, uint32_t index, const void *data, size_t length, Memory *memory) {
    REQUIRE_OPEN(model);
    REQUIRE(data, UNEXPECTED_NULL);
    REQUIRE(index < model->operand_count, BAD_DATA);
    Operand *operand = &model->operands[index];
    REQUIRE(operand->source == UNDEFINED && !operand->is_output && length == bytes(&operand->tensor), BAD_DATA);
    operand->source = CONSTANT;
    operand->is_copied = !memory && length <= COPIED_BYTES;
    operand->tensor.data = operand->is_copied ? memcpy(malloc(length), data, length) : (void *)data;
    if ((operand->memory = memory)) memory->users++, model->mapped = true;
    return NO_ERROR;
}

int API(Model_setOperandValue)(Model *model, int32_t index, const void *data, size_t length) {
    return set_value(model, index, data, length, NULL);
}

int API(Model_setOperandValueFromMemory)(Model *model, int32_t index, Memory *memory, size_t offset, size_t length) {
    REQUIRE(memory, UNEXPECTED_NULL);
    REQUIRE(offset + length <= memory->size && offset % 4 == 0, BAD_DATA);
    return set_value(model, index, memory->data + offset, length, memory);
}

static uint32_t *copied(const uint32_t *list, size_t count) { return memcpy(malloc(4 * count), list, 4 * count); }

int API(Model_addOperation)(Model *model, int32_t code, uint32_t count, const uint32_t *inputs, uint32_t output_count,
                            const uint32_t *outputs) {
    REQUIRE_OPEN(model);
    REQUIRE(inputs && outputs, UNEXPECTED_NULL);
    REQUIRE(count && output_count == 1 && *outputs < model->operand_count, BAD_DATA);
    Operand *result = &model->operands[*outputs];
    Tensor tensors[count];
    for (uint32_t i = 0; i < count; i++) {
        REQUIRE(inputs[i] < model->operand_count, BAD_DATA);
        tensors[i] = model->operands[inputs[i]].tensor;
    }
    int64_t level = level_needed(&(Call){code, count, tensors, &result->tensor});
    REQUIRE(level && level <= runtime_level && result->source == UNDEFINED, BAD_DATA);
    result->source = RESULT;
    *GROW(model->operations, model->operation_count) = (Operation){code, count, copied(inputs, count), *outputs, level};
    return NO_ERROR;
}

int API(Model_identifyInputsAndOutputs)(Model *model, uint32_t input_count, const uint32_t *inputs,
                                        uint32_t output_count, const uint32_t *outputs) {
    REQUIRE_OPEN(model);
    REQUIRE(input_count && output_count && !model->ends[0], BAD_DATA);
    for (uint32_t i = 0; i < input_count + output_count; i++) {
        uint32_t index = i < input_count ? inputs[i] : outputs[i - input_count];
        REQUIRE(index < model->operand_count, BAD_DATA);
        Operand *operand = &model->operands[index];
        REQUIRE(!operand->is_output && (operand->source == UNDEFINED || (i >= input_count && operand->source == RESULT)), BAD_DATA);
        if (i < input_count) operand->source = INPUT;
        else operand->is_output = true;
    }
    model->ends[0] = copied(inputs, model->end_counts[0] = input_count);
    model->ends[1] = copied(outputs, model->end_counts[1] = output_count);
    return NO_ERROR;
}

int API(Model_relaxComputationFloat32toFloat16)(Model *model, bool allow) {
    REQUIRE_OPEN(model);
    model->relaxed = allow;
    return NO_ERROR;
}

// Android would sort the operations. Here each must come after those that it reads, which also rules out a cycle.
int API(Model_finish)(Model *model) {
    REQUIRE_OPEN(model);
    REQUIRE(model->ends[0] && model->operation_count, BAD_DATA);
    bool known[model->operand_count];
    for (uint32_t i = 0; i < model->operand_count; i++) {
        REQUIRE(model->operands[i].source != UNDEFINED, BAD_DATA);
        known[i] = model->operands[i].source != RESULT;
    }
    for (Operation *step = model->operations; step < model->operations + model->operation_count; step++) {
        for (int i = 0; i < step->count; i++) REQUIRE(known[step->inputs[i]], BAD_DATA);
        known[step->output] = true;
    }
    model->finished = true;
    return NO_ERROR;
}

static bool takes(const Device *const *chosen, int count, const Operation *operation) {
    char lack[16];
    snprintf(lack, sizeof lack, ",-%d,", operation->code);
    return count && ((operation->level <= (*chosen)->level && !strstr((*chosen)->traits, lack)) || takes(chosen + 1, count - 1, operation));
}

static int check_choice(const Model *model, const Device *const *chosen, uint32_t count) {
    REQUIRE(model && chosen, UNEXPECTED_NULL);
    REQUIRE(model->finished, BAD_STATE);
    REQUIRE(count && count <= device_count, BAD_DATA);
    for (uint32_t i = 0; i < count; i++) for (uint32_t j = 0; j < i; j++) REQUIRE(chosen[i] != chosen[j], BAD_DATA);
    return NO_ERROR;
}

int API(Model_getSupportedOperationsForDevices)(const Model *model, const Device *const *chosen, uint32_t count, bool *supported) {
    int result = check_choice(model, chosen, count);
    for (uint32_t i = 0; !result && i < model->operation_count; i++) supported[i] = takes(chosen, count, &model->operations[i]);
    return result;
}

int API(Compilation_createForDevices)(Model *model, const Device *const *chosen, uint32_t count, Compilation **compilation) {
    int result = check_choice(model, chosen, count);
    if (result) return result;
    *(*compilation = malloc(sizeof **compilation)) = (Compilation){model, .device_count = count, .preference = 1};
    memcpy((*compilation)->devices, chosen, count * sizeof *chosen);
    model->users++, alive++;
    return NO_ERROR;
}

void API(Compilation_free)(Compilation *compilation) {
    if (!compilation) return;
    INSIST(!compilation->users);
    compilation->model->users--, alive--;
    free(compilation);
}

int API(Compilation_setPreference)(Compilation *compilation, int32_t preference) {
    REQUIRE_OPEN(compilation);
    REQUIRE(0 <= preference && preference <= 2, BAD_DATA);
    compilation->preference = preference;
    return NO_ERROR;
}

int API(Compilation_setCaching)(Compilation *compilation, const char *folder, const uint8_t *token) {
    REQUIRE_OPEN(compilation);
    REQUIRE(folder && token, UNEXPECTED_NULL);
    for (int i = 0; i < TOKEN_BYTES; i++) sprintf(compilation->token + 2 * i, "%02x", token[i]);
    return NO_ERROR;
}

int API(Compilation_finish)(Compilation *c) {
    REQUIRE_OPEN(c);
    c->finished = true;
    const Model *model = c->model;
    for (uint32_t i = 0; i < model->operation_count; i++) REQUIRE(takes(c->devices, c->device_count, &model->operations[i]), BAD_DATA);
    REQUIRE(!strstr(c->devices[0]->traits, ",broken,"), OP_FAILED);
    LOG("{\"call\": \"compile\", \"device\": \"%s\", \"devices\": %d, \"preference\": %d, \"token\": \"%s\", \"relaxed\": %d, "
        "\"mapped\": %d, \"alive\": %d}\n", c->devices[0]->name, c->device_count, c->preference, c->token, model->relaxed,
        model->mapped, alive);
    c->usable = true;
    return NO_ERROR;
}

int API(Execution_create)(Compilation *compilation, Execution **execution) {
    REQUIRE(compilation && execution, UNEXPECTED_NULL);
    REQUIRE(compilation->usable, BAD_STATE);
    *(*execution = malloc(sizeof **execution)) = (Execution){compilation};
    for (int side = 0; side < 2; side++) (*execution)->buffers[side] = calloc(compilation->model->end_counts[side], sizeof(void *));
    compilation->users++;
    return NO_ERROR;
}

void API(Execution_free)(Execution *execution) {
    if (!execution) return;
    execution->compilation->users--;
    free(execution->buffers[0]), free(execution->buffers[1]), free(execution);
}

#define REQUIRE_PREPARING(execution) REQUIRE(execution, UNEXPECTED_NULL); REQUIRE(!execution->started, BAD_STATE)

static int set_buffer(Execution *execution, int side, uint32_t index, const OperandType *type, const void *data, size_t length) {
    REQUIRE_PREPARING(execution);
    REQUIRE(data, UNEXPECTED_NULL);
    const Model *model = execution->compilation->model;
    REQUIRE(!type && index < model->end_counts[side] && length == bytes(&model->operands[model->ends[side][index]].tensor), BAD_DATA);
    REQUIRE(!execution->buffers[side][index], BAD_STATE);
    execution->buffers[side][index] = (void *)data;
    return NO_ERROR;
}

int API(Execution_setInput)(Execution *execution, int32_t index, const OperandType *type, const void *data, size_t length) {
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
    LOG("{\"call\": \"execute\", \"timeout\": %llu, \"at_once\": %d}\n", (unsigned long long)execution->timeout, at_once);
    if (delay) usleep(delay / 1000);
    execution->done = run_model(model, execution->buffers);
    execution->duration = now() - start;
    running--;
    return execution->done ? NO_ERROR : OP_FAILED;
}
