#ifndef PALMTOP_H
#define PALMTOP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Every export has these types, so one program can include the headers of several models. */
#ifndef PALMTOP_TYPES_1
#define PALMTOP_TYPES_1

#define PALMTOP_MAX_RANK 8

typedef struct palmtop_model palmtop_model;

typedef enum {
    PALMTOP_OK,
    PALMTOP_BAD_SETTINGS,
    PALMTOP_BAD_WEIGHTS,
    PALMTOP_BAD_INPUT,
    PALMTOP_NO_MEMORY,
    PALMTOP_UNAVAILABLE /* this device cannot run the model, or its driver failed */
} palmtop_status;

/* Filled by a call that fails. Pass NULL if the reason is of no interest. */
typedef struct {
    palmtop_status status;
    char message[1024]; /* UTF-8: the cause and the remedy */
} palmtop_error;

typedef enum {
    PALMTOP_ABSENT, /* marks an input that is left out */
    PALMTOP_BOOL,
    PALMTOP_UINT8,
    PALMTOP_INT8,
    PALMTOP_UINT16,
    PALMTOP_INT16,
    PALMTOP_UINT32,
    PALMTOP_INT32,
    PALMTOP_UINT64,
    PALMTOP_INT64,
    PALMTOP_FLOAT16,
    PALMTOP_FLOAT32,
    PALMTOP_FLOAT64
} palmtop_type;

/* Dense values in row-major order. */
typedef struct {
    const char *name; /* an input without one is taken by its position */
    palmtop_type type;
    int rank;
    int64_t shape[PALMTOP_MAX_RANK];
    void *data;
    size_t bytes; /* the capacity of `data` */
} palmtop_tensor;

/* What the model declares about an input or an output. */
typedef struct {
    const char *name;
    palmtop_type type;
    int rank;
    int64_t shape[PALMTOP_MAX_RANK]; /* -1 where the size varies */
} palmtop_spec;

typedef struct {
    size_t input_count, output_count;
    const palmtop_spec *inputs, *outputs;
} palmtop_signature;

/* Zero is the default of every field. Give the weights in one of the two ways. */
typedef struct {
    const char *weights_path; /* mapped, not copied: leave the file as it is while the model lives */
    const void *weights;      /* the file's bytes, which must outlive the model; copied only if not 4-byte aligned */
    size_t weights_bytes;
    int threads;                /* 0: the number given at export or, without one, this device's fast cores */
    const char *const *options; /* "name=value" strings, then NULL; the README lists them */
} palmtop_settings;

typedef struct {
    int threads;
    int at_once; /* how many calls can run concurrently; further ones wait */
    int steps;   /* how many durations palmtop_time_steps writes */
    int64_t runs, failures;
    double load_seconds, total_seconds, last_seconds;
    char details[2048]; /* what runs the model, as "name=value" lines */
} palmtop_statistics;

#endif

/* The inputs and outputs, in the model's order. */
const palmtop_signature *palmtop_describe(void);

/* Loads the model, or returns NULL. Weights that are cut short, damaged or from another export are refused. Finding
 * damage takes one pass over them, which the option "verify_weights=false" skips. */
palmtop_model *palmtop_create(const palmtop_settings *settings, palmtop_error *error);

/* Runs the model. Several threads may call it on one model.
 *
 * Inputs are only read. One that has a default may be left out. Integers are converted to the declared type if they
 * fit, and float64 to float32. Shapes, limits and table indices are checked.
 *
 * `outputs` has a tensor for each of the model's first `output_count` outputs, and gets their names, types and shapes.
 * Any later outputs are dropped. Where `data` is NULL, it is allocated, and the caller frees it with free(). Otherwise
 * it is the caller's buffer, with room for `bytes`, and overlaps no other tensor. A call that fails leaves nothing to
 * free. */
palmtop_status palmtop_run(palmtop_model *model, const palmtop_tensor *inputs, size_t input_count,
                           palmtop_tensor *outputs, size_t output_count, palmtop_error *error);

/* Sets the names, types, shapes and `bytes` of the outputs that inputs of these shapes give. No data is read, and each
 * output's `data` becomes NULL. */
palmtop_status palmtop_measure(const palmtop_tensor *inputs, size_t input_count, palmtop_tensor *outputs,
                               size_t output_count, palmtop_error *error);

/* Runs the model, and also writes the duration of each step. The statistics' `steps` says how many there are. */
palmtop_status palmtop_time_steps(palmtop_model *model, const palmtop_tensor *inputs, size_t input_count,
                                  palmtop_tensor *outputs, size_t output_count, double *step_seconds,
                                  palmtop_error *error);

void palmtop_read_statistics(palmtop_model *model, palmtop_statistics *statistics);

/* Stops the model's threads and frees its memory. No other call on it may be under way. NULL is allowed. */
void palmtop_destroy(palmtop_model *model);

#ifdef __cplusplus
}
#endif

#endif
