#pragma once

/* Times the model on the inputs in a file. Returns a report as JSON or, if it sets `failed`, the reason, which is NULL
 * only when memory has run out. The caller frees it. */
char *@NAME@_time(const char *weights, const char *inputs, const char *system, int threads, int warmup, int iterations,
    int *failed);
