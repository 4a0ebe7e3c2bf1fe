/* The interface between the C API (api.c), which is the same for every model, and the native runtime of the one
 * backend that is linked with it. */
#pragma once

#include "size_steps.h"
#include "system.h"

#pragma GCC visibility push(default)
#include "palmtop.h"
#pragma GCC visibility pop

#define PALMTOP_IDENTITY_BYTES 16

typedef struct {
    const void *weights; /* at least 4-byte aligned; the weights and their file outlive the runtime */
    size_t weights_bytes;
    int weights_file; /* a descriptor whose first bytes are the weights, or -1 if the app gave a buffer */
    uint8_t identity[PALMTOP_IDENTITY_BYTES]; /* a hash of the weights */
    int threads;
    int usable_cpus;
    int at_once;                /* how many calls may run concurrently: 1, unless the runtime raises it */
    const char *const *options; /* valid only during creation; read them with palmtop_option */
} palmtop_setup;

typedef struct {
    const int64_t *sizes; /* the symbols' values, in the order of Signature.limits */
    size_t size_count, input_count, output_count;
    const palmtop_tensor *inputs;  /* in order, checked, aligned, of the declared types, with defaults filled in */
    const palmtop_tensor *outputs; /* with their shapes set; `bytes` is exact in inputs and outputs */
    int lane;                      /* a number below `at_once` that no concurrent call has */
    double *step_seconds;          /* receives the duration of each step, unless it is NULL */
} palmtop_call;

/* Text that is being appended to a fixed buffer. What does not fit is dropped. */
typedef struct {
    char *end; /* always points at a terminating zero */
    size_t bytes_left;
} palmtop_text;

/* A native runtime defines these functions. Its details may be asked for while another thread runs it. */
void *palmtop_runtime_create(palmtop_setup *setup, palmtop_error *error);
palmtop_status palmtop_runtime_run(void *runtime, const palmtop_call *call, palmtop_error *error);
int palmtop_runtime_steps(void *runtime);
void palmtop_runtime_details(void *runtime, palmtop_text *text);
void palmtop_runtime_destroy(void *runtime);

/* The C API provides the rest. palmtop_fail fills the error and returns `status`. palmtop_detail appends a line
 * "name=value". */
palmtop_status palmtop_fail(palmtop_error *error, palmtop_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void palmtop_detail(palmtop_text *text, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void palmtop_append(palmtop_text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

palmtop_status palmtop_no_memory(palmtop_error *error); /* says that the inputs are too large */

/* An option's value: the app's, or else the export's default. NULL only if the NativeBuild did not declare it. */
const char *palmtop_option(const palmtop_setup *setup, const char *name);

/* The index of an option's value in the NULL-terminated `words`, or in {"false", "true"} for a switch. If the value is
 * not among them, these fill the error and return -1. */
int palmtop_word_option(const palmtop_setup *setup, const char *name, const char *const *words, palmtop_error *error);
int palmtop_switch_option(const palmtop_setup *setup, const char *name, palmtop_error *error);

/* XXH64 with the seed 0. If `data` maps a file, `releases_pages` drops each page from memory once it is read. */
uint64_t palmtop_checksum(const void *data, size_t bytes, bool releases_pages);

size_t palmtop_item_bytes(palmtop_type type);
size_t palmtop_count(const palmtop_tensor *tensor);
int64_t palmtop_integer_at(const palmtop_tensor *tensor, size_t i); /* the tensor must not hold floats */

/* Reports an index outside a table. Either name may be empty. */
palmtop_status palmtop_index_error(palmtop_error *error, const char *indices, const char *table, int64_t value,
                                   int64_t rows);
