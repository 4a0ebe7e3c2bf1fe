/* The cpu backend's native runtime. It gives the generated code its memory and its threads. */
#include "cpu.h"

enum { HUGE_PAGE = 2 << 20 };

typedef struct {
    void *mapping;
    size_t mapped, bytes;
} region;

typedef struct runtime runtime;

typedef struct {
    runtime *runtime;
    int64_t number;
    pthread_t thread;
} worker;

struct runtime {
    const variant *code;
    int64_t *context, *pool;
    region arena, repacked, pool_memory;
    bool prepared; /* whether palmtop_prepare has run for the symbols in the context */
    struct timespec *stamps;
    int threads;
    bool crowded; /* more threads than CPUs */

    int process; /* the id of the process that started the workers */
    int started; /* the number of workers */
    worker *workers;
    pthread_mutex_t lock; /* guards `wake_count` and `closing` */
    pthread_cond_t wake_up;
    uint64_t wake_count;
    bool closing;
};

static void release(region *memory) {
    if (memory->mapping) munmap(memory->mapping, memory->mapped);
    *memory = (region){0};
}

/* Replaces the region with zeroed memory. A large one is made of whole huge pages, which also spread it evenly over
 * the cache's sets. */
static void *allocate(region *memory, size_t bytes) {
    size_t unit = bytes < HUGE_PAGE / 8 ? 1 : HUGE_PAGE, whole = (bytes + unit - 1) / unit * unit;
    release(memory);
    char *mapping = mmap(NULL, whole + unit, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return NULL;
    *memory = (region){mapping, whole + unit, whole};
    char *start = mapping + -(uintptr_t)mapping % unit;
#ifndef __APPLE__
    if (unit == HUGE_PAGE) madvise(start, whole, MADV_HUGEPAGE);
#endif
    return start;
}

/* A worker spins in generated code while calls keep coming, and sleeps here once they stop. */
static void *serve(void *argument) {
    const worker *this_worker = argument;
    runtime *self = this_worker->runtime;
    for (uint64_t seen = 0;;) {
        pthread_mutex_lock(&self->lock);
        while (self->wake_count == seen) pthread_cond_wait(&self->wake_up, &self->lock);
        seen = self->wake_count;
        bool closing = self->closing;
        pthread_mutex_unlock(&self->lock);
        if (closing) return NULL;
        self->code->work(self->pool, this_worker->number);
    }
}

static void wake_workers(runtime *self, bool closing) {
    pthread_mutex_lock(&self->lock);
    self->wake_count++;
    self->closing = closing;
    pthread_cond_broadcast(&self->wake_up);
    pthread_mutex_unlock(&self->lock);
}

static palmtop_status start_workers(runtime *self, palmtop_error *error) {
    self->pool = allocate(&self->pool_memory, sizeof(int64_t) * (POOL_QUEUES + self->threads * LINE));
    if (!self->pool) return palmtop_no_memory(error);
    self->pool[POOL_THREADS] = self->threads;
    self->pool[POOL_CROWDED] = self->crowded;
    self->pool[POOL_YIELD] = (int64_t)sched_yield;
    self->pool[POOL_CLOCK] = (int64_t)clock_gettime;
    self->pool[POOL_CLOCK_ID] = CLOCK_MONOTONIC;
    self->process = getpid();
    self->prepared = false;
    self->wake_count = 0;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->wake_up, NULL);
    for (self->started = 0; self->started < self->threads - 1; self->started++) {
        worker *next = &self->workers[self->started];
        *next = (worker){self, self->started + 1};
        if (pthread_create(&next->thread, NULL, serve, next))
            return palmtop_fail(error, PALMTOP_UNAVAILABLE, "The system refused %d threads. Ask for fewer.",
                                self->threads);
    }
    return PALMTOP_OK;
}

/* The best variant that this processor can run. If `ceiling` names a variant, the better ones are skipped. */
static const variant *choose_variant(const char *ceiling, palmtop_error *error) {
    const program *model = palmtop_program();
    const variant *code = model->variants, *end = code + model->variant_count;
    while (*ceiling && code < end && strcmp(code->name, ceiling)) code++;
    if (code == end) {
        palmtop_text text = {error->message, sizeof error->message};
        palmtop_append(&text, "This model has no instruction set '%s'. It has:", ceiling);
        for (code = model->variants; code < end; code++) palmtop_append(&text, " %s", code->name);
        error->status = PALMTOP_BAD_SETTINGS;
        return NULL;
    }
    for (; code < end; code++) {
        const char *const *feature = code->features;
        while (*feature && palmtop_has_feature(*feature)) feature++;
        if (!*feature) return code;
    }
    palmtop_fail(error, PALMTOP_UNAVAILABLE, "This processor lacks the %s instructions that the model needs. "
                 "Export it in fp32.", end[-1].name);
    return NULL;
}

static palmtop_status repack(runtime *self, const palmtop_setup *setup, palmtop_error *error) {
    void *repacked = allocate(&self->repacked, self->code->repacked_bytes);
    if (!repacked) return palmtop_fail(error, PALMTOP_NO_MEMORY, "There is not enough memory to repack the weights.");
    self->context[REPACKED] = (int64_t)repacked;
    self->code->repack(self->context);
    /* A file's pages are not needed again, so they are released. Doing that to an app's buffer would erase it. */
    if (setup->weights_file >= 0) madvise((void *)setup->weights, setup->weights_bytes, MADV_DONTNEED);
    return PALMTOP_OK;
}

static palmtop_status start(runtime *self, const palmtop_setup *setup, palmtop_error *error) {
    if (!(self->code = choose_variant(palmtop_option(setup, "instruction_set"), error))) return error->status;
    self->threads = setup->threads;
    self->crowded = setup->threads > setup->usable_cpus;
    self->context = calloc(self->code->words, sizeof *self->context);
    self->stamps = calloc(self->code->steps + 1, sizeof *self->stamps);
    self->workers = calloc(self->threads, sizeof *self->workers);
    if (!self->context || !self->stamps || !self->workers) return palmtop_no_memory(error);
    self->context[THREADS] = self->threads;
    self->context[WEIGHTS] = (int64_t)setup->weights;
    if (self->code->repacked_bytes && repack(self, setup, error)) return error->status;
    return start_workers(self, error);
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

static palmtop_status resize(runtime *self, const palmtop_call *call, palmtop_error *error) {
    int64_t measured[call->output_count * PALMTOP_MAX_RANK + 1];
    int64_t *arena_bytes = measured; /* it follows the outputs' dimensions */
    for (size_t i = 0; i < call->output_count; i++) arena_bytes += call->outputs[i].rank;
    self->prepared = false;
    memcpy(self->context + SIZES, call->sizes, call->size_count * sizeof *call->sizes);
    self->code->measure(self->context, measured);
    if (*arena_bytes < 0) return palmtop_no_memory(error);
    if ((size_t)*arena_bytes > self->arena.bytes &&
        !(self->context[ARENA] = (int64_t)allocate(&self->arena, *arena_bytes)))
        return palmtop_no_memory(error);
    self->code->prepare(self->context);
    self->prepared = true;
    return PALMTOP_OK;
}

palmtop_status palmtop_runtime_run(void *opaque, const palmtop_call *call, palmtop_error *error) {
    runtime *self = opaque;
    int64_t *context = self->context;
    /* A forked child has no workers. */
    if (self->process != getpid() && start_workers(self, error)) return error->status;
    if (self->started) wake_workers(self, false);
    bool same_sizes = self->prepared && !memcmp(context + SIZES, call->sizes, call->size_count * sizeof *call->sizes);
    if (!same_sizes && resize(self, call, error)) return error->status;
    for (size_t i = 0; i < call->input_count; i++) context[self->code->inputs + i] = (int64_t)call->inputs[i].data;
    for (size_t i = 0; i < call->output_count; i++) context[self->code->outputs + i] = (int64_t)call->outputs[i].data;

    self->pool[POOL_STAMPS] = call->step_seconds ? (int64_t)self->stamps : 0;
    self->code->run(context, self->pool);
    for (int step = 0; call->step_seconds && step < self->code->steps; step++) {
        const struct timespec *from = &self->stamps[step], *to = from + 1;
        call->step_seconds[step] = (to->tv_sec - from->tv_sec) + (to->tv_nsec - from->tv_nsec) * 1e-9;
    }
    if (!context[FAULT]) return PALMTOP_OK;
    const lookup *failed = &palmtop_program()->lookups[context[FAULT] - 1];
    return palmtop_index_error(error, failed->indices, failed->table, context[FAULT + 1], context[FAULT + 2]);
}

int palmtop_runtime_steps(void *opaque) { return ((runtime *)opaque)->code->steps; }

void palmtop_runtime_details(void *opaque, palmtop_text *text) {
    palmtop_append(text, "%s", ((runtime *)opaque)->code->details);
}

void palmtop_runtime_destroy(void *opaque) {
    runtime *self = opaque;
    if (self->process == getpid()) {
        if (self->pool) __atomic_store_n(&self->pool[POOL_CLOSING], 1, __ATOMIC_RELEASE);
        wake_workers(self, true);
        for (int i = 0; i < self->started; i++) pthread_join(self->workers[i].thread, NULL);
        pthread_cond_destroy(&self->wake_up);
        pthread_mutex_destroy(&self->lock);
    }
    release(&self->arena);
    release(&self->repacked);
    release(&self->pool_memory);
    free(self->context);
    free(self->stamps);
    free(self->workers);
    free(self);
}
