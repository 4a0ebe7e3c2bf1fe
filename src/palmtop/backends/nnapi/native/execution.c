/* One execution. NNAPI gets float32 values and int32 indices, so other types are converted on the way in and out. */
#include "nnapi.h"

static palmtop_status check(const port *port, const int64_t *numbers, int64_t value, palmtop_error *error) {
    int64_t least = numbers[port->least], end = numbers[port->end];
    if (!port->name || (least <= value && value < end)) return PALMTOP_OK;
    if (port->table) return palmtop_index_error(error, port->name, port->table, value, end);
    return palmtop_fail(error, PALMTOP_BAD_INPUT,
                        "A whole number at %s reaches %lld, but NNAPI is exact there only from %lld to %lld. "
                        "Use the cpu backend for these inputs.",
                        port->name, (long long)value, (long long)least, (long long)end - 1);
}

static palmtop_status fill(const graph *graph, const port *port, const palmtop_tensor *input, void *buffer,
                           size_t count, palmtop_error *error) {
    for (size_t i = 0; i < count; i++) {
        int64_t value = input ? palmtop_integer_at(input, i) : i;
        if (check(port, graph->numbers, value, error)) return error->status;
        if (port->table) ((int32_t *)buffer)[i] = value < 0 ? value + graph->numbers[port->end] : value;
        else ((float *)buffer)[i] = input && input->type == PALMTOP_UINT64 ? (float)(uint64_t)value : (float)value;
    }
    return PALMTOP_OK;
}

static palmtop_status drain(const graph *graph, const port *port, const palmtop_tensor *output, const float *buffer,
                            size_t count, palmtop_error *error) {
    size_t item = output ? palmtop_item_bytes(output->type) : 0;
    for (size_t i = 0; i < count; i++) {
        int64_t value = max(min(buffer[i], 0x1p62), -0x1p62);
        if (check(port, graph->numbers, value, error)) return error->status;
        if (output) memcpy((char *)output->data + i * item, &value, item);
    }
    return PALMTOP_OK;
}

static int compute(const engine *self, void *execution, uint64_t *durations) {
    if (!nnapi_is_alone(self)) return self->Execution_compute(execution);
    int result = self->Execution_setMeasureTiming(execution, true);
    if (!result && self->timeout_ms && self->chosen->level >= ANDROID_11)
        result = self->Execution_setTimeout(execution, self->timeout_ms * 1000000ull);
    return result ?: self->Execution_compute(execution)
                  ?: self->Execution_getDuration(execution, DURATION_ON_HARDWARE, &durations[DURATION_ON_HARDWARE])
                  ?: self->Execution_getDuration(execution, DURATION_IN_DRIVER, &durations[DURATION_IN_DRIVER]);
}

palmtop_status nnapi_execute(const engine *self, const graph *graph, const palmtop_call *call, uint64_t *durations,
                             palmtop_error *error) {
    const plan *plan = graph->plan;
    int inputs = plan->input_count, total = inputs + plan->output_count;
    struct { const palmtop_tensor *tensor; size_t count; void *copy; } ends[total];
    memset(ends, 0, sizeof ends);
    void *execution = NULL;
    int result = self->Execution_create(graph->compilation, &execution);
    palmtop_status status = PALMTOP_OK;
    for (int i = 0; !result && !status && i < total; i++) {
        const port *port = &plan->ports[i];
        const palmtop_tensor *tensor =
            port->tensor < 0 ? NULL : (i < inputs ? call->inputs : call->outputs) + port->tensor;
        size_t count = nnapi_count(&plan->operands[port->operand], graph->numbers);
        void *buffer = tensor && tensor->type == PALMTOP_FLOAT32 ? tensor->data : (ends[i].copy = malloc(4 * count));
        ends[i].tensor = tensor, ends[i].count = count;
        if (!buffer) status = palmtop_no_memory(error);
        else if (i >= inputs) result = self->Execution_setOutput(execution, i - inputs, NULL, buffer, 4 * count);
        else if (!ends[i].copy || !(status = fill(graph, port, tensor, buffer, count, error)))
            result = self->Execution_setInput(execution, i, NULL, buffer, 4 * count);
    }
    if (!status)
        status = nnapi_failure(result ?: compute(self, execution, durations), "run the model", self->chosen, error);
    self->Execution_free(execution);
    for (int i = 0; i < total; i++) {
        if (!status && i >= inputs && ends[i].copy)
            status = drain(graph, &plan->ports[i], ends[i].tensor, ends[i].copy, ends[i].count, error);
        free(ends[i].copy);
    }
    return status;
}
