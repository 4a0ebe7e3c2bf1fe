/* Checks an app's settings, and reads its options. */
#include "api.h"

/* The last value that `options` give to a name, which is the first `length` characters of `name`. NULL if none. */
static const char *find_option(const char *const *options, const char *name, size_t length) {
    const char *value = NULL;
    for (; options && *options; options++)
        if (!strncmp(*options, name, length) && (*options)[length] == '=') value = *options + length + 1;
    return value;
}

const char *palmtop_option(const palmtop_setup *setup, const char *name) {
    const char *given = find_option(setup->options, name, strlen(name));
    return given ? given : find_option(palmtop_description()->options, name, strlen(name));
}

palmtop_status palmtop_check_settings(const palmtop_settings *settings, palmtop_error *error) {
    if (settings->threads < 0 || settings->threads > MAX_THREADS)
        return palmtop_fail(error, PALMTOP_BAD_SETTINGS, "threads must be from 1 to %d, or 0 for the default, not %d.",
                            MAX_THREADS, settings->threads);
    const char *const *known = palmtop_description()->options;
    for (const char *const *option = settings->options; option && *option; option++) {
        const char *equals = strchr(*option, '=');
        if (equals && find_option(known, *option, equals - *option)) continue;
        palmtop_text text = {error->message, sizeof error->message};
        palmtop_append(&text, "There is no option '%s'. This model has:", *option);
        while (*known) palmtop_append(&text, " %s", *known++);
        return error->status = PALMTOP_BAD_SETTINGS;
    }
    return PALMTOP_OK;
}

int palmtop_word_option(const palmtop_setup *setup, const char *name, const char *const *words, palmtop_error *error) {
    const char *value = palmtop_option(setup, name);
    for (int i = 0; words[i]; i++)
        if (!strcmp(value, words[i])) return i;
    palmtop_text text = {error->message, sizeof error->message};
    palmtop_append(&text, "%s cannot be '%s'. Use one of:", name, value);
    while (*words) palmtop_append(&text, " %s", *words++);
    error->status = PALMTOP_BAD_SETTINGS;
    return -1;
}

int palmtop_switch_option(const palmtop_setup *setup, const char *name, palmtop_error *error) {
    return palmtop_word_option(setup, name, (const char *[]){"false", "true", NULL}, error);
}
