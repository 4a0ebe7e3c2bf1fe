/* Reads the inputs that runner.py writes. They are aligned blocks: the file's size and the count of feeds, and then a
 * header and the data of each input of each feed. Include the model's header first. */
#pragma once

enum { FEED_ALIGNMENT = 128 };

/* 0 if the file is not whole. */
static inline size_t count_feeds(const void *file, size_t size) {
    const int64_t *words = file;
    return size >= 2 * sizeof *words && words[0] == (int64_t)size ? (size_t)words[1] : 0;
}

static inline void read_feeds(const void *file, palmtop_tensor *inputs, size_t count) {
    char *next = (char *)file + FEED_ALIGNMENT;
    for (palmtop_tensor *input = inputs; input < inputs + count; input++) {
        const int64_t *words = (const int64_t *)next;
        *input = (palmtop_tensor){.type = (palmtop_type)words[0], .rank = (int)words[1], .bytes = (size_t)words[2]};
        for (int axis = 0; axis < input->rank; axis++) input->shape[axis] = words[3 + axis];
        input->data = next + FEED_ALIGNMENT;
        next += FEED_ALIGNMENT + input->bytes + -input->bytes % FEED_ALIGNMENT;
    }
}
