/* What the shell's files share, and the description of the model that Python generates for them. */
#pragma once

#include "runtime.h"

typedef struct {
    const char *name;
    int64_t min, max;
} symbol_rule;

typedef struct {
    const char *text;              /* "input_ids (int64, [batch, length])" */
    int symbols[PALMTOP_MAX_RANK]; /* on each axis whose size varies */
    bool optional;
    uint64_t fill; /* the bits of the default, in the declared type */
} input_rule;

typedef struct {
    int sizes[PALMTOP_MAX_RANK]; /* for each axis, the index of the size step that computes it */
} output_rule;

/* The symbol must equal the result of the size step. */
typedef struct {
    int symbol, size;
    const char *rule; /* for the error message: "a multiple of 32", or else the formula */
    bool is_formula;
} requirement_rule;

typedef struct {
    palmtop_signature signature;
    const input_rule *inputs;
    const output_rule *outputs;
    size_t symbol_count, size_count, requirement_count;
    const symbol_rule *symbols;
    const size_step *sizes;
    const requirement_rule *requirements;
    size_t weights_bytes; /* in the file, the identity follows them */
    uint8_t identity[PALMTOP_IDENTITY_BYTES];
    uint64_t checksum; /* of the weights */
    int threads;
    const char *const *options; /* as in palmtop_settings */
    const char *details;
} description;

const description *palmtop_description(void);

#define UNALIGNED(type, data, i) (((const struct __attribute__((packed)) { type value; } *)(data))[i].value)

static inline double min(double left, double right) { return left < right ? left : right; }
static inline double max(double left, double right) { return left > right ? left : right; }

/* shapes.c: puts the inputs in order and gives every tensor its shape. One that was left out is PALMTOP_ABSENT. */
palmtop_status palmtop_bind(const palmtop_tensor *given, size_t count, palmtop_tensor *inputs, int64_t *sizes,
                            palmtop_tensor *outputs, size_t output_count, palmtop_error *error);

/* values.c: makes a bound input what an engine takes. If that needs a copy, `copy` is set for the caller to free. */
palmtop_status palmtop_make_ready(size_t number, palmtop_tensor *input, void **copy, palmtop_error *error);

/* settings.c */
palmtop_status palmtop_check_settings(const palmtop_settings *settings, palmtop_error *error);

/* weights.c */
typedef struct {
    const void *data;
    void *mapping; /* NULL if `data` is the app's */
    int file;
} weights;
palmtop_status palmtop_open_weights(const palmtop_settings *settings, weights *opened, palmtop_error *error);
void palmtop_close_weights(weights *opened);

/* cores.c: of the CPUs that this thread may use. */
typedef struct {
    int fast, usable;
} core_counts;
core_counts palmtop_count_cores(void);
