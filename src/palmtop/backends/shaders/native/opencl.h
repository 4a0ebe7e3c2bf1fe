/* The plan that backends/shaders/plan.py describes, and the part of OpenCL 1.2 that replays it. */
#pragma once

#include "runtime.h"

typedef struct { const char *name; size_t threads; } shader;
typedef struct { int bytes; size_t weights_offset, weights_length; } buffer;
typedef struct { int shader, buffer_count, buffers[MAX_BINDINGS], groups[2]; } dispatch;
typedef struct { int buffer, bytes, row_bytes; } port;
typedef struct { const char *indices, *table; } lookup;
typedef struct { uint32_t kind, lookup; int64_t index; uint32_t rows; } __attribute__((packed)) fault;

#define LIST(type) struct { const type *at; int count; }
typedef struct {
    LIST(size_step) sizes;
    LIST(int) uniform;
    LIST(shader) shaders;
    LIST(buffer) buffers;
    LIST(dispatch) dispatches;
    LIST(port) inputs, outputs;
    LIST(lookup) lookups;
    const char *source; /* the source of all the shaders */
    size_t uniform_bytes;
    int fault, batch; /* `batch` is -1 if the model cannot be run in slices */
} plan;

const plan *palmtop_opencl_plan(void);

typedef void *handle; /* any OpenCL object */

enum {
    CL_MEM_OBJECT_ALLOCATION_FAILURE = -4, CL_OUT_OF_HOST_MEMORY = -6,
    CL_DEVICE_TYPE_CPU = 2, CL_DEVICE_TYPE_ALL = 0xFFFFFFFFu,
    CL_DEVICE_TYPE = 0x1000, CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010, CL_DEVICE_NAME = 0x102B, CL_DRIVER_VERSION = 0x102D,
    CL_MEM_READ_WRITE = 1, CL_MEM_READ_ONLY = 4, CL_MEM_ALLOC_HOST_PTR = 16,
    CL_QUEUE_PROFILING_ENABLE = 2, CL_PROGRAM_BINARY_SIZES = 0x1165, CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_PROFILING_COMMAND_START = 0x1282, CL_PROFILING_COMMAND_END = 0x1283,
};

#define OPENCL_FUNCTIONS(F)                                                                                          \
    F(int, GetPlatformIDs, unsigned, handle *, unsigned *)                                                           \
    F(int, GetDeviceIDs, handle, uint64_t, unsigned, handle *, unsigned *)                                           \
    F(int, GetDeviceInfo, handle, unsigned, size_t, void *, size_t *)                                                \
    F(handle, CreateContext, const intptr_t *, unsigned, const handle *, void *, void *, int *)                      \
    F(handle, CreateCommandQueue, handle, handle, uint64_t, int *)                                                   \
    F(handle, CreateBuffer, handle, uint64_t, size_t, void *, int *)                                                 \
    F(handle, CreateProgramWithSource, handle, unsigned, const char **, const size_t *, int *)                       \
    F(handle, CreateProgramWithBinary, handle, unsigned, const handle *, const size_t *, const char **, int *,       \
      int *)                                                                                                         \
    F(int, GetProgramInfo, handle, unsigned, size_t, void *, size_t *)                                               \
    F(int, BuildProgram, handle, unsigned, const handle *, const char *, void *, void *)                             \
    F(int, GetProgramBuildInfo, handle, handle, unsigned, size_t, void *, size_t *)                                  \
    F(handle, CreateKernel, handle, const char *, int *)                                                             \
    F(int, SetKernelArg, handle, unsigned, size_t, const void *)                                                     \
    F(int, EnqueueWriteBuffer, handle, handle, unsigned, size_t, size_t, const void *, unsigned, void *, handle *)   \
    F(int, EnqueueReadBuffer, handle, handle, unsigned, size_t, size_t, void *, unsigned, void *, handle *)          \
    F(int, EnqueueNDRangeKernel, handle, handle, unsigned, void *, const size_t *, const size_t *, unsigned, void *, \
      handle *)                                                                                                      \
    F(int, GetEventProfilingInfo, handle, unsigned, size_t, void *, size_t *)                                        \
    F(int, Finish, handle)                                                                                           \
    F(int, ReleaseEvent, handle)                                                                                     \
    F(int, ReleaseKernel, handle)                                                                                    \
    F(int, ReleaseProgram, handle)                                                                                   \
    F(int, ReleaseMemObject, handle)                                                                                 \
    F(int, ReleaseCommandQueue, handle)                                                                              \
    F(int, ReleaseContext, handle)

typedef struct {
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
    OPENCL_FUNCTIONS(DECLARE)
    handle device;
    char name[256], version[256];
    bool software;
    uint64_t largest_buffer;
} driver;

/* Loads a driver and picks a device, GPUs first. `wanted` is empty, "gpu", "cpu" or part of a device's name. */
palmtop_status palmtop_opencl_find(driver *cl, const char *wanted, palmtop_error *error);

/* Builds the plan's kernels, or fills the error and returns NULL. `origin` says whether they came from the cache. */
handle palmtop_opencl_program(const driver *cl, handle context, const char *cache_dir, const char **origin,
                              palmtop_error *error);
