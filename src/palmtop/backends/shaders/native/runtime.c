/* Replays the plan. The first OpenCL call that fails is remembered, and the run goes no further than it must. */
#include "opencl.h"

typedef struct {
    handle memory;
    size_t room;
} allocation;

typedef struct {
    const plan *plan;
    driver cl;
    handle context, queue, timed_queue, program, uniform;
    handle *kernels, *events; /* one for each dispatch, so that a run sets no arguments */
    const char *origin;       /* of the program */
    allocation *buffers;
    int64_t *sizes;
    int32_t *uniform_sizes;
    int64_t rows, whole; /* of a slice, and of the batch */
    bool sized;          /* whether everything is ready for the symbols among `sizes`, but with the whole batch */
    int code;
} engine;

static bool note(engine *e, int code) {
    if (!e->code) e->code = code;
    return !e->code;
}

static palmtop_status outcome(engine *e, palmtop_error *error) {
    int code = e->code;
    e->code = 0;
    if (!code) return PALMTOP_OK;
    e->sized = false;
    if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY)
        return palmtop_fail(error, PALMTOP_NO_MEMORY, "The GPU is out of memory. Use a smaller batch or a lower precision.");
    return palmtop_fail(error, PALMTOP_UNAVAILABLE, "The GPU failed or was lost (OpenCL error %d on %s). Use the cpu backend.",
                        code, e->cl.name);
}

static handle allocate(engine *e, uint64_t access, size_t bytes) {
    int code = 0;
    if (e->cl.software) access |= CL_MEM_ALLOC_HOST_PTR; /* or PoCL allocates later, and aborts if it cannot */
    handle memory = e->cl.CreateBuffer(e->context, access, bytes, NULL, &code);
    return note(e, code) ? memory : NULL;
}

static void put(engine *e, handle memory, const void *data, size_t bytes) {
    if (bytes && !e->code) note(e, e->cl.EnqueueWriteBuffer(e->queue, memory, false, 0, bytes, data, 0, NULL, NULL));
}

static void get(engine *e, handle memory, void *data, size_t bytes) {
    if (bytes && !e->code) note(e, e->cl.EnqueueReadBuffer(e->queue, memory, false, 0, bytes, data, 0, NULL, NULL));
}

static palmtop_status make_kernels(engine *e, const char *cache_dir, palmtop_error *error) {
    const plan *p = e->plan;
    if (!p->shaders.count) return PALMTOP_OK;
    if (!(e->program = palmtop_opencl_program(&e->cl, e->context, cache_dir, &e->origin, error))) return error->status;
    for (int i = 0; i < p->dispatches.count && !e->code; i++)
        e->kernels[i] = e->cl.CreateKernel(e->program, p->shaders.at[p->dispatches.at[i].shader].name, &e->code);
    return outcome(e, error);
}

static palmtop_status start(engine *e, const palmtop_setup *setup, palmtop_error *error) {
    const plan *p = e->plan = palmtop_opencl_plan();
    e->kernels = calloc(p->dispatches.count + 1, sizeof *e->kernels);
    e->events = calloc(p->dispatches.count + 1, sizeof *e->events);
    e->buffers = calloc(p->buffers.count, sizeof *e->buffers);
    e->sizes = calloc(p->sizes.count, sizeof *e->sizes);
    e->uniform_sizes = calloc(p->uniform_bytes, 1);
    if (!e->kernels || !e->events || !e->buffers || !e->sizes || !e->uniform_sizes) return palmtop_no_memory(error);
    palmtop_status status = palmtop_opencl_find(&e->cl, palmtop_option(setup, "accelerator"), error);
    if (status) return status;

    e->context = e->cl.CreateContext(NULL, 1, &e->cl.device, NULL, NULL, &e->code);
    if (!e->code) e->queue = e->cl.CreateCommandQueue(e->context, e->cl.device, 0, &e->code);
    if (!e->code) e->uniform = allocate(e, CL_MEM_READ_ONLY, p->uniform_bytes);
    for (int i = 0; i < p->buffers.count && !e->code; i++) {
        const buffer *b = &p->buffers.at[i];
        if (!b->weights_length) continue;
        size_t bytes = p->sizes.at[b->bytes].a;
        e->buffers[i] = (allocation){allocate(e, CL_MEM_READ_ONLY, bytes), bytes};
        put(e, e->buffers[i].memory, (const char *)setup->weights + b->weights_offset, b->weights_length);
        note(e, e->cl.Finish(e->queue));
        if (setup->weights_file >= 0) /* the GPU has its own copy, and the file still holds this one */
            madvise((void *)setup->weights, b->weights_offset + b->weights_length, MADV_DONTNEED);
    }
    return e->code ? outcome(e, error) : make_kernels(e, palmtop_option(setup, "cache_dir"), error);
}

void *palmtop_runtime_create(palmtop_setup *setup, palmtop_error *error) {
    engine *e = calloc(1, sizeof *e);
    if (!e) palmtop_no_memory(error);
    else if (start(e, setup, error)) return palmtop_runtime_destroy(e), NULL;
    return e;
}

static bool is_ready_for(const engine *e, const int64_t *symbols) {
    for (int i = 0; i < e->plan->sizes.count; i++) {
        size_step rule = e->plan->sizes.at[i];
        if (rule.kind == STEP_SYMBOL && symbols[rule.a] != (rule.a == e->plan->batch ? e->whole : e->sizes[i])) return false;
    }
    return e->sized;
}

static bool slice_fits(engine *e, const palmtop_call *call) {
    const plan *p = e->plan;
    int64_t symbols[call->size_count + 1];
    memcpy(symbols, call->sizes, call->size_count * sizeof *symbols);
    if (p->batch >= 0) symbols[p->batch] = e->rows;
    if (!evaluate_sizes(p->sizes.at, p->sizes.count, symbols, e->sizes)) return false;
    for (int i = 0; i < p->uniform.count; i++)
        if ((e->uniform_sizes[i] = e->sizes[p->uniform.at[i]]) != e->sizes[p->uniform.at[i]]) return false;
    for (int i = 0; i < p->buffers.count; i++) {
        uint64_t bytes = e->sizes[p->buffers.at[i].bytes];
        if (bytes > e->cl.largest_buffer || bytes > MAX_SIZE) return false;
    }
    return true;
}

static palmtop_status resize(engine *e, const palmtop_call *call, palmtop_error *error) {
    const plan *p = e->plan;
    e->sized = false;
    for (e->rows = e->whole = p->batch < 0 ? 1 : call->sizes[p->batch]; !slice_fits(e, call); e->rows -= e->rows / 2)
        if (e->rows <= 1)
            return palmtop_fail(error, PALMTOP_NO_MEMORY,
                                "These inputs are too large for a buffer of %s%s. Use smaller ones, or the cpu backend.",
                                e->cl.name, p->batch < 0 ? "" : ", even one row of the batch at a time");
    for (int i = 0; i < p->buffers.count && !e->code; i++) {
        size_t bytes = e->sizes[p->buffers.at[i].bytes];
        if (bytes <= e->buffers[i].room) continue;
        if (e->buffers[i].memory) e->cl.ReleaseMemObject(e->buffers[i].memory);
        handle memory = allocate(e, CL_MEM_READ_WRITE, bytes);
        e->buffers[i] = (allocation){memory, memory ? bytes : 0};
    }
    for (int i = 0; i < p->dispatches.count && !e->code; i++) {
        const dispatch *d = &p->dispatches.at[i];
        note(e, e->cl.SetKernelArg(e->kernels[i], 0, sizeof(handle), &e->uniform));
        for (int j = 0; j < d->buffer_count; j++)
            note(e, e->cl.SetKernelArg(e->kernels[i], 1 + j, sizeof(handle), &e->buffers[d->buffers[j]].memory));
    }
    put(e, e->uniform, e->uniform_sizes, p->uniform_bytes);
    e->sized = true;
    return outcome(e, error);
}

static void launch_all(engine *e, handle queue, handle *events) {
    for (int i = 0; i < e->plan->dispatches.count && !e->code; i++) {
        const dispatch *d = &e->plan->dispatches.at[i];
        size_t local[] = {e->plan->shaders.at[d->shader].threads, 1};
        size_t global[] = {e->sizes[d->groups[0]] * local[0], e->sizes[d->groups[1]]};
        if (e->sizes[d->groups[0]] > 0)
            note(e, e->cl.EnqueueNDRangeKernel(queue, e->kernels[i], 2, NULL, global, local, 0, NULL, events ? &events[i] : NULL));
    }
}

/* On a queue of its own, since timers slow some drivers even when nobody reads them. */
static void time_all(engine *e, double *seconds) {
    if (!e->timed_queue && !e->code)
        e->timed_queue = e->cl.CreateCommandQueue(e->context, e->cl.device, CL_QUEUE_PROFILING_ENABLE, &e->code);
    if (e->code) return;
    launch_all(e, e->timed_queue, e->events);
    note(e, e->cl.Finish(e->timed_queue));
    for (int i = 0; i < e->plan->dispatches.count; i++) {
        uint64_t began = 0, ended = 0;
        if (e->events[i]) {
            note(e, e->cl.GetEventProfilingInfo(e->events[i], CL_PROFILING_COMMAND_START, sizeof began, &began, NULL));
            note(e, e->cl.GetEventProfilingInfo(e->events[i], CL_PROFILING_COMMAND_END, sizeof ended, &ended, NULL));
            e->cl.ReleaseEvent(e->events[i]);
            e->events[i] = NULL;
        }
        seconds[i] += (int64_t)(ended - began) * 1e-9;
    }
}

static palmtop_status run_slice(engine *e, const palmtop_call *call, int64_t row, palmtop_error *error) {
    static const fault none;
    const plan *p = e->plan;
    fault found = none;
    double *seconds = call->step_seconds, began = seconds_on(CLOCK_MONOTONIC);
    put(e, e->buffers[p->fault].memory, &none, sizeof none);
    for (int i = 0; i < p->inputs.count; i++) {
        port x = p->inputs.at[i];
        put(e, e->buffers[x.buffer].memory, (char *)call->inputs[i].data + row * e->sizes[x.row_bytes], e->sizes[x.bytes]);
    }
    if (seconds) {
        note(e, e->cl.Finish(e->queue));
        seconds[0] += seconds_on(CLOCK_MONOTONIC) - began;
        time_all(e, seconds + 1);
        began = seconds_on(CLOCK_MONOTONIC);
    } else {
        launch_all(e, e->queue, NULL);
    }
    get(e, e->buffers[p->fault].memory, &found, sizeof found);
    for (int i = 0; i < p->outputs.count; i++) {
        port y = p->outputs.at[i];
        get(e, e->buffers[y.buffer].memory, (char *)call->outputs[i].data + row * e->sizes[y.row_bytes], e->sizes[y.bytes]);
    }
    note(e, e->cl.Finish(e->queue)); /* even after a failure, so that nothing still uses the caller's memory */
    if (seconds) seconds[1 + p->dispatches.count] += seconds_on(CLOCK_MONOTONIC) - began;

    if (e->code || !found.kind) return outcome(e, error);
    if (found.kind == LOOP_FAULT)
        return palmtop_fail(error, PALMTOP_BAD_INPUT,
                            "These inputs are too large for %s: a layer needs a long loop, which its driver would end early. "
                            "Use smaller ones, a newer driver, or the cpu backend.", e->cl.name);
    const lookup *names = &p->lookups.at[found.lookup];
    return palmtop_index_error(error, names->indices, names->table, found.index, found.rows);
}

palmtop_status palmtop_runtime_run(void *opaque, const palmtop_call *call, palmtop_error *error) {
    engine *e = opaque;
    palmtop_status status = is_ready_for(e, call->sizes) ? PALMTOP_OK : resize(e, call, error);
    if (call->step_seconds) memset(call->step_seconds, 0, palmtop_runtime_steps(e) * sizeof(double));
    for (int64_t row = 0; !status && row < e->whole - e->rows; row += e->rows) status = run_slice(e, call, row, error);
    return status ? status : run_slice(e, call, e->whole - e->rows, error);
}

int palmtop_runtime_steps(void *opaque) {
    return ((engine *)opaque)->plan->dispatches.count + 2; /* with the upload and the read-back */
}

void palmtop_runtime_details(void *opaque, palmtop_text *text) {
    const engine *e = opaque;
    const driver *cl = &e->cl;
    palmtop_detail(text, "adapter", "%s, OpenCL%s", cl->name, cl->software ? ", a software adapter that runs on the CPU" : "");
    palmtop_detail(text, "driver", "%s", cl->version);
    if (e->origin) palmtop_detail(text, "kernels", "%s", e->origin);
}

void palmtop_runtime_destroy(void *opaque) {
    engine *e = opaque;
    if (e->context) {
        if (e->queue) e->cl.Finish(e->queue);
        for (int i = 0; i < e->plan->dispatches.count; i++)
            if (e->kernels[i]) e->cl.ReleaseKernel(e->kernels[i]);
        for (int i = 0; i < e->plan->buffers.count; i++)
            if (e->buffers[i].memory) e->cl.ReleaseMemObject(e->buffers[i].memory);
        if (e->uniform) e->cl.ReleaseMemObject(e->uniform);
        if (e->program) e->cl.ReleaseProgram(e->program);
        if (e->timed_queue) e->cl.ReleaseCommandQueue(e->timed_queue);
        if (e->queue) e->cl.ReleaseCommandQueue(e->queue);
        e->cl.ReleaseContext(e->context);
    }
    void *owned[] = {e->kernels, e->events, e->buffers, e->sizes, e->uniform_sizes, e};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) free(owned[i]);
}
