/* The model as Python generated it. The capitals in cpu.c are the words of palmtop/backends/cpu/abi.py. */
#pragma once

#include "runtime.h"

typedef void measure_function(int64_t *context, int64_t *measured);
typedef void prepare_function(int64_t *context), repack_function(int64_t *context);
typedef void run_function(int64_t *context, int64_t *pool);
typedef void work_function(int64_t *pool, int64_t thread);

typedef struct {
    const char *name;
    const char *const *features; /* that it needs, then NULL */
    const char *details;
    measure_function *measure;
    prepare_function *prepare;
    run_function *run;
    work_function *work;
    repack_function *repack;
    size_t repacked_bytes;
    size_t inputs, outputs, words; /* in the context: where each starts, and its length */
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

/* probe.c: by LLVM's name. It asks the system and tries no instruction, so it cannot trap. */
bool palmtop_has_feature(const char *name);
