// NNAPI's objects. Calls must come in the order that its header demands. A fault that no result can report aborts.
//
// NNAPI_DEVICES lists the devices as "name,type,level,trait,trait;...", and the runtime's level is the highest.
// A trait is "-CODE" (lacks an operation), "broken" (fails to compile), "failing" (fails to run), "untimed" or
// "slow=MILLISECONDS". NNAPI_LOG names a file that gets a JSON line for each compilation and execution.
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "stand_in.h"

#define API(name) __attribute__((visibility("default"))) ANeuralNetworks##name
#define REQUIRE(condition, result) if (!(condition)) return refuse(__func__, #condition, result)
#define INSIST(condition) if (!(condition)) refuse(__func__, #condition, 0), abort()
#define GROW(list, count) (list = realloc(list, (count + 1) * sizeof *list), &list[count++])
#define LOG(...)                                                                                                       \
    if (getenv("NNAPI_LOG")) {                                                                                         \
        FILE *f = fopen(getenv("NNAPI_LOG"), "a");                                                                     \
        fprintf(f, __VA_ARGS__);                                                                                       \
        fclose(f);                                                                                                     \
    }

enum { MAX_DEVICES = 8, COPIED_BYTES = 128, TOKEN_BYTES = 32 };
typedef struct { int32_t type; uint32_t rank; const uint32_t *dims; float scale; int32_t zero_point; } OperandType;
typedef struct { char name[64], traits[256]; int type; long long level; } Device;
typedef struct { char *data; size_t size; atomic_int users; } Memory;
typedef enum { UNDEFINED, CONSTANT, INPUT, RESULT } Source;
typedef struct { Tensor tensor; Source source; bool is_output, is_copied; Memory *memory; } Operand;
typedef struct { int code, count; uint32_t *inputs, output; int64_t level; } Operation;
typedef struct {
    Operand *operands;
    Operation *operations;
    uint32_t operand_count, operation_count, *ends[2], end_counts[2];  // the inputs, and the outputs
    bool finished, relaxed, mapped;
    atomic_int users;
} Model;
typedef struct {
    Model *model;
    const Device *devices[MAX_DEVICES];
    int device_count, preference;
    char token[2 * TOKEN_BYTES + 1];
    bool finished, usable;
    atomic_int users;
} Compilation;
typedef struct {
    Compilation *compilation;
    void **buffers[2];
    uint64_t timeout, duration;
    bool measured, started, done;
} Execution;

extern long long runtime_level;

static inline int refuse(const char *function, const char *rule, int result) {
    fprintf(stderr, "%s requires: %s\n", function, rule);
    return result;
}
