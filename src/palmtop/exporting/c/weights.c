/* Maps the weights, and checks that they belong to this library and are undamaged. */
#include "api.h"

static size_t file_bytes(void) { return palmtop_description()->weights_bytes + PALMTOP_IDENTITY_BYTES; }

static palmtop_status check_size(const char *what, long long size, palmtop_error *error) {
    if (size == (long long)file_bytes()) return PALMTOP_OK;
    return palmtop_fail(error, PALMTOP_BAD_WEIGHTS,
                        "%s has %lld bytes, but this model's weights have %zu. It is %sfrom another export. "
                        "Copy the .weights file again.",
                        what, size, file_bytes(), size < (long long)file_bytes() ? "cut short or " : "");
}

static palmtop_status map(weights *opened, int protection, int flags, palmtop_error *error) {
    void *mapping = mmap(NULL, file_bytes(), protection, flags, opened->file, 0);
    if (mapping == MAP_FAILED)
        return palmtop_fail(error, PALMTOP_NO_MEMORY, "The %zu bytes of weights cannot be mapped.", file_bytes());
    opened->data = opened->mapping = mapping;
    return PALMTOP_OK;
}

static palmtop_status from_path(const char *path, weights *opened, palmtop_error *error) {
    char first;
    opened->file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (opened->file < 0 || read(opened->file, &first, 1) < 0) /* a folder opens, but cannot be read */
        return palmtop_fail(error, PALMTOP_BAD_WEIGHTS, "%s is missing or cannot be read. Give the .weights file.",
                            path);
    if (check_size(path, lseek(opened->file, 0, SEEK_END), error)) return error->status;
    return map(opened, PROT_READ, MAP_PRIVATE, error);
}

static palmtop_status from_buffer(const palmtop_settings *settings, weights *opened, palmtop_error *error) {
    if (check_size("The buffer", settings->weights_bytes, error)) return error->status;
    opened->data = settings->weights;
    if ((uintptr_t)opened->data % 4 == 0) return PALMTOP_OK; /* as an uncompressed asset of an APK is */
    if (map(opened, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, error)) return error->status;
    memcpy(opened->mapping, settings->weights, file_bytes());
    return PALMTOP_OK;
}

static palmtop_status check_contents(const char *what, const weights *opened, bool verifies, palmtop_error *error) {
    const description *model = palmtop_description();
    if (memcmp((const char *)opened->data + model->weights_bytes, model->identity, PALMTOP_IDENTITY_BYTES))
        return palmtop_fail(error, PALMTOP_BAD_WEIGHTS,
                            "%s holds other weights than this library was made for. Take both from the same export.",
                            what);
    /* Most rows of an embedding table are never needed, so a file's pages are released once they are checked. Doing
     * that to an app's buffer would erase it. */
    if (verifies && palmtop_checksum(opened->data, model->weights_bytes, opened->file >= 0) != model->checksum)
        return palmtop_fail(error, PALMTOP_BAD_WEIGHTS, "%s is damaged. Copy the .weights file again.", what);
    return PALMTOP_OK;
}

palmtop_status palmtop_open_weights(const palmtop_settings *settings, weights *opened, palmtop_error *error) {
    const char *path = settings->weights_path;
    if (!path == !settings->weights)
        return palmtop_fail(error, PALMTOP_BAD_SETTINGS, "Give the weights either as a path or as a buffer.");
    int verifies = palmtop_switch_option(&(palmtop_setup){.options = settings->options}, "verify_weights", error);
    if (verifies < 0 || (path ? from_path(path, opened, error) : from_buffer(settings, opened, error)))
        return error->status;
    return check_contents(path ? path : "The buffer", opened, verifies, error);
}

void palmtop_close_weights(weights *opened) {
    if (opened->mapping) munmap(opened->mapping, file_bytes());
    if (opened->file >= 0) close(opened->file);
}
