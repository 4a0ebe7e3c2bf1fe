/* The functions of palmtop.h, on top of whichever backend's native runtime is linked with them. */
#include "api.h"

struct palmtop_model {
    void *runtime;
    weights weights;
    int process; /* the id of the process that initialised the lock */
    pthread_mutex_t lock; /* guards the fields below */
    pthread_cond_t lane_freed;
    uint64_t busy_lanes; /* a bit for each call that is running */
    palmtop_statistics statistics;
};

const palmtop_signature *palmtop_describe(void) { return &palmtop_description()->signature; }

static void reset_lock(palmtop_model *model) {
    pthread_mutex_init(&model->lock, NULL);
    pthread_cond_init(&model->lane_freed, NULL);
    model->busy_lanes = 0;
    model->process = getpid();
}

static void lock(palmtop_model *model) {
    if (model->process != getpid()) reset_lock(model); /* in a forked child, a lost thread may hold it */
    pthread_mutex_lock(&model->lock);
}

static palmtop_status start_runtime(palmtop_model *model, const palmtop_settings *settings, palmtop_error *error) {
    const description *described = palmtop_description();
    core_counts cores = palmtop_count_cores();
    int threads = settings->threads ? settings->threads : described->threads;
    palmtop_setup setup = {
        .weights = model->weights.data,
        .weights_bytes = described->weights_bytes,
        .weights_file = model->weights.file,
        .threads = threads ? threads : min(cores.fast, MAX_THREADS),
        .usable_cpus = cores.usable,
        .at_once = 1,
        .options = settings->options,
    };
    memcpy(setup.identity, described->identity, sizeof setup.identity);
    if (!(model->runtime = palmtop_runtime_create(&setup, error))) return error->status;
    model->statistics = (palmtop_statistics){setup.threads, setup.at_once, palmtop_runtime_steps(model->runtime)};
    return PALMTOP_OK;
}

palmtop_model *palmtop_create(const palmtop_settings *settings, palmtop_error *error) {
    palmtop_error ignored;
    error = error ? error : &ignored;
    settings = settings ? settings : &(palmtop_settings){0};
    double start = seconds_on(CLOCK_MONOTONIC);
    palmtop_model *model = calloc(1, sizeof *model);
    if (!model) {
        palmtop_fail(error, PALMTOP_NO_MEMORY, "There is no memory left.");
        return NULL;
    }
    reset_lock(model);
    model->weights.file = -1;
    if (palmtop_check_settings(settings, error) || palmtop_open_weights(settings, &model->weights, error) ||
        start_runtime(model, settings, error)) {
        palmtop_destroy(model);
        return NULL;
    }
    model->statistics.load_seconds = seconds_on(CLOCK_MONOTONIC) - start;
    return model;
}

/* Waits until fewer than `at_once` calls are running, runs the call, and updates the statistics. */
static palmtop_status run_on_a_lane(palmtop_model *model, palmtop_call *call, palmtop_error *error) {
    palmtop_statistics *statistics = &model->statistics;
    lock(model);
    while ((call->lane = __builtin_ctzll(~model->busy_lanes)) >= statistics->at_once)
        pthread_cond_wait(&model->lane_freed, &model->lock);
    model->busy_lanes |= 1ull << call->lane;
    pthread_mutex_unlock(&model->lock);

    double start = seconds_on(CLOCK_MONOTONIC);
    palmtop_status status = palmtop_runtime_run(model->runtime, call, error);
    double seconds = seconds_on(CLOCK_MONOTONIC) - start;

    pthread_mutex_lock(&model->lock);
    model->busy_lanes &= ~(1ull << call->lane);
    if (status == PALMTOP_OK) {
        statistics->runs++;
        statistics->last_seconds = seconds;
        statistics->total_seconds += seconds;
    }
    pthread_cond_signal(&model->lane_freed);
    pthread_mutex_unlock(&model->lock);
    return status;
}

/* Uses the caller's buffer for an output, or allocates one if none is given. */
static palmtop_status place_output(palmtop_tensor *result, const palmtop_tensor *given, palmtop_error *error) {
    if (!given->data) return (result->data = malloc(result->bytes + 1)) ? PALMTOP_OK : palmtop_no_memory(error);
    result->data = given->data;
    if (given->bytes < result->bytes)
        return palmtop_fail(error, PALMTOP_BAD_INPUT, "The output %s needs %zu bytes, but its buffer has %zu.",
                            result->name, result->bytes, given->bytes);
    if ((uintptr_t)given->data % palmtop_item_bytes(result->type))
        return palmtop_fail(error, PALMTOP_BAD_INPUT, "The buffer of %s is not aligned for its type.", result->name);
    return PALMTOP_OK;
}

static bool overlap(const palmtop_tensor *one, const palmtop_tensor *other) {
    uintptr_t first = (uintptr_t)one->data, second = (uintptr_t)other->data;
    return one->bytes && other->bytes && first < second + other->bytes && second < first + one->bytes;
}

/* Refuses an output that overlaps another tensor, because kernels would read what they had just overwritten. That is
 * an easy mistake when a model's state is fed back. */
static palmtop_status check_overlaps(const palmtop_call *call, palmtop_error *error) {
    for (size_t i = 0; i < call->output_count; i++) {
        for (size_t k = 0; k < call->input_count + i; k++) {
            const palmtop_tensor *other = k < i ? &call->outputs[k] : &call->inputs[k - i];
            if (overlap(&call->outputs[i], other))
                return palmtop_fail(error, PALMTOP_BAD_INPUT,
                                    "The output %s shares memory with %s. Give it a buffer of its own.",
                                    call->outputs[i].name, other->name);
        }
    }
    return PALMTOP_OK;
}

palmtop_status palmtop_time_steps(palmtop_model *model, const palmtop_tensor *given, size_t given_count,
                                  palmtop_tensor *outputs, size_t output_count, double *step_seconds,
                                  palmtop_error *error) {
    palmtop_error ignored;
    error = error ? error : &ignored;
    if (!model) return palmtop_fail(error, PALMTOP_BAD_SETTINGS, "The model is NULL. Check that it was created.");
    const description *described = palmtop_description();
    size_t input_count = described->signature.input_count, result_count = described->signature.output_count;
    palmtop_tensor inputs[input_count + 1], results[result_count + 1];
    int64_t sizes[described->symbol_count + 1];
    void *copies[input_count + 1];
    memset(copies, 0, sizeof copies);
    palmtop_call call = {sizes, described->symbol_count, input_count, result_count, inputs, results, 0, step_seconds};

    size_t placed = 0;
    palmtop_status status = palmtop_bind(given, given_count, inputs, sizes, results, outputs ? output_count : 0, error);
    for (size_t i = 0; !status && i < input_count; i++)
        status = palmtop_prepare_input(i, &inputs[i], &copies[i], error);
    /* A runtime writes every output, so those that the caller did not ask for get temporary memory. */
    palmtop_tensor unwanted = {0};
    for (; !status && placed < result_count; placed++)
        status = place_output(&results[placed], placed < output_count ? &outputs[placed] : &unwanted, error);
    if (!status) status = check_overlaps(&call, error);
    if (!status) status = run_on_a_lane(model, &call, error);

    for (size_t i = 0; i < input_count; i++) free(copies[i]);
    for (size_t i = output_count; i < placed; i++) free(results[i].data);
    for (size_t i = 0; i < placed && i < output_count; i++) {
        if (outputs[i].data) results[i].bytes = outputs[i].bytes; /* so that it can be passed again as it is */
        else if (status) free(results[i].data);
        if (!status) outputs[i] = results[i];
    }
    if (status) {
        lock(model);
        model->statistics.failures++;
        pthread_mutex_unlock(&model->lock);
    }
    return status;
}

palmtop_status palmtop_run(palmtop_model *model, const palmtop_tensor *inputs, size_t input_count,
                           palmtop_tensor *outputs, size_t output_count, palmtop_error *error) {
    return palmtop_time_steps(model, inputs, input_count, outputs, output_count, NULL, error);
}

palmtop_status palmtop_measure(const palmtop_tensor *given, size_t given_count, palmtop_tensor *outputs,
                               size_t output_count, palmtop_error *error) {
    palmtop_error ignored;
    error = error ? error : &ignored;
    const description *described = palmtop_description();
    palmtop_tensor inputs[described->signature.input_count + 1], results[described->signature.output_count + 1];
    int64_t sizes[described->symbol_count + 1];
    if (palmtop_bind(given, given_count, inputs, sizes, results, outputs ? output_count : 0, error))
        return error->status;
    for (size_t i = 0; i < output_count; i++) outputs[i] = results[i];
    return PALMTOP_OK;
}

void palmtop_read_statistics(palmtop_model *model, palmtop_statistics *statistics) {
    *statistics = (palmtop_statistics){0};
    if (!model) return;
    lock(model);
    *statistics = model->statistics;
    pthread_mutex_unlock(&model->lock);
    palmtop_text text = {statistics->details, sizeof statistics->details};
    palmtop_append(&text, "%s", palmtop_description()->details);
    palmtop_runtime_details(model->runtime, &text);
}

void palmtop_destroy(palmtop_model *model) {
    if (!model) return;
    if (model->runtime) palmtop_runtime_destroy(model->runtime);
    palmtop_close_weights(&model->weights);
    if (model->process == getpid()) {
        pthread_cond_destroy(&model->lane_freed);
        pthread_mutex_destroy(&model->lock);
    }
    free(model);
}
