/* Converts inputs to their declared types, and fills in defaults. It assumes a little-endian processor. */
#include "api.h"

static const struct {
    const char *name;
    size_t bytes;
    int64_t min, max; /* only for the integer types */
} TYPES[] = {
    [PALMTOP_BOOL] = {"bool", 1, 0, 1},
    [PALMTOP_UINT8] = {"uint8", 1, 0, UINT8_MAX},
    [PALMTOP_INT8] = {"int8", 1, INT8_MIN, INT8_MAX},
    [PALMTOP_UINT16] = {"uint16", 2, 0, UINT16_MAX},
    [PALMTOP_INT16] = {"int16", 2, INT16_MIN, INT16_MAX},
    [PALMTOP_UINT32] = {"uint32", 4, 0, UINT32_MAX},
    [PALMTOP_INT32] = {"int32", 4, INT32_MIN, INT32_MAX},
    [PALMTOP_UINT64] = {"uint64", 8, 0, INT64_MAX},
    [PALMTOP_INT64] = {"int64", 8, INT64_MIN, INT64_MAX},
    [PALMTOP_FLOAT16] = {"float16", 2},
    [PALMTOP_FLOAT32] = {"float32", 4},
    [PALMTOP_FLOAT64] = {"float64", 8},
};

size_t palmtop_item_bytes(palmtop_type type) { return TYPES[type].bytes; }

size_t palmtop_count(const palmtop_tensor *tensor) {
    size_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    return count;
}

static bool is_float(palmtop_type type) { return type >= PALMTOP_FLOAT16; }

int64_t palmtop_integer_at(const palmtop_tensor *tensor, size_t i) {
    switch (tensor->type) {
    case PALMTOP_BOOL:
    case PALMTOP_UINT8: return UNALIGNED(uint8_t, tensor->data, i);
    case PALMTOP_INT8: return UNALIGNED(int8_t, tensor->data, i);
    case PALMTOP_UINT16: return UNALIGNED(uint16_t, tensor->data, i);
    case PALMTOP_INT16: return UNALIGNED(int16_t, tensor->data, i);
    case PALMTOP_UINT32: return UNALIGNED(uint32_t, tensor->data, i);
    case PALMTOP_INT32: return UNALIGNED(int32_t, tensor->data, i);
    default: return UNALIGNED(int64_t, tensor->data, i);
    }
}

static double real_at(const palmtop_tensor *tensor, size_t i) {
    switch (tensor->type) {
    case PALMTOP_FLOAT32: return UNALIGNED(float, tensor->data, i);
    case PALMTOP_FLOAT64: return UNALIGNED(double, tensor->data, i);
    case PALMTOP_UINT64: return UNALIGNED(uint64_t, tensor->data, i);
    default: return palmtop_integer_at(tensor, i);
    }
}

static palmtop_status convert(const palmtop_tensor *from, palmtop_type type, void *to, palmtop_error *error) {
    if ((is_float(from->type) && !is_float(type)) || from->type == PALMTOP_FLOAT16 || type == PALMTOP_FLOAT16)
        return palmtop_fail(error, PALMTOP_BAD_INPUT, "%s holds %s values, but the model takes %s. Convert it.",
                            from->name, TYPES[from->type].name, TYPES[type].name);
    for (size_t i = 0, count = palmtop_count(from); i < count; i++) {
        if (type == PALMTOP_FLOAT32) {
            ((float *)to)[i] = real_at(from, i);
        } else if (type == PALMTOP_FLOAT64) {
            ((double *)to)[i] = real_at(from, i);
        } else {
            int64_t value = palmtop_integer_at(from, i);
            if (value < TYPES[type].min || value > TYPES[type].max || value < TYPES[from->type].min)
                return palmtop_fail(error, PALMTOP_BAD_INPUT, "%s holds %.0f, which does not fit the model's %s.",
                                    from->name, real_at(from, i), TYPES[type].name);
            memcpy((char *)to + i * TYPES[type].bytes, &value, TYPES[type].bytes);
        }
    }
    return PALMTOP_OK;
}

palmtop_status palmtop_prepare_input(size_t number, palmtop_tensor *input, void **copy, palmtop_error *error) {
    palmtop_type type = palmtop_describe()->inputs[number].type;
    size_t count = palmtop_count(input), item = TYPES[type].bytes;
    if ((unsigned)input->type > PALMTOP_FLOAT64)
        return palmtop_fail(error, PALMTOP_BAD_INPUT, "%s has the type %d, which is no palmtop_type.", input->name,
                            (int)input->type);
    size_t needed = count * TYPES[input->type].bytes, present = input->data ? input->bytes : 0;
    if (present < needed)
        return palmtop_fail(error, PALMTOP_BAD_INPUT, "%s has %zu bytes of data, but its shape and type need %zu.",
                            input->name, present, needed);
    if (input->type != type || (uintptr_t)input->data % item || !input->data) {
        if (!(*copy = malloc(count * item + 1))) return palmtop_no_memory(error);
        if (input->type == PALMTOP_ABSENT) {
            const uint64_t *fill = &palmtop_description()->inputs[number].fill;
            for (size_t i = 0; i < count; i++) memcpy((char *)*copy + i * item, fill, item);
        } else if (input->type != type) {
            if (convert(input, type, *copy, error)) return error->status;
        } else if (count) {
            memcpy(*copy, input->data, needed);
        }
        input->data = *copy;
    }
    input->type = type;
    input->bytes = count * item;
    return PALMTOP_OK;
}
