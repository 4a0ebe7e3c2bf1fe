/* Reads the inputs that runner.py writes. The file is a series of aligned blocks. The first holds the file's size and
 * the number of feeds. Then each input of each feed has a header block and its data. Include the model's header
 * before this one. */
#pragma once

enum { FEED_ALIGNMENT = 128 };

/* The number of feeds in the file, or 0 if it is cut short. */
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
