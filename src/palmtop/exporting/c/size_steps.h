/* The evaluator of stored sizes, for the signature and for the backends' plans. palmtop/size_steps.py defines them. */
#pragma once

#include "system.h"

typedef struct {
    enum { STEP_NUMBER, STEP_SYMBOL, STEP_ADD, STEP_MUL, STEP_FLOORDIV, STEP_MOD, STEP_MIN, STEP_MAX, STEP_SCALE } kind;
    int64_t a, b;
} size_step;

/* `factor` is a float32 in units of 2^-32, and the product is rounded to float32. Returns false on overflow. */
static inline bool scale_size(int64_t size, int64_t factor, int64_t *result) {
    float product = (float)size * (double)factor * 0x1p-32;
    if (product <= -0x1p63f || product >= 0x1p63f) return false;
    *result = (int64_t)product - ((int64_t)product > product);
    return true;
}

/* Fills `results` with the value of each step. Returns false if one does not fit in 64 bits. */
static inline bool evaluate_sizes(const size_step *steps, size_t count, const int64_t *symbols, int64_t *results) {
    for (size_t i = 0; i < count; i++) {
        const size_step *step = &steps[i];
        if (step->kind == STEP_NUMBER || step->kind == STEP_SYMBOL) {
            results[i] = step->kind == STEP_NUMBER ? step->a : symbols[step->a];
            continue;
        }
        int64_t a = results[step->a], b = results[step->b];
        switch (step->kind) {
        case STEP_ADD:
            if (__builtin_add_overflow(a, b, &results[i])) return false;
            break;
        case STEP_MUL:
            if (__builtin_mul_overflow(a, b, &results[i])) return false;
            break;
        case STEP_FLOORDIV:
        case STEP_MOD: {
            if (a == INT64_MIN && b == -1) return false;
            int64_t quotient = b ? a / b : 0, remainder = b ? a % b : a;
            bool was_rounded_up = b && remainder && (a < 0) != (b < 0); /* C rounds towards zero, and Python down */
            results[i] = step->kind == STEP_MOD ? remainder + (was_rounded_up ? b : 0) : quotient - was_rounded_up;
            break;
        }
        case STEP_MIN: results[i] = a < b ? a : b; break;
        case STEP_MAX: results[i] = a > b ? a : b; break;
        default:
            if (!scale_size(a, b, &results[i])) return false;
        }
    }
    return true;
}
