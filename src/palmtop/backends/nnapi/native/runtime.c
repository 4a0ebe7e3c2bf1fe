/* The entry points of the NNAPI runtime. NNAPI compiles for fixed sizes, so the last few graphs are cached. */
#include "nnapi.h"

void *palmtop_runtime_create(palmtop_setup *setup, palmtop_error *error) {
    runtime *self = calloc(1, sizeof *self);
    if (!self) {
        palmtop_no_memory(error);
        return NULL;
    }
    pthread_mutex_init(&self->lock, NULL);
    if (nnapi_set_up(self, setup, error)) {
        palmtop_runtime_destroy(self);
        return NULL;
    }
    setup->at_once = self->at_once;
    return self;
}

/* Finds the graph for these sizes. If there is none, it is compiled in place of the least recently used idle one. */
static palmtop_status acquire(runtime *self, const palmtop_call *call, graph **found, palmtop_error *error) {
    const program *program = palmtop_nnapi_program();
    int64_t numbers[program->number_count];
    if (!evaluate_sizes(program->steps, program->number_count, call->sizes, numbers)) return palmtop_no_memory(error);
    graph *idle = NULL;
    for (graph *kept = self->graphs; kept < self->graphs + (int)max(KEPT_GRAPHS, self->at_once); kept++) {
        if (kept->numbers && !memcmp(kept->numbers, numbers, sizeof numbers)) {
            self->hits++;
            *found = kept;
            return PALMTOP_OK;
        }
        if (!kept->users && (!idle || kept->last_used < idle->last_used)) idle = kept;
    }
    nnapi_release(self, idle);
    if (!(idle->numbers = malloc(sizeof numbers))) return palmtop_no_memory(error);
    memcpy(idle->numbers, numbers, sizeof numbers);
    double start = seconds_on(CLOCK_MONOTONIC);
    palmtop_status status = (self->survey ? nnapi_survey : nnapi_compile)(self, idle, error);
    if (status || self->survey) {
        nnapi_release(self, idle);
        return status;
    }
    self->compilations++;
    self->compile_seconds += seconds_on(CLOCK_MONOTONIC) - start;
    *found = idle;
    return PALMTOP_OK;
}

palmtop_status palmtop_runtime_run(void *state, const palmtop_call *call, palmtop_error *error) {
    runtime *self = state;
    size_t bytes = 0;
    for (const palmtop_tensor *output = call->outputs; output < call->outputs + call->output_count; output++) {
        bytes += output->bytes;
        if (self->survey) memset(output->data, 0, output->bytes);
    }
    if (!bytes) return PALMTOP_OK; /* an empty batch */

    graph *graph = NULL;
    pthread_mutex_lock(&self->lock);
    palmtop_status status = acquire(self, call, &graph, error);
    if (graph) {
        graph->users++;
        graph->last_used = self->compilations + self->hits;
    }
    pthread_mutex_unlock(&self->lock);
    if (!graph) return status;

    uint64_t durations[2] = {UINT64_MAX, UINT64_MAX};
    status = nnapi_execute(self, graph, call, durations, error);
    pthread_mutex_lock(&self->lock);
    graph->users--;
    if (!status) self->executions++;
    for (int code = 0; !status && code < 2; code++) {
        if (durations[code] == UINT64_MAX) continue;
        self->timed[code]++;
        self->device_seconds[code] += durations[code] * 1e-9;
    }
    pthread_mutex_unlock(&self->lock);
    return status;
}

int palmtop_runtime_steps(void *state) { return 0; }

/* The codes of levels 1 to 5 are Android's API levels, from 27 up. Later ones count on from a million. */
static int feature_level(const device *device) {
    return device->level > 1000000 ? device->level - 1000000 : device->level - 26;
}

static void describe_choice(const runtime *self, palmtop_text *text) {
    const device *chosen = self->chosen;
    palmtop_detail(text, "device", "%s", chosen->name);
    palmtop_detail(text, "device_type", "%s", NNAPI_TYPES[chosen->type]);
    palmtop_detail(text, "driver_version", "%.200s", chosen->version);
    palmtop_detail(text, "feature_level", "%d", feature_level(chosen));
    if (*self->rejected)
        palmtop_detail(text, "refusals", "%.*s", (int)strlen(self->rejected) - 2, self->rejected);
    if (!nnapi_is_on_one_device(self))
        palmtop_detail(text, "cpu_fallback", "%s runs at least %u of %u operations", self->reference->name,
                       self->left_to_cpu, self->operations);
    const char *why = NULL; /* what a timeout needs and does not have */
    if (!nnapi_is_on_one_device(self)) why = "one device";
    else if (chosen->level < ANDROID_11) why = "feature level 4";
    if (self->timeout_ms && why) palmtop_detail(text, "timeout_ms", "none (it needs %s)", why);
    else if (self->timeout_ms) palmtop_detail(text, "timeout_ms", "%d", self->timeout_ms);
}

static void describe_work(const runtime *self, palmtop_text *text) {
    palmtop_detail(text, "preference", "%s", NNAPI_PREFERENCES[self->preference]);
    palmtop_detail(text, "concurrency", "%d%s", self->at_once,
                   self->at_once < self->asked_at_once ? " (the most on Android 10)" : "");
    palmtop_detail(text, "weights", "%s", self->memory ? "mapped" : "copied");
    palmtop_detail(text, "compilations", "%lld", (long long)self->compilations);
    palmtop_detail(text, "compile_ms", "%.3f", self->compile_seconds * 1e3);
    palmtop_detail(text, "cache_hits", "%lld", (long long)self->hits);
    palmtop_detail(text, "executions", "%lld", (long long)self->executions);
    for (int code = 0; code < 2; code++) {
        const char *name = code == DURATION_ON_HARDWARE ? "mean_hardware_ms" : "mean_driver_ms";
        if (self->timed[code]) palmtop_detail(text, name, "%.3f", self->device_seconds[code] * 1e3 / self->timed[code]);
        else palmtop_detail(text, name, "not measured");
    }
}

void palmtop_runtime_details(void *state, palmtop_text *text) {
    runtime *self = state;
    pthread_mutex_lock(&self->lock);
    if (self->chosen) describe_choice(self, text);
    if (!self->survey) describe_work(self, text);
    for (int i = 0; self->survey && i < self->device_count; i++) {
        const device *each = &self->devices[i];
        char name[16];
        snprintf(name, sizeof name, "survey_%d", i);
        palmtop_detail(text, name, "%s\t%d\t%llx\t%llx\t%.100s\t%.200s", NNAPI_TYPES[each->type], feature_level(each),
                       (unsigned long long)each->supported_kinds, (unsigned long long)each->unsupported_kinds,
                       each->name, each->version);
    }
    pthread_mutex_unlock(&self->lock);
}

void palmtop_runtime_destroy(void *state) {
    runtime *self = state;
    for (int i = 0; i < MAX_AT_ONCE; i++) nnapi_release(self, &self->graphs[i]);
    if (self->memory) self->Memory_free(self->memory);
    pthread_mutex_destroy(&self->lock);
    free(self->cache_dir);
    free(self);
}
