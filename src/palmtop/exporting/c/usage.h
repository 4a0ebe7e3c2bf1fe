/* The memory and CPU time in use, from /proc. Each figure is -1 if the system hides it. */
#pragma once

#include "system.h"

/* The number that `format` finds first in a file, at or after the line that holds `after`. -1 if there is none. */
static inline double scan(const char *path, const char *after, const char *format) {
    char line[1024];
    double value = -1;
    FILE *file = fopen(path, "re");
    for (bool reached = false; file && value < 0 && fgets(line, sizeof line, file);)
        if ((reached |= strstr(line, after) != NULL)) sscanf(line, format, &value);
    if (file) fclose(file);
    return value;
}

static inline double peak_kb(void) { return scan("/proc/self/status", "", "VmHWM: %lf"); }
static inline double resident_kb(void) { return scan("/proc/self/status", "", "VmRSS: %lf"); }

static inline double resident_kb_of(const char *file) {
    char *path = realpath(file, (char[4096]){0});
    return path ? scan("/proc/self/smaps", path, "Rss: %lf") : -1;
}

static inline bool reset_peak(void) {
    int file = open("/proc/self/clear_refs", O_WRONLY);
    bool done = write(file, "5", 1) == 1;
    close(file);
    return done;
}

static inline double busy_seconds(void) { /* the CPU time that the whole machine has used */
    char line[1024];
    double ticks[6]; /* user, nice, system, irq, softirq and steal */
    FILE *file = fopen("/proc/stat", "re");
    bool found = file && fgets(line, sizeof line, file) &&
                 sscanf(line, "cpu %lf %lf %lf %*f %*f %lf %lf %lf", ticks, ticks + 1, ticks + 2, ticks + 3, ticks + 4,
                        ticks + 5) == 6;
    if (file) fclose(file);
    return found ? (ticks[0] + ticks[1] + ticks[2] + ticks[3] + ticks[4] + ticks[5]) / 100 : -1;
}
