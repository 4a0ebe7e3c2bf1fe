/* Builds the kernels. That takes a phone's driver seconds, so its binary is kept in `cache_dir` if there is one.
 *
 * The file holds a digest of the binary and the driver's identity, and then the binary. A file that was cut short, or
 * that another driver made, fails that check and is replaced. */
#include "opencl.h"

enum { DIGEST_BYTES = sizeof(uint64_t), MAX_PATH_BYTES = 4096 };

static uint64_t digest_of(const driver *cl, const char *binary, size_t bytes) {
    uint64_t parts[] = {palmtop_checksum(cl->name, strlen(cl->name), false),
                        palmtop_checksum(cl->version, strlen(cl->version), false),
                        palmtop_checksum(binary, bytes, false)};
    return palmtop_checksum(parts, sizeof parts, false);
}

static handle read_program(const driver *cl, handle context, const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return NULL;
    long length = lseek(file, 0, SEEK_END);
    char *stored = length > DIGEST_BYTES && !lseek(file, 0, SEEK_SET) ? malloc(length) : NULL;
    handle program = NULL;
    if (stored && read(file, stored, length) == length &&
        *(uint64_t *)stored == digest_of(cl, stored + DIGEST_BYTES, length - DIGEST_BYTES))
        program = cl->CreateProgramWithBinary(context, 1, &cl->device, &(size_t){length - DIGEST_BYTES},
                                              &(const char *){stored + DIGEST_BYTES}, NULL, NULL);
    free(stored);
    close(file);
    if (program && cl->BuildProgram(program, 1, &cl->device, "-w", NULL, NULL)) {
        cl->ReleaseProgram(program);
        return NULL;
    }
    return program;
}

static bool write_program(const driver *cl, handle program, const char *path) {
    size_t bytes = 0;
    cl->GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
    char *stored = bytes ? malloc(DIGEST_BYTES + bytes) : NULL;
    bool written = stored && !cl->GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof stored,
                                                 &(char *){stored + DIGEST_BYTES}, NULL);
    FILE *file = written ? fopen(path, "we") : NULL;
    if (file) {
        *(uint64_t *)stored = digest_of(cl, stored + DIGEST_BYTES, bytes);
        written = fwrite(stored, DIGEST_BYTES + bytes, 1, file);
    }
    free(stored);
    return file && !fclose(file) && written;
}

static handle compile(const driver *cl, handle context, palmtop_error *error) {
    const char *source = palmtop_opencl_plan()->source;
    handle program = cl->CreateProgramWithSource(context, 1, &source, NULL, NULL);
    if (!program) {
        palmtop_no_memory(error);
        return NULL;
    }
    if (!cl->BuildProgram(program, 1, &cl->device, "-w", NULL, NULL)) return program;
    size_t length = 0;
    cl->GetProgramBuildInfo(program, cl->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &length);
    char *log = calloc(length + 1, 1);
    if (log) cl->GetProgramBuildInfo(program, cl->device, CL_PROGRAM_BUILD_LOG, length, log, NULL);
    palmtop_fail(error, PALMTOP_UNAVAILABLE, "The OpenCL driver of %s refused the kernels. Use the cpu backend. %s",
                 cl->name, log ? log : "");
    free(log);
    cl->ReleaseProgram(program);
    return NULL;
}

handle palmtop_opencl_program(const driver *cl, handle context, const char *cache_dir, const char **origin,
                              palmtop_error *error) {
    const char *source = palmtop_opencl_plan()->source;
    unsigned long long key = palmtop_checksum(source, strlen(source), false);
    char path[MAX_PATH_BYTES];
    bool uses_cache =
        *cache_dir && snprintf(path, sizeof path, "%s/palmtop-%016llx.opencl", cache_dir, key) < MAX_PATH_BYTES;
    handle program = uses_cache ? read_program(cl, context, path) : NULL;
    if (program) {
        *origin = "from cache_dir";
        return program;
    }
    if (!(program = compile(cl, context, error))) return NULL;
    bool as_asked = !*cache_dir || (uses_cache && write_program(cl, program, path));
    *origin = as_asked ? "compiled" : "compiled, and not kept: cache_dir cannot be written";
    return program;
}
