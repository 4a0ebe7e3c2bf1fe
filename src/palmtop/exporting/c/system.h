/* Declares everything that palmtop's C calls in the C library, so that no SDK is needed. The declarations are valid
 * for 64-bit glibc, musl, bionic and Darwin. toolchain.py makes link-time stubs from those that start a line. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct FILE FILE;
typedef uintptr_t pthread_t;
typedef struct { _Alignas(16) char opaque[64]; } pthread_mutex_t; /* Darwin's is the largest */
typedef struct { _Alignas(16) char opaque[64]; } pthread_cond_t;
struct timespec { long tv_sec, tv_nsec; };

enum { PROT_READ = 1, PROT_WRITE = 2, MAP_SHARED = 1, MAP_PRIVATE = 2, MADV_DONTNEED = 4 };
enum { O_RDONLY = 0, O_WRONLY = 1, SEEK_SET = 0, SEEK_END = 2, RTLD_NOW = 2 };
#define MAP_FAILED ((void *)-1)
#ifdef __APPLE__
enum { MAP_ANONYMOUS = 0x1000, O_NONBLOCK = 4, O_CLOEXEC = 0x1000000 };
enum { CLOCK_UPTIME_RAW = 8, CLOCK_PROCESS_CPUTIME_ID = 12 };
#define CLOCK_MONOTONIC CLOCK_UPTIME_RAW /* Darwin's CLOCK_MONOTONIC counts whole microseconds */
#else
enum { MAP_ANONYMOUS = 0x20, O_NONBLOCK = 0x800, O_CLOEXEC = 0x80000, MADV_HUGEPAGE = 14 };
enum { CLOCK_MONOTONIC = 1, CLOCK_PROCESS_CPUTIME_ID = 2 };
#endif

#pragma GCC visibility push(default)

void *malloc(size_t);
void *calloc(size_t, size_t);
int posix_memalign(void **, size_t, size_t);
void *realloc(void *, size_t);
void free(void *);
void qsort(void *, size_t, size_t, int (*)(const void *, const void *));
void _exit(int) __attribute__((noreturn));
char *getenv(const char *);

void *memcpy(void *, const void *, size_t);
void *memmove(void *, const void *, size_t);
void *memset(void *, int, size_t);
int memcmp(const void *, const void *, size_t);
size_t strlen(const char *);
int strcmp(const char *, const char *);
int strncmp(const char *, const char *, size_t);
char *strchr(const char *, int);
char *strrchr(const char *, int);
char *strstr(const char *, const char *);
long strtol(const char *, char **, int);
double strtod(const char *, char **);
int snprintf(char *, size_t, const char *, ...) __attribute__((format(printf, 3, 4)));
int vsnprintf(char *, size_t, const char *, va_list);
int sscanf(const char *, const char *, ...);

FILE *fopen(const char *, const char *);
char *fgets(char *, int, FILE *);
size_t fwrite(const void *, size_t, size_t, FILE *);
int fclose(FILE *);
int printf(const char *, ...) __attribute__((format(printf, 1, 2)));
int fflush(FILE *);

int open(const char *, int, ...);
long read(int, void *, size_t);
long write(int, const void *, size_t);
long lseek(int, long, int);
int close(int);
char *realpath(const char *, char *);
void *mmap(void *, size_t, int, int, int, long);
int munmap(void *, size_t);
int madvise(void *, size_t, int);

int getpid(void);
int clock_gettime(int, struct timespec *);
int nanosleep(const struct timespec *, struct timespec *);
int sched_yield(void);

int pthread_create(pthread_t *, const void *, void *(*)(void *), void *);
int pthread_join(pthread_t, void **);
int pthread_mutex_init(pthread_mutex_t *, const void *);
int pthread_mutex_lock(pthread_mutex_t *);
int pthread_mutex_unlock(pthread_mutex_t *);
int pthread_mutex_destroy(pthread_mutex_t *);
int pthread_cond_init(pthread_cond_t *, const void *);
int pthread_cond_wait(pthread_cond_t *, pthread_mutex_t *);
int pthread_cond_signal(pthread_cond_t *);
int pthread_cond_broadcast(pthread_cond_t *);
int pthread_cond_destroy(pthread_cond_t *);

void *dlopen(const char *, int);
void *dlsym(void *, const char *);
char *dlerror(void);

#ifdef __APPLE__
int sysctlbyname(const char *, void *, size_t *, void *, size_t);
#else
unsigned long getauxval(unsigned long);
int sched_getaffinity(int, size_t, void *);
int sched_setaffinity(int, size_t, const void *);
#endif

/* For start.c: bionic has the first, and the other C libraries of Linux the second. */
void __libc_init(void *, void (*)(void), int (*)(int, char **), void *);
int __libc_start_main(int (*)(int, char **), int, char **, void *, void *, void *, void *);

#pragma GCC visibility pop

static inline double seconds_on(int clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

#ifdef __APPLE__
static inline int system_number(const char *name) { /* 0 if this system does not know it */
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) ? 0 : value;
}
#endif
