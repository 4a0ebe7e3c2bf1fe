/* Between the shell, which implements the C API once, and the one engine that is linked with it. */
#pragma once

#include "size_steps.h"
#include "system.h"

#pragma GCC visibility push(default)
#include "palmtop.h"
#pragma GCC visibility pop

#define PALMTOP_IDENTITY_BYTES 16

typedef struct {
    const void *weights; /* at least 4-byte aligned; these three last as long as the engine */
    size_t weights_bytes;
    int weights_file; /* a descriptor whose first bytes are the weights, or -1 if the app gave a buffer */
    uint8_t identity[PALMTOP_IDENTITY_BYTES]; /* a hash of the weights */
    int threads;
    int usable_cpus;
    int at_once;                /* 1, unless the engine raises it: calls that the shell lets in together */
    const char *const *options; /* valid only during creation; read them with palmtop_option */
} palmtop_setup;

typedef struct {
    const int64_t *sizes; /* of the symbols, in the order of Signature.limits */
    size_t size_count, input_count, output_count;
    const palmtop_tensor *inputs;  /* in order, checked, aligned, of the declared types, with defaults filled in */
    const palmtop_tensor *outputs; /* with their shapes; `bytes` is exact in both */
    int lane;                      /* below `at_once`, and no other call has it meanwhile */
    double *step_seconds;          /* to be filled, unless it is NULL */
} palmtop_call;

typedef struct {
    char *end; /* always points at a terminating zero */
    size_t room;
} palmtop_text;

/* What an engine defines. Its details may be asked for while another thread runs it. */
void *palmtop_runtime_create(palmtop_setup *setup, palmtop_error *error);
palmtop_status palmtop_runtime_run(void *engine, const palmtop_call *call, palmtop_error *error);
int palmtop_runtime_steps(void *engine);
void palmtop_runtime_details(void *engine, palmtop_text *text);
void palmtop_runtime_destroy(void *engine);

/* What the shell offers. */
palmtop_status palmtop_fail(palmtop_error *error, palmtop_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void palmtop_detail(palmtop_text *text, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void palmtop_append(palmtop_text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

palmtop_status palmtop_no_memory(palmtop_error *error); /* for inputs this large */

/* The app's value, or else the export's. NULL only for a name that the engine's Python half did not declare. */
const char *palmtop_option(const palmtop_setup *setup, const char *name);

/* The value's place among `words`, which NULL ends, or among false and true. -1 and an error if it is none of them. */
int palmtop_word_option(const palmtop_setup *setup, const char *name, const char *const *words, palmtop_error *error);
int palmtop_switch_option(const palmtop_setup *setup, const char *name, palmtop_error *error);

/* XXH64 with the seed 0. If `data` maps a file, the pages that were read can be given back on the way. */
uint64_t palmtop_checksum(const void *data, size_t bytes, bool gives_pages_back);

size_t palmtop_item_bytes(palmtop_type type);
size_t palmtop_count(const palmtop_tensor *tensor);
int64_t palmtop_integer_at(const palmtop_tensor *tensor, size_t i); /* of any type but the floats */

/* Either name may be empty. */
palmtop_status palmtop_index_error(palmtop_error *error, const char *indices, const char *table, int64_t value,
                                   int64_t rows);
