/* The opencl backend's native runtime, which replays the plan. The first OpenCL call that fails is recorded, and
 * later calls are skipped where that is safe. */
#include "opencl.h"

typedef struct {
    handle memory;
    size_t capacity;
} allocation;

typedef struct {
    const plan *plan;
    driver cl;
    handle context, queue, timed_queue, program, uniform;
    handle *kernels, *events; /* one for each dispatch, so that a run sets no arguments */
    const char *origin;       /* whether the program was compiled or came from the cache */
    allocation *buffers;
    int64_t *sizes;
    int32_t *uniform_sizes;
    int64_t slice_rows, batch_rows;
    bool prepared; /* whether the buffers and kernels are set up for the current `sizes` */
    int cl_error;  /* the first failure since the last take_status, or 0 */
} runtime;

/* Records an OpenCL result. Returns true if no call has failed yet. */
static bool record(runtime *self, int cl_error) {
    if (!self->cl_error) self->cl_error = cl_error;
    return !self->cl_error;
}

/* Turns the recorded failure, if any, into an error, and clears it. */
static palmtop_status take_status(runtime *self, palmtop_error *error) {
    int cl_error = self->cl_error;
    self->cl_error = 0;
    if (!cl_error) return PALMTOP_OK;
    self->prepared = false;
    if (cl_error == CL_MEM_OBJECT_ALLOCATION_FAILURE || cl_error == CL_OUT_OF_HOST_MEMORY)
        return palmtop_fail(error, PALMTOP_NO_MEMORY,
                            "The GPU is out of memory. Use a smaller batch or a lower precision.");
    return palmtop_fail(error, PALMTOP_UNAVAILABLE,
                        "The GPU failed or was lost (OpenCL error %d on %s). Use the cpu backend.",
                        cl_error, self->cl.name);
}

static handle allocate(runtime *self, uint64_t access, size_t bytes) {
    int cl_error = 0;
    if (self->cl.software) access |= CL_MEM_ALLOC_HOST_PTR; /* or PoCL allocates later, and aborts if it cannot */
    handle memory = self->cl.CreateBuffer(self->context, access, bytes, NULL, &cl_error);
    return record(self, cl_error) ? memory : NULL;
}

static void enqueue_write(runtime *self, handle memory, const void *data, size_t bytes) {
    if (bytes && !self->cl_error)
        record(self, self->cl.EnqueueWriteBuffer(self->queue, memory, false, 0, bytes, data, 0, NULL, NULL));
}

static void enqueue_read(runtime *self, handle memory, void *data, size_t bytes) {
    if (bytes && !self->cl_error)
        record(self, self->cl.EnqueueReadBuffer(self->queue, memory, false, 0, bytes, data, 0, NULL, NULL));
}

static palmtop_status make_kernels(runtime *self, const char *cache_dir, palmtop_error *error) {
    const plan *model = self->plan;
    if (!model->shaders.count) return PALMTOP_OK;
    if (!(self->program = palmtop_opencl_program(&self->cl, self->context, cache_dir, &self->origin, error)))
        return error->status;
    for (int i = 0; i < model->dispatches.count && !self->cl_error; i++)
        self->kernels[i] = self->cl.CreateKernel(self->program, model->shaders.at[model->dispatches.at[i].shader].name,
                                                 &self->cl_error);
    return take_status(self, error);
}

static palmtop_status start(runtime *self, const palmtop_setup *setup, palmtop_error *error) {
    const plan *model = palmtop_opencl_plan();
    self->plan = model;
    self->kernels = calloc(model->dispatches.count + 1, sizeof *self->kernels);
    self->events = calloc(model->dispatches.count + 1, sizeof *self->events);
    self->buffers = calloc(model->buffers.count, sizeof *self->buffers);
    self->sizes = calloc(model->sizes.count, sizeof *self->sizes);
    self->uniform_sizes = calloc(model->uniform_bytes, 1);
    if (!self->kernels || !self->events || !self->buffers || !self->sizes || !self->uniform_sizes)
        return palmtop_no_memory(error);
    palmtop_status status = palmtop_opencl_find(&self->cl, palmtop_option(setup, "accelerator"), error);
    if (status) return status;

    self->context = self->cl.CreateContext(NULL, 1, &self->cl.device, NULL, NULL, &self->cl_error);
    if (!self->cl_error) self->queue = self->cl.CreateCommandQueue(self->context, self->cl.device, 0, &self->cl_error);
    if (!self->cl_error) self->uniform = allocate(self, CL_MEM_READ_ONLY, model->uniform_bytes);
    for (int i = 0; i < model->buffers.count && !self->cl_error; i++) {
        const buffer *b = &model->buffers.at[i];
        if (!b->weights_length) continue;
        size_t bytes = model->sizes.at[b->bytes].a;
        self->buffers[i] = (allocation){allocate(self, CL_MEM_READ_ONLY, bytes), bytes};
        enqueue_write(self, self->buffers[i].memory, (const char *)setup->weights + b->weights_offset,
                      b->weights_length);
        record(self, self->cl.Finish(self->queue));
        if (setup->weights_file >= 0) /* the GPU has its own copy, and the file still holds this one */
            madvise((void *)setup->weights, b->weights_offset + b->weights_length, MADV_DONTNEED);
    }
    return self->cl_error ? take_status(self, error) : make_kernels(self, palmtop_option(setup, "cache_dir"), error);
}

void *palmtop_runtime_create(palmtop_setup *setup, palmtop_error *error) {
    runtime *self = calloc(1, sizeof *self);
    if (!self) {
        palmtop_no_memory(error);
    } else if (start(self, setup, error)) {
        palmtop_runtime_destroy(self);
        self = NULL;
    }
    return self;
}

static bool is_ready_for(const runtime *self, const int64_t *symbols) {
    for (int i = 0; i < self->plan->sizes.count; i++) {
        size_step rule = self->plan->sizes.at[i];
        if (rule.kind != STEP_SYMBOL) continue;
        int64_t current = rule.a == self->plan->batch ? self->batch_rows : self->sizes[i];
        if (symbols[rule.a] != current) return false;
    }
    return self->prepared;
}

/* Evaluates the sizes for a slice of `slice_rows` rows. Returns whether they all fit the device. */
static bool slice_fits(runtime *self, const palmtop_call *call) {
    const plan *model = self->plan;
    int64_t symbols[call->size_count + 1];
    memcpy(symbols, call->sizes, call->size_count * sizeof *symbols);
    if (model->batch >= 0) symbols[model->batch] = self->slice_rows;
    if (!evaluate_sizes(model->sizes.at, model->sizes.count, symbols, self->sizes)) return false;
    for (int i = 0; i < model->uniform.count; i++) {
        int64_t size = self->sizes[model->uniform.at[i]];
        if (size != (int32_t)size) return false;
        self->uniform_sizes[i] = size;
    }
    for (int i = 0; i < model->buffers.count; i++) {
        uint64_t bytes = self->sizes[model->buffers.at[i].bytes];
        if (bytes > self->cl.largest_buffer || bytes > MAX_SIZE) return false;
    }
    return true;
}

static palmtop_status resize(runtime *self, const palmtop_call *call, palmtop_error *error) {
    const plan *model = self->plan;
    self->prepared = false;
    self->batch_rows = model->batch < 0 ? 1 : call->sizes[model->batch];
    self->slice_rows = self->batch_rows;
    while (!slice_fits(self, call)) {
        if (self->slice_rows <= 1)
            return palmtop_fail(error, PALMTOP_NO_MEMORY,
                                "These inputs are too large for a buffer of %s%s. "
                                "Use smaller ones, or the cpu backend.",
                                self->cl.name, model->batch < 0 ? "" : ", even one row of the batch at a time");
        self->slice_rows -= self->slice_rows / 2;
    }
    for (int i = 0; i < model->buffers.count && !self->cl_error; i++) {
        size_t bytes = self->sizes[model->buffers.at[i].bytes];
        if (bytes <= self->buffers[i].capacity) continue;
        if (self->buffers[i].memory) self->cl.ReleaseMemObject(self->buffers[i].memory);
        handle memory = allocate(self, CL_MEM_READ_WRITE, bytes);
        self->buffers[i] = (allocation){memory, memory ? bytes : 0};
    }
    for (int i = 0; i < model->dispatches.count && !self->cl_error; i++) {
        const dispatch *d = &model->dispatches.at[i];
        record(self, self->cl.SetKernelArg(self->kernels[i], 0, sizeof(handle), &self->uniform));
        for (int j = 0; j < d->buffer_count; j++)
            record(self, self->cl.SetKernelArg(self->kernels[i], 1 + j, sizeof(handle),
                                               &self->buffers[d->buffers[j]].memory));
    }
    enqueue_write(self, self->uniform, self->uniform_sizes, model->uniform_bytes);
    self->prepared = true;
    return take_status(self, error);
}

static void launch_all(runtime *self, handle queue, handle *events) {
    for (int i = 0; i < self->plan->dispatches.count && !self->cl_error; i++) {
        const dispatch *d = &self->plan->dispatches.at[i];
        size_t local[] = {self->plan->shaders.at[d->shader].threads, 1};
        size_t global[] = {self->sizes[d->groups[0]] * local[0], self->sizes[d->groups[1]]};
        if (self->sizes[d->groups[0]] > 0)
            record(self, self->cl.EnqueueNDRangeKernel(queue, self->kernels[i], 2, NULL, global, local, 0, NULL,
                                                       events ? &events[i] : NULL));
    }
}

/* Times each dispatch. It uses a queue of its own, since timers slow some drivers even when nobody reads them. */
static void time_all(runtime *self, double *seconds) {
    if (!self->timed_queue && !self->cl_error)
        self->timed_queue = self->cl.CreateCommandQueue(self->context, self->cl.device, CL_QUEUE_PROFILING_ENABLE,
                                                        &self->cl_error);
    if (self->cl_error) return;
    launch_all(self, self->timed_queue, self->events);
    record(self, self->cl.Finish(self->timed_queue));
    for (int i = 0; i < self->plan->dispatches.count; i++) {
        uint64_t began = 0, ended = 0;
        if (self->events[i]) {
            record(self, self->cl.GetEventProfilingInfo(self->events[i], CL_PROFILING_COMMAND_START, sizeof began,
                                                        &began, NULL));
            record(self, self->cl.GetEventProfilingInfo(self->events[i], CL_PROFILING_COMMAND_END, sizeof ended,
                                                        &ended, NULL));
            self->cl.ReleaseEvent(self->events[i]);
            self->events[i] = NULL;
        }
        seconds[i] += (int64_t)(ended - began) * 1e-9;
    }
}

static palmtop_status run_slice(runtime *self, const palmtop_call *call, int64_t row, palmtop_error *error) {
    static const fault none;
    const plan *model = self->plan;
    fault found = none;
    double *seconds = call->step_seconds, began = seconds_on(CLOCK_MONOTONIC);
    enqueue_write(self, self->buffers[model->fault].memory, &none, sizeof none);
    for (int i = 0; i < model->inputs.count; i++) {
        port x = model->inputs.at[i];
        enqueue_write(self, self->buffers[x.buffer].memory,
                      (char *)call->inputs[i].data + row * self->sizes[x.row_bytes], self->sizes[x.bytes]);
    }
    if (seconds) {
        record(self, self->cl.Finish(self->queue));
        seconds[0] += seconds_on(CLOCK_MONOTONIC) - began;
        time_all(self, seconds + 1);
        began = seconds_on(CLOCK_MONOTONIC);
    } else {
        launch_all(self, self->queue, NULL);
    }
    enqueue_read(self, self->buffers[model->fault].memory, &found, sizeof found);
    for (int i = 0; i < model->outputs.count; i++) {
        port y = model->outputs.at[i];
        enqueue_read(self, self->buffers[y.buffer].memory,
                     (char *)call->outputs[i].data + row * self->sizes[y.row_bytes], self->sizes[y.bytes]);
    }
    /* Wait even after a failure, so that nothing still uses the caller's memory */
    record(self, self->cl.Finish(self->queue));
    if (seconds) seconds[1 + model->dispatches.count] += seconds_on(CLOCK_MONOTONIC) - began;

    if (self->cl_error || !found.kind) return take_status(self, error);
    if (found.kind == LOOP_FAULT)
        return palmtop_fail(error, PALMTOP_BAD_INPUT,
                            "These inputs are too large for %s: a layer needs a long loop, "
                            "which its driver would end early. "
                            "Use smaller ones, a newer driver, or the cpu backend.", self->cl.name);
    const lookup *names = &model->lookups.at[found.lookup];
    return palmtop_index_error(error, names->indices, names->table, found.index, found.rows);
}

palmtop_status palmtop_runtime_run(void *opaque, const palmtop_call *call, palmtop_error *error) {
    runtime *self = opaque;
    palmtop_status status = is_ready_for(self, call->sizes) ? PALMTOP_OK : resize(self, call, error);
    if (call->step_seconds) memset(call->step_seconds, 0, palmtop_runtime_steps(self) * sizeof(double));
    for (int64_t row = 0; !status && row < self->batch_rows - self->slice_rows; row += self->slice_rows)
        status = run_slice(self, call, row, error);
    return status ? status : run_slice(self, call, self->batch_rows - self->slice_rows, error);
}

int palmtop_runtime_steps(void *opaque) {
    return ((runtime *)opaque)->plan->dispatches.count + 2; /* with the upload and the read-back */
}

void palmtop_runtime_details(void *opaque, palmtop_text *text) {
    const runtime *self = opaque;
    const driver *cl = &self->cl;
    palmtop_detail(text, "adapter", "%s, OpenCL%s", cl->name,
                   cl->software ? ", a software adapter that runs on the CPU" : "");
    palmtop_detail(text, "driver", "%s", cl->version);
    if (self->origin) palmtop_detail(text, "kernels", "%s", self->origin);
}

void palmtop_runtime_destroy(void *opaque) {
    runtime *self = opaque;
    if (self->context) {
        if (self->queue) self->cl.Finish(self->queue);
        for (int i = 0; i < self->plan->dispatches.count; i++)
            if (self->kernels[i]) self->cl.ReleaseKernel(self->kernels[i]);
        for (int i = 0; i < self->plan->buffers.count; i++)
            if (self->buffers[i].memory) self->cl.ReleaseMemObject(self->buffers[i].memory);
        if (self->uniform) self->cl.ReleaseMemObject(self->uniform);
        if (self->program) self->cl.ReleaseProgram(self->program);
        if (self->timed_queue) self->cl.ReleaseCommandQueue(self->timed_queue);
        if (self->queue) self->cl.ReleaseCommandQueue(self->queue);
        self->cl.ReleaseContext(self->context);
    }
    void *owned[] = {self->kernels, self->events, self->buffers, self->sizes, self->uniform_sizes, self};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) free(owned[i]);
}
