/* Loads the device's OpenCL driver at run time, since no Android SDK has one to link against. */
#include "opencl.h"

enum { MAX_FOUND = 16 };

static const char *const libraries[] = {LIBRARIES};

/* A driver is never unloaded: its threads may outlive a context. */
static bool load(driver *cl, const char *path) {
    void *library = dlopen(path, RTLD_NOW);
#define FIND(result, name, ...) &&(cl->name = dlsym(library, "cl" #name))
    return library OPENCL_FUNCTIONS(FIND);
}

static void describe(driver *cl, handle device) {
    uint64_t type = 0;
    cl->device = device;
    cl->GetDeviceInfo(device, CL_DEVICE_TYPE, sizeof type, &type, NULL);
    cl->GetDeviceInfo(device, CL_DEVICE_NAME, sizeof cl->name - 1, cl->name, NULL);
    cl->GetDeviceInfo(device, CL_DRIVER_VERSION, sizeof cl->version - 1, cl->version, NULL);
    cl->GetDeviceInfo(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof cl->largest_buffer, &cl->largest_buffer, NULL);
    cl->software = type & CL_DEVICE_TYPE_CPU;
}

static void copy_lower_case(char *to, const char *from, size_t capacity) {
    snprintf(to, capacity, "%s", from);
    for (; *to; to++)
        if (*to >= 'A' && *to <= 'Z') *to += 'a' - 'A';
}

static bool matches(const driver *cl, const char *wanted) {
    char name[sizeof cl->name], part[sizeof cl->name];
    copy_lower_case(name, cl->name, sizeof name);
    copy_lower_case(part, wanted, sizeof part);
    if (!strcmp(part, "cpu")) return cl->software;
    if (!strcmp(part, "gpu")) return !cl->software;
    return strstr(name, part);
}

static bool choose(driver *cl, const char *wanted, bool software) {
    handle platforms[MAX_FOUND], devices[MAX_FOUND];
    unsigned platform_count = 0, device_count = 0;
    if (cl->GetPlatformIDs(MAX_FOUND, platforms, &platform_count)) return false;
    for (unsigned i = 0; i < platform_count && i < MAX_FOUND; i++) {
        if (cl->GetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MAX_FOUND, devices, &device_count)) continue;
        for (unsigned j = 0; j < device_count && j < MAX_FOUND; j++) {
            describe(cl, devices[j]);
            if (cl->software == software && matches(cl, wanted)) return true;
        }
    }
    return false;
}

palmtop_status palmtop_opencl_find(driver *cl, const char *wanted, palmtop_error *error) {
    for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++)
        if (load(cl, libraries[i]) && (choose(cl, wanted, false) || choose(cl, wanted, true))) return PALMTOP_OK;
    if (cl->device)
        return palmtop_fail(error, PALMTOP_UNAVAILABLE, "No OpenCL device matches '%s'. One here is called '%s'.",
                            wanted, cl->name);
    return palmtop_fail(error, PALMTOP_UNAVAILABLE,
                        "This device has no OpenCL driver that can be loaded. Use the cpu backend. An Android app "
                        "must name libOpenCL.so in its manifest's uses-native-library.");
}
