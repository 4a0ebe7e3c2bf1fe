/* The types of the tables that Python generates for a model. Macros such as ARENA and POOL_THREADS are the word
 * offsets of palmtop/backends/cpu/abi.py. */
#pragma once

#include "runtime.h"

typedef void measure_function(int64_t *context, int64_t *measured);
typedef void prepare_function(int64_t *context), repack_function(int64_t *context);
typedef void run_function(int64_t *context, int64_t *pool);
typedef void work_function(int64_t *pool, int64_t thread);

/* The model's code for one instruction set. */
typedef struct {
    const char *name;
    const char *const *features; /* the extensions that it needs, NULL-terminated */
    const char *details;
    measure_function *measure;
    prepare_function *prepare;
    run_function *run;
    work_function *work;
    repack_function *repack;
    size_t repacked_bytes;
    size_t inputs, outputs, words; /* the offsets of those sections in the context, and its length */
    int steps;
} variant;

typedef struct {
    const char *indices, *table;
} lookup;

typedef struct {
    const variant *variants; /* the best first */
    size_t variant_count;
    const lookup *lookups;
} program;

const program *palmtop_program(void);

/* probe.c: whether the processor has an extension, given by LLVM's name. It tries no instruction, so it cannot trap. */
bool palmtop_has_feature(const char *name);
