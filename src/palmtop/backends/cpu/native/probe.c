/* Detects instruction set extensions. EXTENSIONS is a table from palmtop/backends/cpu/extensions.py. */
#include "cpu.h"

#if defined __x86_64__

#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };

static const struct {
    const char *name;
    unsigned leaf, subleaf, word, bit, saved;
} FEATURES[] = EXTENSIONS;

static unsigned cpuid(unsigned leaf, unsigned subleaf, unsigned word) {
    unsigned words[4] = {0}; /* they stay zero if the processor lacks this leaf */
    __get_cpuid_count(leaf, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]);
    return words[word];
}

static bool is_present(size_t i) {
    unsigned saved = 0, high;
    if (cpuid(1, 0, ECX) & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    if (FEATURES[i].subleaf && FEATURES[i].subleaf > cpuid(FEATURES[i].leaf, 0, EAX)) return false;
    unsigned word = cpuid(FEATURES[i].leaf, FEATURES[i].subleaf, FEATURES[i].word);
    return word >> FEATURES[i].bit & 1 && (saved & FEATURES[i].saved) == FEATURES[i].saved;
}

#else

static const struct {
    const char *name;
    unsigned long entry, bits;
    const char *on_apple;
} FEATURES[] = EXTENSIONS;

#ifdef __APPLE__
static bool is_present(size_t i) { return !FEATURES[i].bits || system_number(FEATURES[i].on_apple); }
#else
/* This chip's kernel reports the features of its small cores, which its big ones lack. */
static bool is_exynos_9810(void) {
    char chip[92] = ""; /* PROP_VALUE_MAX */
    int (*property)(const char *, char *) = dlsym(NULL, "__system_property_get");
    if (property) property("ro.arch", chip);
    return !strncmp(chip, "exynos9810", 10);
}

static bool is_present(size_t i) {
    unsigned long bits = FEATURES[i].bits;
    return !bits || ((getauxval(FEATURES[i].entry) & bits) == bits && !is_exynos_9810());
}
#endif

#endif

bool palmtop_has_feature(const char *name) {
    for (size_t i = 0; i < sizeof FEATURES / sizeof *FEATURES; i++)
        if (!strcmp(FEATURES[i].name, name)) return is_present(i);
    return false;
}
