/* Runs a compiled graph once. NNAPI gets float32 values and int32 indices, so other types are converted. */
#include "nnapi.h"

static palmtop_status check_guard(const port *port, const int64_t *numbers, int64_t value, palmtop_error *error) {
    int64_t min_value = numbers[port->min_value], end = numbers[port->end];
    if (!port->name || (min_value <= value && value < end)) return PALMTOP_OK;
    if (port->table) return palmtop_index_error(error, port->name, port->table, value, end);
    return palmtop_fail(error, PALMTOP_BAD_INPUT,
                        "A whole number at %s reaches %lld, but NNAPI is exact there only from %lld to %lld. "
                        "Use the cpu backend for these inputs.",
                        port->name, (long long)value, (long long)min_value, (long long)end - 1);
}

/* Checks integers and converts them for NNAPI. With no input, the values are 0, 1, 2 and so on. */
static palmtop_status convert_in(const graph *graph, const port *port, const palmtop_tensor *input, void *buffer,
                                 size_t count, palmtop_error *error) {
    for (size_t i = 0; i < count; i++) {
        int64_t value = input ? palmtop_integer_at(input, i) : i;
        if (check_guard(port, graph->numbers, value, error)) return error->status;
        if (port->table) ((int32_t *)buffer)[i] = value < 0 ? value + graph->numbers[port->end] : value;
        else ((float *)buffer)[i] = input && input->type == PALMTOP_UINT64 ? (float)(uint64_t)value : (float)value;
    }
    return PALMTOP_OK;
}

/* Checks the integers that NNAPI gave as floats, and stores them in the output, if there is one. */
static palmtop_status convert_out(const graph *graph, const port *port, const palmtop_tensor *output,
                                  const float *buffer, size_t count, palmtop_error *error) {
    size_t item = output ? palmtop_item_bytes(output->type) : 0;
    for (size_t i = 0; i < count; i++) {
        int64_t value = max(min(buffer[i], 0x1p62), -0x1p62);
        if (check_guard(port, graph->numbers, value, error)) return error->status;
        if (output) memcpy((char *)output->data + i * item, &value, item);
    }
    return PALMTOP_OK;
}

static int compute(const runtime *self, void *execution, uint64_t *durations) {
    if (!nnapi_is_on_one_device(self)) return self->Execution_compute(execution);
    int result = self->Execution_setMeasureTiming(execution, true);
    if (!result && self->timeout_ms && self->chosen->level >= ANDROID_11)
        result = self->Execution_setTimeout(execution, self->timeout_ms * 1000000ull);
    return result ?: self->Execution_compute(execution)
                  ?: self->Execution_getDuration(execution, DURATION_ON_HARDWARE, &durations[DURATION_ON_HARDWARE])
                  ?: self->Execution_getDuration(execution, DURATION_IN_DRIVER, &durations[DURATION_IN_DRIVER]);
}

palmtop_status nnapi_execute(const runtime *self, const graph *graph, const palmtop_call *call, uint64_t *durations,
                             palmtop_error *error) {
    const plan *plan = graph->plan;
    int inputs = plan->input_count, total = inputs + plan->output_count;
    struct { const palmtop_tensor *tensor; size_t count; void *copy; } bound[total];
    memset(bound, 0, sizeof bound);
    void *execution = NULL;
    int result = self->Execution_create(graph->compilation, &execution);
    palmtop_status status = PALMTOP_OK;
    for (int i = 0; !result && !status && i < total; i++) {
        const port *port = &plan->ports[i];
        const palmtop_tensor *tensor =
            port->tensor < 0 ? NULL : (i < inputs ? call->inputs : call->outputs) + port->tensor;
        size_t count = nnapi_count(&plan->operands[port->operand], graph->numbers);
        bool converts = !tensor || tensor->type != PALMTOP_FLOAT32;
        if (converts) bound[i].copy = malloc(4 * count);
        void *buffer = converts ? bound[i].copy : tensor->data;
        bound[i].tensor = tensor;
        bound[i].count = count;
        if (!buffer) {
            status = palmtop_no_memory(error);
        } else if (i >= inputs) {
            result = self->Execution_setOutput(execution, i - inputs, NULL, buffer, 4 * count);
        } else {
            if (converts) status = convert_in(graph, port, tensor, buffer, count, error);
            if (!status) result = self->Execution_setInput(execution, i, NULL, buffer, 4 * count);
        }
    }
    if (!status)
        status = nnapi_failure(result ?: compute(self, execution, durations), "run the model", self->chosen, error);
    self->Execution_free(execution);
    for (int i = 0; i < total; i++) {
        if (!status && i >= inputs && bound[i].copy)
            status = convert_out(graph, &plan->ports[i], bound[i].tensor, bound[i].copy, bound[i].count, error);
        free(bound[i].copy);
    }
    return status;
}
