/* Counts the fast cores as palmtop.hardware does. SLOW_CORES, FAST_CORES and SLOW_CAPACITY come from its tables. */
#include "api.h"

#ifdef __APPLE__

core_counts palmtop_count_cores(void) {
    int usable = max(system_number("hw.logicalcpu"), 1), fast = system_number("hw.perflevel0.physicalcpu");
    return (core_counts){fast ? fast : usable, usable};
}

#else

enum { MAX_CPUS = 1024, LINE = 512 };
#define CPU "/sys/devices/system/cpu/cpu%d/"

typedef struct {
    uint64_t words[MAX_CPUS / 64];
} cpu_set;

static bool has(const cpu_set *set, long cpu) { return cpu < MAX_CPUS && set->words[cpu / 64] >> cpu % 64 & 1; }

/* The first line of a file, which is empty if the file cannot be read. */
__attribute__((format(printf, 2, 3))) static char *first_line(char line[LINE], const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(line, LINE, format, values);
    va_end(values);
    FILE *file = fopen(line, "re");
    if (!file || !fgets(line, LINE, file)) *line = 0;
    if (file) fclose(file);
    return line;
}

/* The first of the `allowed` CPUs, from `start` on, in a list such as 0-2,8. -1 if there is none. */
static long first_listed(char *list, const cpu_set *allowed, long start) {
    while (*list >= '0' && *list <= '9') {
        long first = strtol(list, &list, 10), last = *list == '-' ? strtol(list + 1, &list, 10) : first;
        for (long cpu = max(first, start); cpu <= last; cpu++)
            if (has(allowed, cpu)) return cpu;
        list += *list == ',';
    }
    return -1;
}

/* Each Arm core's implementer and part, as in 0x41d03. */
static void read_designs(int designs[MAX_CPUS]) {
    char line[LINE];
    unsigned cpu = 0, implementer = 0, part;
    FILE *file = fopen("/proc/cpuinfo", "re");
    while (file && fgets(line, LINE, file)) {
        sscanf(line, "processor : %u", &cpu);
        sscanf(line, "CPU implementer : %x", &implementer);
        if (sscanf(line, "CPU part : %x", &part) == 1 && cpu < MAX_CPUS) designs[cpu] = implementer << 12 | part;
    }
    if (file) fclose(file);
}

static bool is_among(int design, const int *designs) {
    while (*designs && *designs != design) designs++;
    return *designs;
}

static bool is_slow(int cpu, int design, const cpu_set *allowed) {
    char line[LINE];
    if (!design) return first_listed(first_line(line, "/sys/devices/cpu_atom/cpus"), allowed, cpu) == cpu;
    if (is_among(design, (int[]){SLOW_CORES, 0})) return true;
    if (is_among(design, (int[]){FAST_CORES, 0})) return false;
    long capacity = strtol(first_line(line, CPU "cpu_capacity", cpu), NULL, 10);
    return capacity > 0 && capacity < SLOW_CAPACITY;
}

/* How many whole CPUs' time a control group allows. Version 2 writes no limit as "max", version 1 as -1. */
static int group_quota(const char *group) {
    char line[LINE], *rest;
    long quota = strtol(first_line(line, "/sys/fs/cgroup%s/cpu.max", group), &rest, 10);
    long period = strtol(rest, NULL, 10);
    if (quota <= 0) {
        quota = strtol(first_line(line, "/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us", group), NULL, 10);
        period = strtol(first_line(line, "/sys/fs/cgroup/cpu%s/cpu.cfs_period_us", group), NULL, 10);
    }
    return quota > 0 && period > 0 ? max(quota / period, 1) : MAX_CPUS;
}

/* The CPU quota of this process: the smallest of its control group's and that group's ancestors'. */
static int quota(void) {
    char line[LINE], *cut;
    int smallest = group_quota("");
    FILE *file = fopen("/proc/self/cgroup", "re");
    while (file && fgets(line, LINE, file)) {
        char *group = strchr(line, '/');
        if (!group || !(strstr(line, "::") || strstr(line, "cpu:") || strstr(line, "cpu,"))) continue;
        for (cut = strchr(group, '\n'); cut && cut > group; cut = strrchr(group, '/')) {
            *cut = 0;
            smallest = min(smallest, group_quota(group));
        }
    }
    if (file) fclose(file);
    return smallest;
}

core_counts palmtop_count_cores(void) {
    char line[LINE];
    cpu_set allowed = {{1}};
    int designs[MAX_CPUS] = {0}, usable = 0, fast = 0, fastest_slow = 0; /* slow cores at the top clock */
    long top_khz = -1;
    sched_getaffinity(0, sizeof allowed, &allowed);
    read_designs(designs);
    for (int cpu = 0; cpu < MAX_CPUS; cpu++) {
        if (!has(&allowed, cpu)) continue;
        usable++;
        long sibling = first_listed(first_line(line, CPU "topology/thread_siblings_list", cpu), &allowed, 0);
        if (sibling >= 0 && sibling < cpu) continue; /* a second hardware thread */
        if (!is_slow(cpu, designs[cpu], &allowed)) {
            fast++;
            continue;
        }
        long khz = strtol(first_line(line, CPU "cpufreq/cpuinfo_max_freq", cpu), NULL, 10);
        fastest_slow = khz > top_khz ? 1 : fastest_slow + (khz == top_khz);
        top_khz = max(top_khz, khz);
    }
    int max_cpus = quota();
    return (core_counts){min(fast ? fast : fastest_slow, max_cpus), min(usable, max_cpus)};
}

#endif
