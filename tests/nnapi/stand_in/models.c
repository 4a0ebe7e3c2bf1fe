// Devices, memory, models and compilations.
#include "runtime.h"

static Device devices[MAX_DEVICES];
static uint32_t device_count;
long long runtime_level;
static atomic_int alive;

__attribute__((constructor)) static void read_devices(void) {
    const char *text = getenv("NNAPI_DEVICES");
    device_count = runtime_level = 0;
    for (text = text ? text : "nnapi-reference,2,1000008"; text;
         text = strchr(text, ';') ? strchr(text, ';') + 1 : NULL) {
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
    REQUIRE(is_scalar || type->type == TENSOR_FLOAT32 || type->type == TENSOR_INT32 || type->type == TENSOR_BOOL8,
            BAD_DATA);
    REQUIRE(is_scalar ? !type->rank && !type->dims : type->rank && type->rank <= MAX_AXES && type->dims, BAD_DATA);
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
        REQUIRE(!operand->is_output &&
                    (operand->source == UNDEFINED || (i >= input_count && operand->source == RESULT)),
                BAD_DATA);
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
    return count && ((operation->level <= (*chosen)->level && !strstr((*chosen)->traits, lack)) ||
                     takes(chosen + 1, count - 1, operation));
}

static int check_choice(const Model *model, const Device *const *chosen, uint32_t count) {
    REQUIRE(model && chosen, UNEXPECTED_NULL);
    REQUIRE(model->finished, BAD_STATE);
    REQUIRE(count && count <= device_count, BAD_DATA);
    for (uint32_t i = 0; i < count; i++) for (uint32_t j = 0; j < i; j++) REQUIRE(chosen[i] != chosen[j], BAD_DATA);
    return NO_ERROR;
}

int API(Model_getSupportedOperationsForDevices)(const Model *model, const Device *const *chosen, uint32_t count,
                                                bool *supported) {
    int result = check_choice(model, chosen, count);
    for (uint32_t i = 0; !result && i < model->operation_count; i++)
        supported[i] = takes(chosen, count, &model->operations[i]);
    return result;
}

int API(Compilation_createForDevices)(Model *model, const Device *const *chosen, uint32_t count,
                                      Compilation **compilation) {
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
    for (uint32_t i = 0; i < model->operation_count; i++)
        REQUIRE(takes(c->devices, c->device_count, &model->operations[i]), BAD_DATA);
    REQUIRE(!strstr(c->devices[0]->traits, ",broken,"), OP_FAILED);
    LOG("{\"call\": \"compile\", \"device\": \"%s\", \"devices\": %d, \"preference\": %d, \"token\": \"%s\", "
        "\"relaxed\": %d, \"mapped\": %d, \"alive\": %d}\n",
        c->devices[0]->name, c->device_count, c->preference, c->token, model->relaxed, model->mapped, alive);
    c->usable = true;
    return NO_ERROR;
}
