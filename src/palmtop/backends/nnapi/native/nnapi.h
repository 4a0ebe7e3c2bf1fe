/* The tables that Python generates, the part of NNAPI that replays them, and what the runtime's files share. */
#pragma once

#include "api.h"

/* These mirror the records of backends/nnapi/plan.py. A `number` is the index of one of the program's size steps. */
typedef uint16_t number;

typedef struct {
    uint8_t type, rank, value_count;
    number shape[MAX_RANK], values[MAX_RANK];
    int64_t offset; /* in the weights, or -1 */
} operand;

typedef struct {
    uint8_t kind; /* an index into `kinds` */
    uint32_t input_count, first_input, output;
    const char *layer;
} operation;

typedef struct {
    uint32_t operand;
    int tensor; /* an index among the model's inputs or outputs, or -1 */
    number min_value, end; /* the guard: min_value <= value < end */
    const char *name; /* NULL if there is no guard */
    const char *table; /* NULL unless the values are indices */
} port;

typedef struct {
    int64_t level;
    uint32_t operand_count, operation_count, input_count, output_count;
    const operand *operands;
    const operation *operations;
    const uint32_t *arguments;
    const port *ports; /* the inputs, then the outputs */
} plan;

typedef struct {
    const plan *plans; /* from the lowest level up */
    int plan_count, number_count;
    const size_step *steps;
    const struct kind { int32_t code; const char *name; } *kinds;
    bool relaxed; /* drivers may compute float32 in fp16 */
    uint64_t digest[4]; /* a hash of all the above, for NNAPI's cache */
    int64_t little_memory_kb;
} program;

const program *palmtop_nnapi_program(void);

/* From Android's NeuralNetworksTypes.h. */
enum { FLOAT32 = 0, TENSOR_FLOAT32 = 3, TENSOR_INT32 = 4, BOOL = 6, TENSOR_BOOL8 = 9 };
enum { DEVICE_CPU = 2, DEVICE_GPU, DEVICE_ACCELERATOR };
enum { PREFER_LOW_POWER, PREFER_SINGLE, PREFER_SUSTAINED };
enum { DURATION_ON_HARDWARE, DURATION_IN_DRIVER };
enum { OUT_OF_MEMORY = 1, MISSED_DEADLINE_TRANSIENT = 10, MISSED_DEADLINE_PERSISTENT };
enum { ANDROID_11 = 30, MAX_COPIED_BYTES = 128 };
typedef struct {
    int32_t type;
    uint32_t rank;
    const uint32_t *shape;
    float scale;
    int32_t zero_point;
} operand_type;

/* From NeuralNetworks.h, without the prefix ANeuralNetworks. Android 10 has them all. */
#define NNAPI_FUNCTIONS(F) \
    F(int, _getDeviceCount, uint32_t *) \
    F(int, _getDevice, uint32_t, void **) \
    F(int, Device_getName, void *, const char **) \
    F(int, Device_getType, void *, int32_t *) \
    F(int, Device_getVersion, void *, const char **) \
    F(int, Device_getFeatureLevel, void *, int64_t *) \
    F(int, Memory_createFromFd, size_t, int, int, size_t, void **) \
    F(void, Memory_free, void *) \
    F(int, Model_create, void **) \
    F(int, Model_addOperand, void *, const operand_type *) \
    F(int, Model_setOperandValue, void *, int32_t, const void *, size_t) \
    F(int, Model_setOperandValueFromMemory, void *, int32_t, void *, size_t, size_t) \
    F(int, Model_addOperation, void *, int32_t, uint32_t, const uint32_t *, uint32_t, const uint32_t *) \
    F(int, Model_identifyInputsAndOutputs, void *, uint32_t, const uint32_t *, uint32_t, const uint32_t *) \
    F(int, Model_relaxComputationFloat32toFloat16, void *, bool) \
    F(int, Model_finish, void *) \
    F(int, Model_getSupportedOperationsForDevices, void *, void *const *, uint32_t, bool *) \
    F(void, Model_free, void *) \
    F(int, Compilation_createForDevices, void *, void *const *, uint32_t, void **) \
    F(int, Compilation_setPreference, void *, int32_t) \
    F(int, Compilation_setCaching, void *, const char *, const uint8_t *) \
    F(int, Compilation_finish, void *) \
    F(void, Compilation_free, void *) \
    F(int, Execution_create, void *, void **) \
    F(int, Execution_setInput, void *, int32_t, const operand_type *, const void *, size_t) \
    F(int, Execution_setOutput, void *, int32_t, const operand_type *, void *, size_t) \
    F(int, Execution_setMeasureTiming, void *, bool) \
    F(int, Execution_compute, void *) \
    F(int, Execution_getDuration, void *, int32_t, uint64_t *) \
    F(void, Execution_free, void *)

enum { MAX_DEVICES = 16, MAX_AT_ONCE = 8, KEPT_GRAPHS = 4 };

typedef struct {
    void *handle;
    const char *name, *version;
    int32_t type;
    int64_t level;
    uint64_t supported_kinds, unsupported_kinds; /* a bit for each kind of operation that it was asked about */
} device;

/* The model, compiled for one set of sizes. */
typedef struct {
    int64_t *numbers;
    const plan *plan;
    void *model, *compilation;
    int users; /* the runs in progress */
    int64_t last_used;
} graph;

typedef struct {
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
    NNAPI_FUNCTIONS(DECLARE)
    int (*Execution_setTimeout)(void *, uint64_t); /* from Android 11 */

    device devices[MAX_DEVICES], *wanted[MAX_DEVICES], *reference;
    int device_count, wanted_count;
    int64_t level; /* the highest feature level, which is that of Android's own device and so of the system */
    const char *weights;
    void *memory; /* the weights, if they are mapped */
    uint64_t identity[2];
    int preference, asked_at_once, at_once, timeout_ms;
    bool cpu_fallback, survey;
    char *cache_dir;

    pthread_mutex_t lock; /* protects the fields below */
    device *chosen;
    uint32_t operations, left_to_cpu;
    char rejected[512]; /* why the devices that were preferred to the chosen one could not be used */
    graph graphs[MAX_AT_ONCE];
    int64_t compilations, hits, executions, timed[2];
    double compile_seconds, device_seconds[2]; /* indexed by DURATION_ code, as `timed` is */
} runtime;

/* setup.c */
palmtop_status nnapi_set_up(runtime *self, const palmtop_setup *setup, palmtop_error *error);
palmtop_status nnapi_failure(int result, const char *attempt, const device *device, palmtop_error *error);
extern const char *const NNAPI_PREFERENCES[], *const NNAPI_TYPES[];

/* graph.c */
double nnapi_count(const operand *operand, const int64_t *numbers);
palmtop_status nnapi_compile(runtime *self, graph *graph, palmtop_error *error);
palmtop_status nnapi_survey(runtime *self, graph *graph, palmtop_error *error);
void nnapi_release(runtime *self, graph *graph);

/* execution.c: gives the nanoseconds by DURATION_ code, and UINT64_MAX for those that were not measured. */
palmtop_status nnapi_execute(const runtime *self, const graph *graph, const palmtop_call *call, uint64_t *durations,
                             palmtop_error *error);

/* Whether no operation falls back to the CPU. NNAPI's timers and timeouts work only then. */
static inline bool nnapi_is_on_one_device(const runtime *self) { return !self->left_to_cpu; }
