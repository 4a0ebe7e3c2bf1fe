/* What this processor can do, and its system allows. */
#include "cpu.h"

#if defined __x86_64__

#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
enum { YMM = 0x6, ZMM = 0xe6 }; /* registers that the system must save, as XCR0 lists them */

static const struct {
    const char *name;
    unsigned leaf, subleaf, word, bit, saved;
} FEATURES[] = {
    {"sse4.2", 1, 0, ECX, 20, 0},       {"fma", 1, 0, ECX, 12, YMM},        {"f16c", 1, 0, ECX, 29, YMM},
    {"avx2", 7, 0, EBX, 5, YMM},        {"avxvnni", 7, 1, EAX, 4, YMM},     {"avx512f", 7, 0, EBX, 16, ZMM},
    {"avx512dq", 7, 0, EBX, 17, ZMM},   {"avx512bw", 7, 0, EBX, 30, ZMM},   {"avx512vl", 7, 0, EBX, 31, ZMM},
    {"avx512vnni", 7, 0, ECX, 11, ZMM}, {"avx512bf16", 7, 1, EAX, 5, ZMM},
};

static unsigned identify(unsigned leaf, unsigned subleaf, unsigned word) {
    unsigned words[4] = {0}; /* and stay so if the leaf is beyond the last */
    __get_cpuid_count(leaf, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]);
    return words[word];
}

static bool is_present(size_t i) {
    unsigned saved = 0, high;
    if (identify(1, 0, ECX) & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    if (FEATURES[i].subleaf && FEATURES[i].subleaf > identify(FEATURES[i].leaf, 0, EAX)) return false;
    unsigned word = identify(FEATURES[i].leaf, FEATURES[i].subleaf, FEATURES[i].word);
    return word >> FEATURES[i].bit & 1 && (saved & FEATURES[i].saved) == FEATURES[i].saved;
}

#else

enum { AT_HWCAP = 16, AT_HWCAP2 = 26 };

static const struct {
    const char *name;
    unsigned long entry, bits; /* of Linux's asm/hwcap.h */
    const char *on_apple;
} FEATURES[] = {
    {"neon"},
    {"fullfp16", AT_HWCAP, 1 << 9 | 1 << 10, "hw.optional.arm.FEAT_FP16"},
    {"dotprod", AT_HWCAP, 1 << 20, "hw.optional.arm.FEAT_DotProd"},
    {"fp16fml", AT_HWCAP, 1 << 23, "hw.optional.arm.FEAT_FHM"},
    {"i8mm", AT_HWCAP2, 1 << 13, "hw.optional.arm.FEAT_I8MM"},
    {"bf16", AT_HWCAP2, 1 << 14, "hw.optional.arm.FEAT_BF16"},
};

#ifdef __APPLE__
static bool is_present(size_t i) { return !FEATURES[i].on_apple || system_number(FEATURES[i].on_apple); }
#else
/* Its kernel reports the features of its small cores, which its big ones lack. */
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
