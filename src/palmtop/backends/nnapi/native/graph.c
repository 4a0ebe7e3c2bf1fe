/* Replays a plan at one set of sizes, finds the device that takes it, and compiles it. */
#include "nnapi.h"

/* Returns the number of elements in an operand. */
double nnapi_count(const operand *operand, const int64_t *numbers) {
    double count = 1;
    for (int axis = 0; axis < operand->rank; axis++) count *= max(numbers[operand->shape[axis]], 0);
    return count;
}

static int add_operand(const runtime *self, const graph *graph, uint32_t index) {
    const operand *given = &graph->plan->operands[index];
    uint32_t shape[MAX_RANK];
    union { int32_t integer; float real; bool boolean; } values[MAX_RANK];
    for (int axis = 0; axis < given->rank; axis++) shape[axis] = graph->numbers[given->shape[axis]];
    for (int i = 0; i < given->value_count; i++) {
        int64_t value = graph->numbers[given->values[i]];
        if (given->type == FLOAT32 || given->type == TENSOR_FLOAT32) values[i].real = value;
        else if (given->type == BOOL) values[i].boolean = value;
        else values[i].integer = value;
    }
    size_t bytes = given->type == BOOL ? 1 : 4 * nnapi_count(given, graph->numbers);
    int result =
        self->Model_addOperand(graph->model, &(operand_type){given->type, given->rank, given->rank ? shape : NULL});
    if (result) return result;
    if (given->value_count) return self->Model_setOperandValue(graph->model, index, values, bytes);
    if (given->offset < 0) return 0;
    if (self->memory && bytes > MAX_COPIED_BYTES)
        return self->Model_setOperandValueFromMemory(graph->model, index, self->memory, given->offset, bytes);
    return self->Model_setOperandValue(graph->model, index, self->weights + given->offset, bytes);
}

/* To NNAPI a size of 0 means "unknown", and an operand's bytes must fit 32 bits. */
static palmtop_status check_sizes(const graph *graph, palmtop_error *error) {
    for (uint32_t i = 0; i < graph->plan->operand_count; i++) {
        double count = nnapi_count(&graph->plan->operands[i], graph->numbers);
        if (4 * count > UINT32_MAX) return palmtop_no_memory(error);
        if (!count)
            return palmtop_fail(
                error, PALMTOP_BAD_INPUT,
                "These inputs lead to an empty tensor, and NNAPI has none. Use the cpu backend for them.");
    }
    return PALMTOP_OK;
}

/* Builds the graph's NNAPI model from the plan for this device's feature level, unless that is built already. */
static palmtop_status build(const runtime *self, graph *graph, const device *device, palmtop_error *error) {
    const program *program = palmtop_nnapi_program();
    const plan *plan = program->plans + program->plan_count - 1;
    while (plan > program->plans && plan->level > device->level) plan--;
    if (plan == graph->plan) return PALMTOP_OK;
    self->Model_free(graph->model);
    graph->model = NULL;
    graph->plan = plan;
    if (check_sizes(graph, error)) return error->status;

    int result = self->Model_create(&graph->model);
    for (uint32_t i = 0; !result && i < plan->operand_count; i++) result = add_operand(self, graph, i);
    for (const operation *step = plan->operations; !result && step < plan->operations + plan->operation_count; step++)
        result = self->Model_addOperation(graph->model, program->kinds[step->kind].code, step->input_count,
                                          plan->arguments + step->first_input, 1, &step->output);
    uint32_t port_operands[plan->input_count + plan->output_count];
    for (uint32_t i = 0; i < plan->input_count + plan->output_count; i++) port_operands[i] = plan->ports[i].operand;
    if (!result)
        result = self->Model_identifyInputsAndOutputs(graph->model, plan->input_count, port_operands,
                                                      plan->output_count, port_operands + plan->input_count);
    result = result ?: self->Model_relaxComputationFloat32toFloat16(graph->model, program->relaxed)
                    ?: self->Model_finish(graph->model);
    return nnapi_failure(result, "build the model", NULL, error);
}

/* Counts the operations that the device does not take, and names the first of each kind. */
static palmtop_status find_unsupported(const runtime *self, graph *graph, device *device, uint32_t *refused,
                                       palmtop_text *text, palmtop_error *error) {
    if (build(self, graph, device, error)) return error->status;
    bool supported[graph->plan->operation_count];
    int result = self->Model_getSupportedOperationsForDevices(graph->model, &device->handle, 1, supported);
    device->supported_kinds = device->unsupported_kinds = *refused = 0;
    for (uint32_t i = 0; !result && i < graph->plan->operation_count; i++) {
        const operation *step = &graph->plan->operations[i];
        if (!supported[i] && !(device->unsupported_kinds >> step->kind & 1)) {
            palmtop_append(text, "%s%s", *refused ? ", " : device->name, *refused ? "" : " does not take ");
            palmtop_append(text, "%s (%.40s)", palmtop_nnapi_program()->kinds[step->kind].name, step->layer);
        }
        if (supported[i]) {
            device->supported_kinds |= 1ull << step->kind;
        } else {
            device->unsupported_kinds |= 1ull << step->kind;
            ++*refused;
        }
    }
    if (*refused) palmtop_append(text, ". ");
    return nnapi_failure(result, "check the model", device, error);
}

palmtop_status nnapi_survey(runtime *self, graph *graph, palmtop_error *error) {
    uint32_t refused;
    for (device *each = self->devices; each < self->devices + self->device_count; each++) {
        palmtop_text discarded = {(char[1]){0}, 1};
        if (find_unsupported(self, graph, each, &refused, &discarded, error)) return error->status;
    }
    return PALMTOP_OK;
}

/* Chooses the first wanted device that can run the model. Later sizes keep it, so the statistics are of one device. */
static palmtop_status choose_device(runtime *self, graph *graph, palmtop_error *error) {
    char reasons[sizeof error->message - 200] = "";
    palmtop_text text = {reasons, sizeof reasons};
    for (int i = 0; i < (self->chosen ? 1 : self->wanted_count); i++) {
        device *candidate = self->chosen ?: self->wanted[i];
        uint32_t refused, count;
        if (find_unsupported(self, graph, candidate, &refused, &text, error)) return error->status;
        count = graph->plan->operation_count;
        bool may_fall_back = self->chosen ? self->left_to_cpu : self->cpu_fallback && candidate != self->reference;
        if (refused && (!may_fall_back || refused == count)) continue;
        if (self->chosen) return PALMTOP_OK;
        self->chosen = candidate;
        self->operations = count;
        self->left_to_cpu = refused;
        snprintf(self->rejected, sizeof self->rejected, "%s", reasons);
        return PALMTOP_OK;
    }
    return palmtop_fail(error, PALMTOP_UNAVAILABLE, "NNAPI cannot run this model%s. %sUse another accelerator%s.",
                        self->chosen ? " at these sizes" : "", reasons,
                        self->cpu_fallback ? "" : ", or the option cpu_fallback=true");
}

static uint64_t mixed(uint64_t state, uint64_t value) { /* SplitMix64's step: one to one in either argument */
    state = (state ^ value) + 0x9e3779b97f4a7c15;
    state = (state ^ state >> 30) * 0xbf58476d1ce4e5b9;
    state = (state ^ state >> 27) * 0x94d049bb133111eb;
    return state ^ state >> 31;
}

/* Makes the key for NNAPI's cache. NNAPI trusts equal tokens to mean equal models.
   It adds the device and its version by itself. */
static void make_token(const runtime *self, const graph *graph, uint64_t token[4]) {
    const program *program = palmtop_nnapi_program();
    const uint64_t facts[] = {self->identity[0], self->identity[1], graph->plan->level, self->preference,
                              nnapi_is_on_one_device(self)};
    for (int lane = 0; lane < 4; lane++) {
        token[lane] = program->digest[lane];
        for (size_t i = 0; i < sizeof facts / sizeof *facts; i++) token[lane] = mixed(token[lane], facts[i]);
        for (int i = 0; i < program->number_count; i++) token[lane] = mixed(token[lane], graph->numbers[i]);
    }
}

palmtop_status nnapi_compile(runtime *self, graph *graph, palmtop_error *error) {
    if (choose_device(self, graph, error)) return error->status;
    void *handles[] = {self->chosen->handle, nnapi_is_on_one_device(self) ? NULL : self->reference->handle};
    uint64_t token[4];
    make_token(self, graph, token);
    int handle_count = nnapi_is_on_one_device(self) ? 1 : 2;
    int result = self->Compilation_createForDevices(graph->model, handles, handle_count, &graph->compilation)
                     ?: self->Compilation_setPreference(graph->compilation, self->preference);
    if (!result && self->cache_dir)
        result = self->Compilation_setCaching(graph->compilation, self->cache_dir, (uint8_t *)token);
    return nnapi_failure(result ?: self->Compilation_finish(graph->compilation), "compile the model", self->chosen,
                         error);
}

void nnapi_release(runtime *self, graph *graph) {
    if (graph->compilation) self->Compilation_free(graph->compilation);
    if (graph->model) self->Model_free(graph->model);
    free(graph->numbers);
    *graph = (typeof(*graph)){0};
}
