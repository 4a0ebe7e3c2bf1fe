/* What the files of the C API share, and the types of the tables that description.py generates for a model. */
#pragma once

#include "runtime.h"

typedef struct {
    const char *name;
    int64_t min, max;
} symbol_rule;

typedef struct {
    const char *text;              /* for messages: "input_ids (int64, [batch, length])" */
    int symbols[PALMTOP_MAX_RANK]; /* the index of the symbol on each axis, or -1 if its size is fixed */
    bool optional;
    uint64_t fill; /* the bits of an optional input's default, in the declared type */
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
    uint64_t checksum; /* the XXH64 of the weights */
    int threads;       /* the export's default, or 0 for the device's fast cores */
    const char *const *options; /* every option with its default, in the form of palmtop_settings */
    const char *details;
} description;

const description *palmtop_description(void);

#define UNALIGNED(type, data, i) (((const struct __attribute__((packed)) { type value; } *)(data))[i].value)

static inline double min(double left, double right) { return left < right ? left : right; }
static inline double max(double left, double right) { return left > right ? left : right; }

/* shapes.c: checks the given tensors, puts them in the model's order, and finds the symbols' values and the outputs'
 * shapes. An input that was left out gets its shape, and the type PALMTOP_ABSENT. */
palmtop_status palmtop_bind(const palmtop_tensor *given, size_t count, palmtop_tensor *inputs, int64_t *sizes,
                            palmtop_tensor *outputs, size_t output_count, palmtop_error *error);

/* values.c: converts and aligns an input, or fills in its default. If that needs a copy, the caller frees `*copy`. */
palmtop_status palmtop_prepare_input(size_t number, palmtop_tensor *input, void **copy, palmtop_error *error);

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

/* cores.c: counts the CPUs that this thread may use, and the fast cores among them. */
typedef struct {
    int fast, usable;
} core_counts;
core_counts palmtop_count_cores(void);
