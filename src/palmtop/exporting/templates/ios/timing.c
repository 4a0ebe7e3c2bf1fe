/* Times the model on an iPhone, and writes a report in palmtop's JSON format. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "@NAME@.h"
#include "@NAME@_timing.h"
#include "feeds.h"

#ifdef __APPLE__
#include <TargetConditionals.h>
#define WALL_CLOCK CLOCK_UPTIME_RAW
#else
#define WALL_CLOCK CLOCK_MONOTONIC
#endif

static const char CONFIG[] = @CONFIG@;

typedef struct {
    int warmup, iterations;
    double first_run, cpu, elapsed, *latencies; /* in milliseconds */
    palmtop_statistics statistics;
} timings;

static double milliseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
}

/* Reads the file of inputs. Returns NULL if it is missing or cut short. */
static void *read_inputs(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    size_t size = fseek(file, 0, SEEK_END) ? 0 : (size_t)ftell(file);
    rewind(file);
    void *content = malloc(size);
    int whole = content && count_feeds(content, fread(content, 1, size, file));
    fclose(file);
    if (!whole) free(content);
    return whole ? content : NULL;
}

static palmtop_status time_runs(palmtop_model *model, const void *feed, timings *timed, palmtop_error *error) {
    size_t input_count = @NAME@_describe()->input_count, output_count = @NAME@_describe()->output_count;
    palmtop_tensor inputs[input_count + 1], outputs[output_count];
    memset(outputs, 0, sizeof outputs); /* the first run allocates them, and the others write over them */
    read_feeds(feed, inputs, input_count);
    palmtop_status status = PALMTOP_OK;
    double origin = 0, first_cpu = 0;
    for (int run = -timed->warmup - 1; run < timed->iterations && !status; run++) {
        if (run == 0) { /* the negative runs are the first run and the warm-up */
            origin = milliseconds(WALL_CLOCK);
            first_cpu = milliseconds(CLOCK_PROCESS_CPUTIME_ID);
        }
        double start = milliseconds(WALL_CLOCK);
        status = @NAME@_run(model, inputs, input_count, outputs, output_count, error);
        double latency = milliseconds(WALL_CLOCK) - start;
        if (run == -timed->warmup - 1) timed->first_run = latency;
        if (run >= 0) timed->latencies[run] = latency;
    }
    timed->cpu = milliseconds(CLOCK_PROCESS_CPUTIME_ID) - first_cpu;
    timed->elapsed = milliseconds(WALL_CLOCK) - origin;
    @NAME@_read_statistics(model, &timed->statistics);
    for (size_t i = 0; i < output_count; i++) free(outputs[i].data);
    return status;
}

static void quote(FILE *out, const char *text, size_t length) {
    fputc('"', out);
    for (const unsigned char *c = (const unsigned char *)text; length--; c++)
        fprintf(out, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
    fputc('"', out);
}

/* Writes a number with no decimal point, which an app's locale might turn into a comma. */
static void number(FILE *out, const char *before, double value) { fprintf(out, "%s%.0fe-6", before, value * 1e6); }

static int ascending(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

/* Interpolates between the two nearest values, as palmtop's other reports do. */
static double percentile(const double *sorted, int count, double percent) {
    double position = percent / 100 * (count - 1), below = sorted[(int)position];
    return below + (position - (int)position) * (sorted[(int)ceil(position)] - below);
}

static void write_latencies(FILE *out, double *latencies, int count) {
    double mean = 0, squares = 0;
    for (int i = 0; i < count; i++) mean += latencies[i] / count;
    for (int i = 0; i < count; i++) squares += (latencies[i] - mean) * (latencies[i] - mean);
    for (int i = 0; i < count; i++) number(out, i ? ", " : "\"latencies_ms\": [", latencies[i]);
    qsort(latencies, (size_t)count, sizeof *latencies, ascending);
    number(out, "],\n\"avg_latency_ms\": ", mean);
    number(out, ",\n\"stdev_latency_ms\": ", sqrt(squares / (count - 1)));
    number(out, ",\n\"min_latency_ms\": ", latencies[0]);
    number(out, ",\n\"median_latency_ms\": ", percentile(latencies, count, 50));
    number(out, ",\n\"p90_latency_ms\": ", percentile(latencies, count, 90));
    number(out, ",\n\"p95_latency_ms\": ", percentile(latencies, count, 95));
    number(out, ",\n\"p99_latency_ms\": ", percentile(latencies, count, 99));
    number(out, ",\n\"max_latency_ms\": ", latencies[count - 1]);
    number(out, ",\n\"throughput_ops_per_sec\": ", 1000 / mean);
    fprintf(out, ",\n\"total_operations\": %d,\n", count);
}

static void write_machine(FILE *out, const char *system) {
    struct utsname names;
    uname(&names);
#if TARGET_OS_SIMULATOR
    const char *device = "iOS simulator", *platform = "null", *architecture = "aarch64";
#elif TARGET_OS_IPHONE /* where `machine` is the model, such as iPhone16,1 */
    const char *device = names.machine, *platform = "\"ios\"", *architecture = "aarch64";
#else
    const char *device = "local", *platform = "null", *architecture = names.machine;
#endif
    fprintf(out, "\"measured_on\": {\"device\": \"%s\", \"processor\": \"%s\", \"platform\": %s, ", device,
            names.machine, platform);
    fprintf(out, "\"architecture\": \"%s\", \"usable_cpus\": %ld, ", architecture, sysconf(_SC_NPROCESSORS_ONLN));
    fprintf(out, "\"python_version\": null, \"palmtop_version\": \"@VERSION@\", \"system\": ");
    quote(out, system, strlen(system));
    fprintf(out, "},\n");
}

static void write_report(FILE *out, timings *timed, const char *system) {
    const palmtop_statistics *statistics = &timed->statistics;
    fprintf(out, "{\n\"schema_version\": 1,\n\"created_at\": %lld,\n", (long long)time(NULL));
    fprintf(out, "\"config\": {%s, \"threads\": %d, \"num_iterations\": %d, \"warmup_iterations\": %d},\n", CONFIG,
            statistics->threads, timed->iterations, timed->warmup);
    write_machine(out, system);
    fprintf(out, "\"backend_details\": {");
    for (const char *line = statistics->details, *end; (end = strchr(line, '\n')); line = end + 1) {
        const char *value = strchr(line, '=') + 1;
        fprintf(out, "%s", line == statistics->details ? "" : ", ");
        quote(out, line, (size_t)(value - 1 - line));
        fprintf(out, ": ");
        quote(out, value, (size_t)(end - value));
    }
    fprintf(out, "},\n");
    write_latencies(out, timed->latencies, timed->iterations);
    number(out, "\"cpu_usage_percent\": ", 100 * timed->cpu / timed->elapsed);
    number(out, ",\n\"startup\": {\"compile_ms\": null, \"from_cache\": true, \"load_ms\": ",
           statistics->load_seconds * 1e3);
    number(out, ", \"first_run_ms\": ", timed->first_run);
    number(out, ", \"process_start_to_first_result_ms\": ", statistics->load_seconds * 1e3 + timed->first_run);
    fprintf(out, "},\n\"peak_memory_mb\": null,\n\"memory\": {\"compiling_peak_mb\": null, \"loading_peak_mb\": null, "
                 "\"running_peak_mb\": null, \"budget_mb\": @BUDGET@, \"within_budget\": null},\n"
                 "\"agreement\": null,\n\"recommendations\": [],\n\"not_measured\": {"
                 "\"peak_memory_mb\": \"the process is shared with the app and with XCTest\", "
                 "\"startup.compile_ms\": \"the model was compiled when it was exported\", "
                 "\"agreement\": \"it is in the export's palmtop-export.json\"}\n}\n");
}

char *@NAME@_time(const char *weights, const char *inputs, const char *system, int threads, int warmup, int iterations,
    int *failed) {
    *failed = 1;
    if (warmup < 0 || iterations < 2) return strdup("Time 2 or more runs, after 0 or more to warm up.");
    palmtop_error error = {PALMTOP_BAD_INPUT, "The inputs to time cannot be read."};
    timings timed = {warmup, iterations, .latencies = calloc((size_t)iterations, sizeof(double))};
    void *feed = timed.latencies ? read_inputs(inputs) : NULL;
    palmtop_model *model = feed ? @NAME@_create(&(palmtop_settings){weights, .threads = threads}, &error) : NULL;
    char *text = NULL;
    size_t length;
    FILE *out;
    if (!model || time_runs(model, feed, &timed, &error)) {
        text = strdup(error.message);
    } else if ((out = open_memstream(&text, &length))) {
        write_report(out, &timed, system);
        *failed = fclose(out) != 0;
    }
    @NAME@_destroy(model);
    free(feed);
    free(timed.latencies);
    return text;
}
