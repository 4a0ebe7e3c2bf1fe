/* Loads an exported library, runs it on the feeds in a file, and prints what happens. runner.py writes its arguments
 * and its feeds, and reads its lines. It ends when its standard input does, so it never outlives a connection. */
#include "palmtop.h"
#include "system.h"

#include "feeds.h"
#include "usage.h"

/* The positions of the command line's arguments. */
enum { LIBRARY = 1, NAME, WEIGHTS, FEEDS, THREADS, CPUS, OUTPUTS };
enum { WARMUP = OUTPUTS + 1, ITERATIONS, MIN_SECONDS, PERIOD, TRACED, BATCH_SECONDS, OPTIONS };
enum { MAX_BATCH_RUNS = 4096 };

static struct {
    typeof(palmtop_describe) *describe;
    typeof(palmtop_create) *create;
    typeof(palmtop_measure) *measure;
    typeof(palmtop_time_steps) *time_steps;
    typeof(palmtop_read_statistics) *read_statistics;
    typeof(palmtop_destroy) *destroy;
} api;

static char **arguments;
static palmtop_model *model;
static palmtop_error error;
static size_t input_count, output_count, feed_count;
static palmtop_tensor *feeds, *measured;
static palmtop_tensor *outputs; /* their buffers are kept between runs, as an app would keep them */

static double number(int argument) { return strtod(arguments[argument], NULL); }
static double now(void) { return seconds_on(CLOCK_MONOTONIC); }

__attribute__((noreturn)) static void stop(palmtop_status status, const char *cause, const char *detail) {
    printf("palmtop error %d %s", status, cause);
    for (; *detail; detail++) printf("%c", *detail == '\n' ? ' ' : *detail);
    printf("\n");
    fflush(NULL);
    _exit(1);
}

static void check(bool succeeded) {
    if (!succeeded) stop(error.status, "", error.message);
}

static void *allocated(void *memory) {
    if (!memory) stop(PALMTOP_NO_MEMORY, "There is not enough memory for inputs this large. Use a smaller batch.", "");
    return memory;
}

static void *exit_when_input_closes(void *unused) {
    for (char byte; read(0, &byte, 1) > 0;) continue;
    _exit(1);
}

/* Pins this thread, and those that start later, to a list of CPUs. The system refuses if they are offline or barred. */
static void pin(char *list) {
    uint64_t set[16] = {0};
    if (!*list) return;
    for (; *list; list += *list == ',') {
        unsigned long cpu = strtol(list, &list, 10);
        if (cpu < 8 * sizeof set) set[cpu / 64] |= 1ull << cpu % 64;
    }
    printf("palmtop detail pinned=%s\n", sched_setaffinity(0, sizeof set, set) ? "refused" : arguments[CPUS]);
}

static void *find(void *library, const char *verb) {
    char symbol[256];
    snprintf(symbol, sizeof symbol, "%s_%s", arguments[NAME], verb);
    void *function = dlsym(library, symbol);
    if (!function) stop(PALMTOP_UNAVAILABLE, "The model's library lacks ", symbol);
    return function;
}

static void load_library(void) {
    void *library = dlopen(arguments[LIBRARY], RTLD_NOW);
    if (!library) stop(PALMTOP_UNAVAILABLE, "The model's library cannot be loaded: ", dlerror());
    api = (typeof(api)){find(library, "describe"),   find(library, "create"),          find(library, "measure"),
                        find(library, "time_steps"), find(library, "read_statistics"), find(library, "destroy")};
    input_count = api.describe()->input_count;
    output_count = api.describe()->output_count;
}

static void map_feeds(void) {
    int file = open(arguments[FEEDS], O_RDONLY);
    long size = lseek(file, 0, SEEK_END);
    void *mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    if (mapping == MAP_FAILED || !(feed_count = count_feeds(mapping, size)))
        stop(PALMTOP_BAD_INPUT, "The inputs are missing or cut short: ", arguments[FEEDS]);
    feeds = allocated(calloc(feed_count * input_count + 1, sizeof *feeds));
    read_feeds(mapping, feeds, feed_count * input_count);
    outputs = allocated(calloc(output_count + 1, sizeof *outputs));
    measured = allocated(calloc(output_count + 1, sizeof *measured));
}

typedef struct {
    double start, end;
} interval;

static interval run(size_t iteration, double *step_seconds) {
    const palmtop_tensor *inputs = feeds + iteration % feed_count * input_count;
    check(!api.measure(inputs, input_count, measured, output_count, &error));
    for (size_t i = 0; i < output_count; i++) {
        if (measured[i].bytes < outputs[i].bytes) continue;
        free(outputs[i].data);
        /* Aligned to a cache line, as in Python, so that a large output can be written with streaming stores. */
        outputs[i].bytes = measured[i].bytes + 1;
        if (posix_memalign(&outputs[i].data, 64, outputs[i].bytes)) allocated(NULL);
    }
    double start = now();
    check(!api.time_steps(model, inputs, input_count, outputs, output_count, step_seconds, &error));
    return (interval){start, now()};
}

/* Frames come at multiples of the period, and those that come while the model is busy are lost. */
static void await_frame(double origin, double period) {
    if (!period) return;
    double elapsed = now() - origin, rest = ((int64_t)(elapsed / period) + 1) * period - elapsed;
    nanosleep(&(struct timespec){rest, (rest - (long)rest) * 1e9}, NULL);
}

static void timed_runs(void) {
    static interval batch[MAX_BATCH_RUNS];
    const double iterations = number(ITERATIONS), min_seconds = number(MIN_SECONDS), period = number(PERIOD);
    const double batch_seconds = number(BATCH_SECONDS), first_busy = busy_seconds();
    const double first_cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID), origin = now();
    double last_sent = origin;
    for (size_t runs = 0, unsent = 0;; await_frame(origin, period)) {
        interval timed = run(runs++, NULL);
        batch[unsent++] = timed;
        double end = timed.end;
        bool done = runs >= iterations && end - origin >= min_seconds;
        if (!done && end - last_sent < batch_seconds && unsent < MAX_BATCH_RUNS) continue;
        double cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - first_cpu;
        printf("palmtop batch %.9f %.0f %.0f %.2f", cpu, peak_kb(), resident_kb(),
               first_busy < 0 ? -1 : busy_seconds() - first_busy);
        for (size_t i = 0; i < unsent; i++)
            printf(" %.9f %.9f", batch[i].start - origin, batch[i].end - batch[i].start);
        printf("\n");
        fflush(NULL);
        if (done) return;
        unsent = 0;
        last_sent = now();
    }
}

static int print_details(void) {
    palmtop_statistics statistics;
    api.read_statistics(model, &statistics);
    for (char *line = statistics.details, *end; (end = strchr(line, '\n')); line = end + 1)
        printf("palmtop detail %.*s\n", (int)(end - line), line);
    return statistics.steps;
}

static void traced_runs(int steps) {
    double *seconds = allocated(calloc(steps + 1, sizeof *seconds));
    for (int left = number(TRACED); left > 0; left = steps ? left - 1 : 0) {
        if (steps) run(0, seconds);
        printf("palmtop steps");
        for (int step = 0; step < steps; step++) printf(" %.9f", seconds[step]);
        printf("\n");
    }
}

static void *run_on_a_lane(void *count) {
    palmtop_tensor results[output_count + 1];
    palmtop_error failure;
    memset(results, 0, sizeof results); /* the first run allocates them */
    for (int left = *(int *)count; left > 0; left--)
        if (api.time_steps(model, feeds, input_count, results, output_count, NULL, &failure))
            stop(failure.status, "", failure.message);
    for (size_t i = 0; i < output_count; i++) free(results[i].data);
    return NULL;
}

/* Measures the throughput of a backend that runs several calls concurrently. These runs are not among the timed. */
static void concurrent_runs(void) {
    palmtop_statistics statistics;
    api.read_statistics(model, &statistics);
    int runs_per_lane = number(TRACED), started = 0;
    if (statistics.at_once < 2 || !runs_per_lane) return;
    pthread_t lanes[statistics.at_once];
    double start = now();
    while (started < statistics.at_once && !pthread_create(&lanes[started], NULL, run_on_a_lane, &runs_per_lane))
        started++;
    for (int lane = 0; lane < started; lane++) pthread_join(lanes[lane], NULL);
    double rate = started * runs_per_lane / (now() - start);
    printf("palmtop detail batched_rate=%.1f a second, %d at once\n", rate, started);
}

static void print_base64(const uint8_t *data, size_t size) {
    static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char text[4096];
    for (size_t i = 0; i < size;) {
        int length = 0;
        for (; i < size && length < (int)sizeof text; i += 3) {
            uint32_t bits = data[i] << 16 | (i + 1 < size ? data[i + 1] << 8 : 0) | (i + 2 < size ? data[i + 2] : 0);
            for (size_t k = 0; k < 4; k++) text[length++] = i + k <= size ? DIGITS[bits >> (18 - 6 * k) & 63] : '=';
        }
        printf("%.*s", length, text);
    }
}

static void print_outputs(void) {
    for (size_t feed = 0; feed < feed_count; feed++) {
        run(feed, NULL);
        printf("palmtop outputs");
        for (const palmtop_tensor *output = outputs; output < outputs + output_count; output++) {
            printf(" %d,", output->type);
            for (int axis = 0; axis < output->rank; axis++) printf("%lld,", (long long)output->shape[axis]);
            print_base64(output->data, measured[output - outputs].bytes);
        }
        printf("\n");
    }
}

static void follow_schedule(double process_start, double load_seconds) {
    double loading_peak = peak_kb();
    bool was_reset = reset_peak();
    interval first = run(0, NULL);
    printf("palmtop loaded %.9f %.9f %.9f %.0f %d\n", load_seconds, first.end - first.start, first.end - process_start,
           loading_peak, was_reset);
    fflush(NULL);
    double origin = now();
    for (size_t iteration = 0; iteration < number(WARMUP); iteration++) {
        if (iteration) await_frame(origin, number(PERIOD));
        run(iteration, NULL);
    }
    timed_runs();
    traced_runs(print_details());
    concurrent_runs();
}

int main(int count, char **given) {
    double start = now();
    arguments = given;
    if (count < OPTIONS) stop(PALMTOP_BAD_SETTINGS, "This program is started by palmtop.", "");
    pthread_t watcher;
    pthread_create(&watcher, NULL, exit_when_input_closes, NULL);
    pin(arguments[CPUS]);

    double load_start = now();
    load_library();
    const char **options = (const char **)arguments + OPTIONS;
    palmtop_settings settings = {arguments[WEIGHTS], .threads = number(THREADS), .options = options};
    check((model = api.create(&settings, &error)));
    double load_seconds = now() - load_start;
    if (*arguments[FEEDS]) map_feeds(); /* With no feeds, it only prints the details. */
    if (number(OUTPUTS)) {
        print_outputs();
        print_details();
    } else {
        follow_schedule(start, load_seconds);
    }
    double weights_kb = resident_kb_of(arguments[WEIGHTS]);
    api.destroy(model);
    printf("palmtop end %.0f\n", weights_kb);
    return 0;
}
