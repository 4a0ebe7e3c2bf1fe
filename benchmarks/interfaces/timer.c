/* timer MODEL THREADS SECONDS OUTPUT ITEM_BYTES BATCH LENGTH INPUT...
 *
 * Runs a model for SECONDS to warm up and as long again, and prints the mean seconds of a run. Each input is in the
 * file of its name, as float32 or int64. The engine allocates the result in every run. It is palmtop's export "timed",
 * or ONNX Runtime if PEER_WITHOUT names the fusions to leave out. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MAX_INPUTS = 8 };

static const char *output, *const *names;
static size_t input_count, item_bytes, bytes;
static int64_t shape[2];
static void *data[MAX_INPUTS];

static void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

#ifdef PEER_WITHOUT
/* The wheel has no header. These places in OrtApi, a table that is only ever added to, are from onnxruntime_c_api.h. */
extern const struct { void *const *(*get_api)(uint32_t version); } *OrtGetApiBase(void);
static void *const *api;
#define ORT(place, result, ...) ((result (*)(__VA_ARGS__))api[place])
#define GetErrorMessage ORT(2, const char *, void *)
#define CreateEnv ORT(3, void *, int, const char *, void **)
#define CreateSession ORT(7, void *, void *, const char *, void *, void **)
#define Run ORT(9, void *, void *, void *, const char *const *, void **, size_t, const char **, size_t, void **)
#define CreateSessionOptions ORT(10, void *, void **)
#define SetIntraOpNumThreads ORT(24, void *, void *, int)
#define CreateTensorWithDataAsOrtValue ORT(49, void *, void *, void *, size_t, int64_t *, size_t, int, void **)
#define CreateCpuMemoryInfo ORT(69, void *, int, int, void **)
#define ReleaseValue ORT(96, void, void *)
#define AddFreeDimensionOverrideByName ORT(124, void *, void *, const char *, int64_t)
#define AddSessionConfigEntry ORT(130, void *, void *, const char *, const char *)
enum { API_VERSION = 17, LOG_ERRORS = 3, ARENA = 1, DEFAULT_MEMORY = 0, FLOAT32 = 1, INT64 = 7 };

static void *session, *inputs[MAX_INPUTS];

static void check(void *status) {
    if (status) fail(GetErrorMessage(status));
}

static void load(const char *path, int threads) {
    void *environment, *options, *memory;
    api = OrtGetApiBase()->get_api(API_VERSION);
    check(CreateEnv(LOG_ERRORS, "timer", &environment));
    check(CreateSessionOptions(&options));
    check(SetIntraOpNumThreads(options, threads));
    check(AddFreeDimensionOverrideByName(options, "batch", shape[0]));
    check(AddFreeDimensionOverrideByName(options, "length", shape[1]));
    check(AddSessionConfigEntry(options, "optimization.disable_specified_optimizers", PEER_WITHOUT));
    check(CreateSession(environment, path, options, &session));
    check(CreateCpuMemoryInfo(ARENA, DEFAULT_MEMORY, &memory));
    for (size_t i = 0; i < input_count; i++)
        check(CreateTensorWithDataAsOrtValue(memory, data[i], bytes, shape, 2, item_bytes == 4 ? FLOAT32 : INT64,
                                             &inputs[i]));
}

static void run(void) {
    void *result = NULL;
    check(Run(session, NULL, names, inputs, input_count, &output, 1, &result));
    ReleaseValue(result);
}
#else
#include "timed_model.h"

static palmtop_model *model;
static palmtop_tensor inputs[MAX_INPUTS];
static palmtop_error error;

static void load(const char *path, int threads) {
    if (!(model = timed_model_create(&(palmtop_settings){.weights_path = path, .threads = threads}, &error)))
        fail(error.message);
    palmtop_type type = item_bytes == 4 ? PALMTOP_FLOAT32 : PALMTOP_INT64;
    for (size_t i = 0; i < input_count; i++)
        inputs[i] = (palmtop_tensor){names[i], type, 2, {shape[0], shape[1]}, data[i], bytes};
}

static void run(void) {
    palmtop_tensor result = {0};
    if (timed_model_run(model, inputs, input_count, &result, 1, &error)) fail(error.message);
    free(result.data);
}
#endif

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

/* The clock is read ever more rarely, since that takes as long as a trivial run. */
static double mean_seconds(double least_seconds) {
    double start = now(), elapsed;
    long runs = 0;
    do {
        for (long end = runs + runs / 8 + 1; runs < end; runs++) run();
    } while ((elapsed = now() - start) < least_seconds);
    return elapsed / runs;
}

int main(int count, char **words) {
    output = words[4], item_bytes = atoi(words[5]), shape[0] = atoi(words[6]), shape[1] = atoi(words[7]);
    names = (const char *const *)words + 8, input_count = count - 8, bytes = item_bytes * shape[0] * shape[1];
    for (size_t i = 0; i < input_count; i++) {
        FILE *file = fopen(names[i], "rb");
        if (!file || fread(data[i] = malloc(bytes), 1, bytes, file) != bytes) fail(names[i]);
    }
    load(words[1], atoi(words[2]));
    run(), run(); /* ONNX Runtime lays its memory out anew in the second */
    mean_seconds(atof(words[3]));
    printf("%.12f\n", mean_seconds(atof(words[3])));
}
