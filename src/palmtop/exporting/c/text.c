/* Formats error messages and the lines of a model's details. */
#include "api.h"

static void append(palmtop_text *text, const char *format, va_list values) {
    vsnprintf(text->end, text->bytes_left, format, values);
    size_t length = strlen(text->end);
    text->end += length;
    text->bytes_left -= length;
}

void palmtop_append(palmtop_text *text, const char *format, ...) {
    va_list values;
    va_start(values, format);
    append(text, format, values);
    va_end(values);
}

void palmtop_detail(palmtop_text *text, const char *name, const char *format, ...) {
    char *start = text->end;
    palmtop_append(text, "%s=", name);
    va_list values;
    va_start(values, format);
    append(text, format, values);
    va_end(values);
    while ((start = strchr(start, '\n'))) *start = ' '; /* a driver's name may hold a line break */
    palmtop_append(text, "\n");
}

palmtop_status palmtop_fail(palmtop_error *error, palmtop_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(error->message, sizeof error->message, format, values);
    va_end(values);
    return error->status = status;
}

palmtop_status palmtop_no_memory(palmtop_error *error) {
    return palmtop_fail(error, PALMTOP_NO_MEMORY,
                        "There is not enough memory for inputs this large. Use a smaller batch.");
}

palmtop_status palmtop_index_error(palmtop_error *error, const char *indices, const char *table, int64_t value,
                                   int64_t rows) {
    return palmtop_fail(error, PALMTOP_BAD_INPUT,
                        "%s%s %lld, but the table%s%s has rows 0 to %lld. "
                        "Check that the inputs were made for this model, with its own tokenizer.",
                        indices, *indices ? " holds" : "The inputs lead to the index", (long long)value,
                        *table ? " " : "", table, (long long)rows - 1);
}
