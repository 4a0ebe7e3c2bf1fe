/* Opens NNAPI, lists its devices, and reads the options, which an app may have changed since Python checked them. */
#include "nnapi.h"

const char *const NNAPI_PREFERENCES[] = {"low-power", "single", "sustained", "auto", NULL};
const char *const NNAPI_TYPES[] = {"unknown", "other", "cpu", "gpu", "npu", NULL};

palmtop_status nnapi_failure(int result, const char *attempt, const device *device, palmtop_error *error) {
    static const char *const RESULTS[] = {
        "", "OUT_OF_MEMORY", "INCOMPLETE", "UNEXPECTED_NULL", "BAD_DATA", "OP_FAILED", "BAD_STATE", "UNMAPPABLE",
        "OUTPUT_INSUFFICIENT_SIZE", "UNAVAILABLE_DEVICE", "MISSED_DEADLINE_TRANSIENT", "MISSED_DEADLINE_PERSISTENT",
        "RESOURCE_EXHAUSTED_TRANSIENT", "RESOURCE_EXHAUSTED_PERSISTENT", "DEAD_OBJECT",
    };
    if (!result) return PALMTOP_OK;
    bool is_late = result == MISSED_DEADLINE_TRANSIENT || result == MISSED_DEADLINE_PERSISTENT;
    return palmtop_fail(
        error, result == OUT_OF_MEMORY ? PALMTOP_NO_MEMORY : PALMTOP_UNAVAILABLE, "NNAPI failed to %s%s%s: %s (%d). %s",
        attempt, device ? " on " : "", device ? device->name : "",
        (unsigned)result < sizeof RESULTS / sizeof *RESULTS ? RESULTS[result] : "an unknown error", result,
        is_late ? "Raise timeout_ms." : "adb logcat has the reason. Try another accelerator or backend.");
}

/* The library is never closed, because drivers keep threads of their own. */
static palmtop_status open_library(runtime *self, palmtop_error *error) {
    void *library = dlopen("libneuralnetworks.so", RTLD_NOW);
    if (!library)
        return palmtop_fail(error, PALMTOP_UNAVAILABLE,
                            "NNAPI cannot be loaded here (%s). It needs Android 10 or later.", dlerror());
    bool found_all = true;
#define FIND(result, name, ...) found_all &= (self->name = dlsym(library, "ANeuralNetworks" #name)) != NULL;
    NNAPI_FUNCTIONS(FIND)
    self->Execution_setTimeout = dlsym(library, "ANeuralNetworksExecution_setTimeout");
    if (found_all) return PALMTOP_OK;
    return palmtop_fail(error, PALMTOP_UNAVAILABLE,
                        "Before Android 10, NNAPI does not say what runs a model. Use the cpu backend.");
}

static palmtop_status list_devices(runtime *self, palmtop_error *error) {
    uint32_t count = 0;
    int result = self->_getDeviceCount(&count);
    while (!result && self->device_count < min(count, MAX_DEVICES)) {
        device *found = &self->devices[self->device_count];
        result = self->_getDevice(self->device_count++, &found->handle)
                     ?: self->Device_getName(found->handle, &found->name)
                     ?: self->Device_getType(found->handle, &found->type)
                     ?: self->Device_getVersion(found->handle, &found->version)
                     ?: self->Device_getFeatureLevel(found->handle, &found->level);
        if ((unsigned)found->type > DEVICE_ACCELERATOR) found->type = 0;
        if (!result && !strcmp(found->name, "nnapi-reference")) self->reference = found;
        self->level = max(self->level, found->level);
    }
    return nnapi_failure(result, "list its devices", NULL, error);
}

static bool is_word(const char *text, size_t length, const char *word) {
    return strlen(word) == length && !strncmp(text, word, length);
}

static int named_type(const char *text, size_t length) {
    for (int type = 0; NNAPI_TYPES[type]; type++)
        if (is_word(text, length, NNAPI_TYPES[type])) return type;
    return is_word(text, length, "accelerator") ? DEVICE_ACCELERATOR : -1;
}

/* Lists the wanted devices in order, from types and names separated by commas. A type that this phone lacks is
   skipped. A name that it lacks is an error, since it is more likely a mistake. */
static palmtop_status order_devices(runtime *self, const char *order, palmtop_error *error) {
    uint32_t listed = 0;
    bool is_known = true;
    for (const char *word = order; is_known && *word; word += *word == ',') {
        size_t length = (strchr(word, ',') ?: word + strlen(word)) - word;
        int type = named_type(word, length);
        is_known = type >= 0;
        for (int i = 0; i < self->device_count; i++) {
            if (self->devices[i].type != type && !is_word(word, length, self->devices[i].name)) continue;
            if (!(listed >> i & 1)) self->wanted[self->wanted_count++] = &self->devices[i];
            listed |= 1 << i;
            is_known = true;
        }
        word += length;
    }
    if (is_known && listed) return PALMTOP_OK;
    palmtop_text text = {error->message, sizeof error->message};
    palmtop_append(&text, "The accelerator '%s' is not among this phone's NNAPI devices. Use one of:", order);
    for (device *each = self->devices; each < self->devices + self->device_count; each++)
        palmtop_append(&text, "%s %s (%s)", each == self->devices ? "" : ",", each->name, NNAPI_TYPES[each->type]);
    palmtop_append(&text, ".");
    return error->status = PALMTOP_UNAVAILABLE;
}

/* Returns -1 for a value that is not allowed. */
static int number_option(const palmtop_setup *setup, const char *name, int min_value, int max_value,
                         palmtop_error *error) {
    char *end;
    const char *value = palmtop_option(setup, name);
    long parsed = strtol(value, &end, 10);
    if (!*end && min_value <= parsed && parsed <= max_value) return parsed;
    palmtop_fail(error, PALMTOP_BAD_SETTINGS, "%s must be from %d to %d, not '%s'.", name, min_value, max_value,
                 value);
    return -1;
}

static bool is_short_of_memory(void) {
    long long available = INT64_MAX;
    char line[256];
    FILE *file = fopen("/proc/meminfo", "re");
    while (file && fgets(line, sizeof line, file)) sscanf(line, "MemAvailable: %lld", &available);
    if (file) fclose(file);
    return available < palmtop_nnapi_program()->little_memory_kb;
}

/* Checks that the folder exists by opening "FOLDER/.", which fails for a plain file. */
static palmtop_status use_cache(runtime *self, const char *folder, palmtop_error *error) {
    size_t size = strlen(folder) + sizeof "/.";
    if (!(self->cache_dir = malloc(size))) return palmtop_no_memory(error);
    snprintf(self->cache_dir, size, "%s/.", folder);
    int file = open(self->cache_dir, O_RDONLY | O_CLOEXEC);
    self->cache_dir[strlen(folder)] = 0;
    if (file < 0)
        return palmtop_fail(error, PALMTOP_BAD_SETTINGS, "The cache_dir %s is no folder on this device. Create it.",
                            folder);
    close(file);
    return PALMTOP_OK;
}

palmtop_status nnapi_set_up(runtime *self, const palmtop_setup *setup, palmtop_error *error) {
    const char *cache_dir = palmtop_option(setup, "cache_dir");
    bool has_timeout = strcmp(palmtop_option(setup, "timeout_ms"), "none");
    int mapped, cpu_fallback, survey;
    if ((self->preference = palmtop_word_option(setup, "preference", NNAPI_PREFERENCES, error)) < 0 ||
        (self->asked_at_once = number_option(setup, "concurrency", 1, MAX_AT_ONCE, error)) < 0 ||
        (has_timeout && (self->timeout_ms = number_option(setup, "timeout_ms", 100, 999999999, error)) < 0) ||
        (mapped = palmtop_switch_option(setup, "mapped_weights", error)) < 0 ||
        (cpu_fallback = palmtop_switch_option(setup, "cpu_fallback", error)) < 0 ||
        (survey = palmtop_switch_option(setup, "survey", error)) < 0 ||
        (*cache_dir && use_cache(self, cache_dir, error)) || open_library(self, error) || list_devices(self, error) ||
        order_devices(self, palmtop_option(setup, "accelerator"), error))
        return error->status;

    self->cpu_fallback = cpu_fallback && self->reference;
    self->survey = survey;
    self->at_once = min(self->asked_at_once, self->level < ANDROID_11 ? 2 : MAX_AT_ONCE);
    if (self->preference > PREFER_SUSTAINED) self->preference = is_short_of_memory() ? PREFER_LOW_POWER : PREFER_SINGLE;
    self->weights = setup->weights;
    memcpy(self->identity, setup->identity, sizeof self->identity);
    if (!mapped || setup->weights_file < 0) return PALMTOP_OK;
    int result = self->Memory_createFromFd(setup->weights_bytes, PROT_READ, setup->weights_file, 0, &self->memory);
    return nnapi_failure(result, "map the weights (mapped_weights=false copies them)", NULL, error);
}
