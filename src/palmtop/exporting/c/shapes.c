/* Checks a caller's tensors against the model's signature, and computes every shape. Signature.bind in
 * palmtop/backends/signature.py makes the same checks, with the same messages. */
#include "api.h"

#define MAX_ELEMENTS 0x1p40

static palmtop_status refuse_name(palmtop_error *error, const char *format, const char *name) {
    const description *model = palmtop_description();
    palmtop_text text = {error->message, sizeof error->message};
    palmtop_append(&text, format, name);
    palmtop_append(&text, " The model takes: %s", model->signature.input_count ? "" : "no inputs");
    for (size_t i = 0; i < model->signature.input_count; i++)
        palmtop_append(&text, "%s%s", i ? ", " : "", model->inputs[i].text);
    palmtop_append(&text, ".");
    return error->status = PALMTOP_BAD_INPUT;
}

static palmtop_status refuse_shape(palmtop_error *error, const palmtop_tensor *input, const input_rule *rule) {
    palmtop_text text = {error->message, sizeof error->message};
    palmtop_append(&text, "%s has shape [", input->name);
    for (int axis = 0; axis < input->rank && axis < PALMTOP_MAX_RANK; axis++)
        palmtop_append(&text, "%s%lld", axis ? ", " : "", (long long)input->shape[axis]);
    palmtop_append(&text, "], but the model takes %s.", rule->text);
    return error->status = PALMTOP_BAD_INPUT;
}

static palmtop_status put_in_order(const palmtop_tensor *given, size_t count, palmtop_tensor *inputs,
                                   palmtop_error *error) {
    const palmtop_signature *signature = palmtop_describe();
    memset(inputs, 0, signature->input_count * sizeof *inputs);
    for (size_t i = 0; i < count; i++) {
        size_t position = given[i].name ? 0 : i;
        while (given[i].name && position < signature->input_count &&
               strcmp(given[i].name, signature->inputs[position].name))
            position++;
        if (position >= signature->input_count && given[i].name)
            return refuse_name(error, "The model has no input called '%s'.", given[i].name);
        if (position >= signature->input_count) return refuse_name(error, "%s", "There are too many inputs.");
        if (inputs[position].type) return refuse_name(error, "%s is given twice.", signature->inputs[position].name);
        if (!given[i].type && given[i].data)
            return refuse_name(error, "%s has no type.", signature->inputs[position].name);
        inputs[position] = given[i];
    }
    for (size_t i = 0; i < signature->input_count; i++) inputs[i].name = signature->inputs[i].name;
    return PALMTOP_OK;
}

/* Checks an input's shape, and sets the symbols that it is the first to give. A symbol is -1 in `sizes` until then. */
static palmtop_status match_shape(size_t number, const palmtop_tensor *input, int64_t *sizes, palmtop_error *error) {
    const description *model = palmtop_description();
    const palmtop_spec *spec = &model->signature.inputs[number];
    const input_rule *rule = &model->inputs[number];
    if (input->rank != spec->rank) return refuse_shape(error, input, rule);
    for (int axis = 0; axis < spec->rank; axis++) {
        long long size = input->shape[axis];
        if (spec->shape[axis] >= 0) {
            if (size != spec->shape[axis]) return refuse_shape(error, input, rule);
            continue;
        }
        const symbol_rule *symbol = &model->symbols[rule->symbols[axis]];
        int64_t *known = &sizes[rule->symbols[axis]];
        if (*known >= 0 && *known != size)
            return palmtop_fail(error, PALMTOP_BAD_INPUT,
                                "%s has a %s of %lld, but it is already %lld. Make them equal.",
                                spec->name, symbol->name, size, (long long)*known);
        if (size < symbol->min)
            return palmtop_fail(error, PALMTOP_BAD_INPUT, "%s has a %s of %lld, but the model takes at least %lld.",
                                spec->name, symbol->name, size, (long long)symbol->min);
        if (size > symbol->max)
            return palmtop_fail(error, PALMTOP_BAD_INPUT,
                                "%s has a %s of %lld, but the model takes at most %lld. Truncate or split the input.",
                                spec->name, symbol->name, size, (long long)symbol->max);
        *known = size;
    }
    return PALMTOP_OK;
}

/* Gives an input that was left out its shape. It must have a default, and other inputs must give all its symbols. */
static palmtop_status shape_default(size_t number, palmtop_tensor *input, const int64_t *sizes, palmtop_error *error) {
    const palmtop_spec *spec = &palmtop_describe()->inputs[number];
    const input_rule *rule = &palmtop_description()->inputs[number];
    bool known = rule->optional;
    input->rank = spec->rank;
    for (int axis = 0; axis < spec->rank; axis++) {
        input->shape[axis] = spec->shape[axis] >= 0 ? spec->shape[axis] : sizes[rule->symbols[axis]];
        known &= input->shape[axis] >= 0;
    }
    return known ? PALMTOP_OK : refuse_name(error, "The input %s is missing.", spec->name);
}

static bool too_large(const palmtop_tensor *tensor) {
    double elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++) elements *= max(tensor->shape[axis], 1);
    return elements > MAX_ELEMENTS;
}

static palmtop_status refuse_requirement(palmtop_error *error, const requirement_rule *rule, long long given,
                                         long long needed) {
    palmtop_text text = {error->message, sizeof error->message};
    const char *name = palmtop_description()->symbols[rule->symbol].name;
    palmtop_append(&text, "The inputs have a %s of %lld, but the model takes %s", name, given, rule->rule);
    if (rule->is_formula) palmtop_append(&text, ", which is %lld", needed);
    palmtop_append(&text, ". Pad or crop them.");
    return error->status = PALMTOP_BAD_INPUT;
}

/* Checks the requirements on the symbols, and gives each output its name, type, shape and size in bytes. */
static palmtop_status shape_outputs(const int64_t *symbols, palmtop_tensor *outputs, palmtop_error *error) {
    const description *model = palmtop_description();
    int64_t sizes[model->size_count + 1];
    if (!evaluate_sizes(model->sizes, model->size_count, symbols, sizes)) return palmtop_no_memory(error);
    for (size_t i = 0; i < model->requirement_count; i++) {
        const requirement_rule *rule = &model->requirements[i];
        if (symbols[rule->symbol] != sizes[rule->size])
            return refuse_requirement(error, rule, symbols[rule->symbol], sizes[rule->size]);
    }
    for (size_t i = 0; i < model->signature.output_count; i++) {
        const palmtop_spec *spec = &model->signature.outputs[i];
        outputs[i] = (palmtop_tensor){spec->name, spec->type, spec->rank};
        for (int axis = 0; axis < spec->rank; axis++) {
            outputs[i].shape[axis] = sizes[model->outputs[i].sizes[axis]];
            if (outputs[i].shape[axis] < 0)
                return palmtop_fail(error, PALMTOP_BAD_INPUT, "The inputs are too small to give %s.", spec->name);
        }
        if (too_large(&outputs[i])) return palmtop_no_memory(error);
        outputs[i].bytes = palmtop_count(&outputs[i]) * palmtop_item_bytes(spec->type);
    }
    return PALMTOP_OK;
}

palmtop_status palmtop_bind(const palmtop_tensor *given, size_t count, palmtop_tensor *inputs, int64_t *sizes,
                            palmtop_tensor *outputs, size_t output_count, palmtop_error *error) {
    const description *model = palmtop_description();
    if (!output_count || output_count > model->signature.output_count)
        return palmtop_fail(error, PALMTOP_BAD_INPUT, "The model has %zu outputs, but there are tensors for %zu.",
                            model->signature.output_count, output_count);
    if (put_in_order(given, given ? count : 0, inputs, error)) return error->status;
    for (size_t i = 0; i < model->symbol_count; i++) sizes[i] = -1;
    for (size_t i = 0; i < model->signature.input_count; i++)
        if (inputs[i].type && match_shape(i, &inputs[i], sizes, error)) return error->status;
    for (size_t i = 0; i < model->signature.input_count; i++) {
        if (!inputs[i].type && shape_default(i, &inputs[i], sizes, error)) return error->status;
        if (too_large(&inputs[i])) return palmtop_no_memory(error);
    }
    return shape_outputs(sizes, outputs, error);
}
