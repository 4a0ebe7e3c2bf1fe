// What each operation takes and computes. Every kernel works out its result's shape and holds the model to it.
#include <math.h>
#include <string.h>

#include "stand_in.h"

enum {
    ADD = 0, CONCATENATION = 2, CONV_2D = 3, DEPTHWISE_CONV_2D = 4, FLOOR = 8, FULLY_CONNECTED = 9,
    LOGISTIC = 14, MAX_POOL_2D = 17, MUL = 18, RESHAPE = 22, SOFTMAX = 25, TANH = 28, DIV = 30, MEAN = 31,
    STRIDED_SLICE = 35, SUB = 36, TRANSPOSE = 37, ABS = 38, CAST = 45, EQUAL = 48, EXP = 49, GATHER = 51,
    GROUPED_CONV_2D = 55, LESS = 58, LOG = 60, MAXIMUM = 65, MINIMUM = 66, NEG = 67, POW = 70, REDUCE_MAX = 77,
    REDUCE_SUM = 80, SELECT = 84, SIN = 85, SQRT = 88, TILE = 89, HARD_SWISH = 99, BATCH_MATMUL = 102,
};
#define REQUIRE(condition) if (!(condition)) return false
#define EACH(i, count) for (int64_t i = 0, i##_end = (count); i < i##_end; i++)

static double at(const Tensor *x, int64_t i) {
    if (x->type == FLOAT32 || x->type == TENSOR_FLOAT32) return ((float *)x->data)[i];
    return x->type == INT32 || x->type == TENSOR_INT32 ? ((int32_t *)x->data)[i] : ((uint8_t *)x->data)[i];
}

static void put(const Tensor *x, int64_t i, double value) {
    if (x->type == TENSOR_FLOAT32) ((float *)x->data)[i] = value;
    else if (x->type == TENSOR_INT32) ((int32_t *)x->data)[i] = fabs(value) < 0x1p31 ? value : INT32_MIN;
    else ((uint8_t *)x->data)[i] = value;
}

static int option(const Call *c, int place, int otherwise) {
    return place < c->count ? at(&c->in[place], 0) : otherwise;
}

static bool same_shape(const Tensor *a, const Tensor *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, a->rank * sizeof *a->dims);
}

static int64_t span(const Tensor *x, int first, int end) {
    return first < end ? x->dims[first] * span(x, first + 1, end) : 1;
}

static bool is_axis(int *axis, const Tensor *x) {
    if (*axis < 0) *axis += x->rank;
    return 0 <= *axis && *axis < x->rank;
}

// Where element `i` of `whole` comes from in `part`, which repeats to fill it.
static int64_t repeated(const Tensor *part, const Tensor *whole, int64_t i) {
    if (same_shape(part, whole)) return i;
    int64_t place = 0, stride = 1;
    for (int axis = part->rank, other = whole->rank; axis--; stride *= part->dims[axis]) {
        int64_t length = whole->dims[--other];
        place += i % length % part->dims[axis] * stride;
        i /= length;
    }
    return place;
}

static double activated(double x, int fuse) {
    const double low[] = {-INFINITY, 0, -1, 0}, high[] = {INFINITY, INFINITY, 1, 6};
    return x < low[fuse] ? low[fuse] : x > high[fuse] ? high[fuse] : x;
}

static float dot(const float *a, const float *b, int64_t count) {
    float sums[8] = {0}, total = 0;
    for (; count >= 8; count -= 8, a += 8, b += 8) EACH(i, 8) sums[i] += a[i] * b[i];
    EACH(i, count) total += a[i] * b[i];
    EACH(i, 8) total += sums[i];
    return total;
}

static double meaning(int code, double x, double y) {
    switch (code) {
    case ADD: return x + y;
    case SUB: return x - y;
    case MUL: return x * y;
    case DIV: return x / y;
    case POW: return pow(x, y);
    case MAXIMUM: return x > y || isnan(x) ? x : y;
    case MINIMUM: return x < y || isnan(x) ? x : y;
    case EQUAL: return x == y;
    case LESS: return x < y;
    case NEG: return -x;
    case ABS: return fabs(x);
    case FLOOR: return floor(x);
    case SQRT: return sqrt(x);
    case EXP: return exp(x);
    case LOG: return log(x);
    case SIN: return sin(x);
    case TANH: return tanh(x);
    case LOGISTIC: return 1 / (1 + exp(-x));
    case HARD_SWISH: return x * activated(x + 3, 3) / 6;
    default: return x;
    }
}

static bool unary(const Call *c) {
    REQUIRE(same_shape(c->in, c->out));
    EACH(i, elements(c->out)) put(c->out, i, meaning(c->code, at(c->in, i), 0));
    return true;
}

static bool binary(const Call *c) {
    const Tensor *x = c->in, *y = c->in + 1;
    Tensor shape = {.rank = x->rank > y->rank ? x->rank : y->rank};
    for (int back = 1; back <= shape.rank; back++) {
        int64_t a = back <= x->rank ? x->dims[x->rank - back] : 1, b = back <= y->rank ? y->dims[y->rank - back] : 1;
        REQUIRE(a == b || a == 1 || b == 1);
        shape.dims[shape.rank - back] = a == 1 ? b : a;
    }
    unsigned fuse = option(c, 2, 0);
    REQUIRE(same_shape(&shape, c->out) && fuse < 4);
    EACH(i, elements(c->out)) {
        double value = meaning(c->code, at(x, repeated(x, &shape, i)), at(y, repeated(y, &shape, i)));
        put(c->out, i, activated(value, fuse));
    }
    return true;
}

static bool choose(const Call *c) {
    EACH(i, 3) REQUIRE(same_shape(c->in + i, c->out));
    EACH(i, elements(c->out)) put(c->out, i, at(c->in + (at(c->in, i) ? 1 : 2), i));
    return true;
}

static bool reshape(const Call *c) {
    int unknown = 0;
    REQUIRE(elements(c->in + 1) == c->out->rank && elements(c->in) == elements(c->out));
    EACH(i, c->out->rank) REQUIRE(at(c->in + 1, i) == c->out->dims[i] || (at(c->in + 1, i) == -1 && !unknown++));
    memcpy(c->out->data, c->in->data, bytes(c->out));
    return true;
}

static bool copy_strided(const Call *c, const Tensor *shape, int64_t first, const int64_t *strides) {
    EACH(i, elements(shape)) {
        int64_t place = first, rest = i;
        for (int axis = shape->rank; axis--; rest /= shape->dims[axis])
            place += rest % shape->dims[axis] * strides[axis];
        put(c->out, i, at(c->in, place));
    }
    return true;
}

static bool transpose(const Call *c) {
    int64_t strides[MAX_AXES], seen = 0, rank = c->in->rank;
    REQUIRE(elements(c->in + 1) == rank && c->out->rank == rank);
    EACH(i, rank) {
        int axis = at(c->in + 1, i);
        REQUIRE(0 <= axis && axis < rank && !(seen >> axis & 1) && c->out->dims[i] == c->in->dims[axis]);
        seen |= 1 << axis;
        strides[i] = span(c->in, axis + 1, rank);
    }
    return copy_strided(c, c->out, 0, strides);
}

static int64_t slice_end(int64_t index, int64_t length, bool forward) {
    int64_t place = index < 0 ? index + length : index, least = forward ? 0 : -1, most = length + least;
    return place < least ? least : place > most ? most : place;
}

static bool strided_slice(const Call *c) {
    Tensor shape = *c->in, kept = {.dims = {1}};
    int64_t strides[MAX_AXES], first = 0;
    EACH(i, 3) REQUIRE(c->in[1 + i].rank == 1 && c->in[1 + i].dims[0] == shape.rank);
    EACH(i, shape.rank) {
        int64_t length = shape.dims[i], step = at(c->in + 3, i), unit = span(c->in, i + 1, shape.rank);
        REQUIRE(step);
        int64_t begin = slice_end(option(c, 4, 0) >> i & 1 ? -step * INT32_MAX : at(c->in + 1, i), length, step > 0);
        int64_t end = slice_end(option(c, 5, 0) >> i & 1 ? step * INT32_MAX : at(c->in + 2, i), length, step > 0);
        shape.dims[i] = ceil((double)(end - begin) / step);
        if (option(c, 6, 0) >> i & 1) { REQUIRE(shape.dims[i] == 1); } else kept.dims[kept.rank++] = shape.dims[i];
        first += begin * unit;
        strides[i] = step * unit;
    }
    kept.rank += !kept.rank;
    return same_shape(&kept, c->out) && copy_strided(c, &shape, first, strides);
}

static bool tile(const Call *c) {
    REQUIRE(elements(c->in + 1) == c->in->rank && c->out->rank == c->in->rank);
    EACH(i, c->in->rank) REQUIRE(c->out->dims[i] == c->in->dims[i] * at(c->in + 1, i));
    EACH(i, elements(c->out)) put(c->out, i, at(c->in, repeated(c->in, c->out, i)));
    return true;
}

static bool concatenation(const Call *c) {
    int axis = option(c, c->count - 1, 0), rank = c->out->rank;
    REQUIRE(c->count > 2 && 0 <= axis && axis < rank);
    int64_t total = 0, next = 0;
    EACH(part, c->count - 1) {
        Tensor shape = c->in[part];
        total += shape.dims[axis];
        shape.dims[axis] = c->out->dims[axis];
        REQUIRE(same_shape(&shape, c->out));
    }
    REQUIRE(total == c->out->dims[axis]);
    EACH(outer, span(c->out, 0, axis)) EACH(part, c->count - 1) {
        int64_t run = span(c->in + part, axis, rank);
        EACH(i, run) put(c->out, next++, at(c->in + part, outer * run + i));
    }
    return true;
}

static bool gather(const Call *c) {
    const Tensor *table = c->in, *indices = c->in + 2;
    int axis = option(c, 1, 0);
    Tensor shape = {0};
    REQUIRE(is_axis(&axis, table) && table->rank + indices->rank <= MAX_AXES);
    EACH(i, table->rank) {
        if (i != axis) shape.dims[shape.rank++] = table->dims[i];
        else EACH(j, indices->rank) shape.dims[shape.rank++] = indices->dims[j];
    }
    REQUIRE(same_shape(&shape, c->out));
    int64_t rows = table->dims[axis], run = span(table, axis + 1, table->rank), next = 0;
    EACH(outer, span(table, 0, axis)) EACH(j, elements(indices)) {
        int64_t row = at(indices, j);
        REQUIRE(0 <= row && row < rows);
        EACH(i, run) put(c->out, next++, at(table, (outer * rows + row) * run + i));
    }
    return true;
}

static bool reduce(const Call *c) {
    Tensor kept = *c->in, dropped = {.dims = {1}};
    int axes = 0;
    EACH(i, elements(c->in + 1)) {
        int axis = at(c->in + 1, i);
        REQUIRE(is_axis(&axis, c->in));
        kept.dims[axis] = 1;
        axes |= 1 << axis;
    }
    EACH(i, kept.rank) if (!(axes >> i & 1)) dropped.dims[dropped.rank++] = kept.dims[i];
    dropped.rank += !dropped.rank;
    REQUIRE(same_shape(option(c, 2, 0) > 0 ? &kept : &dropped, c->out));
    int64_t count = elements(c->in) / elements(c->out);
    EACH(i, elements(c->out)) put(c->out, i, c->code == REDUCE_MAX ? -INFINITY : 0);
    EACH(i, elements(c->in)) {
        int64_t place = repeated(&kept, c->in, i);
        put(c->out, place, meaning(c->code == REDUCE_MAX ? MAXIMUM : ADD, at(c->out, place), at(c->in, i)));
    }
    if (c->code == MEAN) EACH(i, elements(c->out)) put(c->out, i, at(c->out, i) / count);
    return true;
}

static bool softmax(const Call *c) {
    int axis = option(c, 2, -1);
    double beta = at(c->in + 1, 0);
    REQUIRE(is_axis(&axis, c->in) && same_shape(c->in, c->out) && beta > 0);
    int64_t length = c->in->dims[axis], step = span(c->in, axis + 1, c->in->rank);
    EACH(row, elements(c->in) / length) {
        int64_t first = row / step * step * length + row % step;
        double most = -INFINITY, sum = 0;
        EACH(i, length) most = fmax(most, at(c->in, first + i * step));
        EACH(i, length) sum += exp((at(c->in, first + i * step) - most) * beta);
        EACH(i, length) put(c->out, first + i * step, exp((at(c->in, first + i * step) - most) * beta) / sum);
    }
    return true;
}

static bool fully_connected(const Call *c) {
    const Tensor *weights = c->in + 1, *bias = c->in + 2;
    REQUIRE(c->in->rank >= 2 && weights->rank == 2 && bias->rank == 1 && bias->dims[0] == weights->dims[0]);
    int64_t units = weights->dims[0], depth = weights->dims[1], rows = elements(c->in) / depth;
    unsigned fuse = option(c, 3, 0);
    REQUIRE(rows * depth == elements(c->in) && same_shape(&(Tensor){0, 2, {rows, units}}, c->out) && fuse < 4);
    EACH(unit, units) EACH(row, rows) {
        float sum = dot((float *)c->in->data + row * depth, (float *)weights->data + unit * depth, depth);
        put(c->out, row * units + unit, activated(sum + at(bias, unit), fuse));
    }
    return true;
}

static bool batch_matmul(const Call *c) {
    const Tensor *x = c->in, *y = c->in + 1;
    int last = x->rank - 1, turn_x = option(c, 2, 0), turn_y = option(c, 3, 0);
    REQUIRE(last && y->rank == x->rank && !memcmp(x->dims, y->dims, (last - 1) * sizeof *x->dims));
    Tensor shape = *x;
    int64_t rows = shape.dims[last - 1] = x->dims[last - !turn_x], columns = shape.dims[last] = y->dims[last - turn_y];
    int64_t depth = x->dims[last - turn_x], next = 0;
    REQUIRE(depth == y->dims[last - !turn_y] && same_shape(&shape, c->out));
    EACH(batch, span(x, 0, last - 1)) EACH(i, rows) EACH(j, columns) {
        double sum = 0;
        EACH(k, depth) {
            sum += at(x, batch * rows * depth + (turn_x ? k * rows + i : i * depth + k)) *
                   at(y, batch * depth * columns + (turn_y ? j * depth + k : k * columns + j));
        }
        put(c->out, next++, sum);
    }
    return true;
}

// Convolutions and the pool. Index 0 of a pair is across, and 1 is down, as in the parameter lists.
static bool window(const Call *c) {
    const Tensor *x = c->in, *filter = c->in + 1, *bias = c->in + 2;
    bool pools = c->code == MAX_POOL_2D, depthwise = c->code == DEPTHWISE_CONV_2D;
    int place = pools ? 1 : 3, numbers = 0, extra = pools ? 2 : c->code != CONV_2D;
    while (place + numbers < c->count && c->in[place + numbers].type == INT32) numbers++;
    int scheme = numbers == 4 + extra ? option(c, place, 0) : 0, strides = place + (scheme ? 1 : 4);
    unsigned fuse = option(c, strides + 2 + extra, 0), planar = option(c, strides + 3 + extra, 0);
    REQUIRE(x->rank == 4 && fuse < 4 && scheme <= 2 && (pools || (filter->rank == 4 && bias->rank == 1)));

    int channel_axis = planar ? 1 : 3, axes[] = {2 + planar, 1 + planar};
    int64_t taps[2], stride[2], dilation[2], before[2], channels = x->dims[channel_axis], groups = channels;
    Tensor shape = *x;
    EACH(i, 2) {
        taps[i] = pools ? option(c, strides + 2 + i, 0) : filter->dims[2 - i];
        stride[i] = option(c, strides + i, 0), dilation[i] = option(c, strides + 4 + extra + i, 1);
        REQUIRE(taps[i] > 0 && stride[i] > 0 && dilation[i] > 0);
        int64_t length = x->dims[axes[i]], reach = (taps[i] - 1) * dilation[i] + 1;
        int64_t same = scheme == 1 ? fmax((length - 1) / stride[i] * stride[i] + reach - length, 0) : 0;
        int64_t after = scheme ? same - same / 2 : option(c, place + 2 * i + 1, 0);
        before[i] = scheme ? same / 2 : option(c, place + 2 * i, 0);
        REQUIRE(before[i] >= 0 && after >= 0);
        // Not in the headers, but in Android's own operations.
        REQUIRE(before[i] < reach && after < reach);
        shape.dims[axes[i]] = (length + before[i] + after - reach + stride[i]) / stride[i];
    }
    int64_t units = shape.dims[channel_axis] = pools ? channels : filter->dims[depthwise ? 3 : 0];
    if (depthwise) { REQUIRE(filter->dims[0] == 1 && units == channels * option(c, strides + 2, 0)); }
    else if (!pools) {
        groups = extra ? option(c, strides + 2, 0) : 1;
        REQUIRE(groups > 0 && units % groups == 0 && filter->dims[3] * groups == channels);
    }
    REQUIRE(same_shape(&shape, c->out) && (pools || bias->dims[0] == units));

    int64_t depth = channels / groups, from[4], to[4];
    EACH(i, 4) from[i] = span(x, i + 1, 4), to[i] = span(&shape, i + 1, 4);
    EACH(n, x->dims[0]) EACH(down, shape.dims[axes[1]]) EACH(across, shape.dims[axes[0]]) EACH(unit, units) {
        double total = pools ? -INFINITY : at(bias, unit);
        EACH(i, taps[1]) EACH(j, taps[0]) {
            int64_t row = down * stride[1] + i * dilation[1] - before[1], tap = i * taps[0] + j;
            int64_t column = across * stride[0] + j * dilation[0] - before[0];
            if (row < 0 || row >= x->dims[axes[1]] || column < 0 || column >= x->dims[axes[0]]) continue;
            const float *pixel = (float *)x->data + n * from[0] + row * from[axes[1]] + column * from[axes[0]];
            pixel += unit / (units / groups) * depth * from[channel_axis];
            if (pools) total = meaning(MAXIMUM, total, *pixel);
            else if (depthwise) total += *pixel * at(filter, tap * units + unit);
            else {
                const float *weights = (float *)filter->data + (unit * taps[0] * taps[1] + tap) * depth;
                if (planar) EACH(k, depth) total += pixel[k * from[1]] * weights[k];
                else total += dot(pixel, weights, depth);
            }
        }
        total = activated(total, fuse);
        put(c->out, n * to[0] + down * to[axes[1]] + across * to[axes[0]] + unit * to[channel_axis], total);
    }
    return true;
}

// A form spells the inputs and then the output: T, I and B are float32, int32 and bool tensors; f, i and b, scalars.
typedef struct {
    int code;
    const char *forms;
    int64_t level;
    int most_axes;
    bool (*kernel)(const Call *);
} Rule;

static const Rule RULES[] = {
    {ADD, " TTi>T ", 27, 4, binary}, {MUL, " TTi>T ", 27, 4, binary},
    {SUB, " TTi>T ", 28, 4, binary}, {DIV, " TTi>T ", 28, 4, binary},
    {MAXIMUM, " TT>T II>I ", 29, MAX_AXES, binary}, {MINIMUM, " TT>T II>I ", 29, MAX_AXES, binary},
    {EQUAL, " TT>B II>B BB>B ", 29, MAX_AXES, binary}, {LESS, " TT>B II>B BB>B ", 29, MAX_AXES, binary},
    {POW, " TT>T ", 29, MAX_AXES, binary}, {SELECT, " BTT>T BII>I ", 29, MAX_AXES, choose},
    {FLOOR, " T>T ", 27, 4, unary}, {LOGISTIC, " T>T ", 27, 4, unary}, {TANH, " T>T ", 27, 4, unary},
    {ABS, " T>T ", 29, MAX_AXES, unary}, {NEG, " T>T I>I ", 29, MAX_AXES, unary},
    {EXP, " T>T ", 29, MAX_AXES, unary}, {LOG, " T>T ", 29, MAX_AXES, unary},
    {SIN, " T>T ", 29, MAX_AXES, unary}, {SQRT, " T>T ", 29, MAX_AXES, unary},
    {CAST, " T>T T>I I>T I>I ", 29, MAX_AXES, unary}, {CAST, " B>B ", 30, MAX_AXES, unary},
    {HARD_SWISH, " T>T ", 30, MAX_AXES, unary},
    {RESHAPE, " TI>T ", 27, 4, reshape}, {TRANSPOSE, " TI>T ", 28, 4, transpose},
    {STRIDED_SLICE, " TIIIiii>T ", 28, 4, strided_slice}, {TILE, " TI>T II>I ", 29, MAX_AXES, tile},
    {CONCATENATION, " Ti>T ", 27, 4, concatenation}, {GATHER, " TiI>T IiI>I ", 29, MAX_AXES, gather},
    {MEAN, " TIi>T ", 28, 4, reduce}, {REDUCE_SUM, " TIb>T ", 29, 4, reduce}, {REDUCE_MAX, " TIb>T ", 29, 4, reduce},
    {SOFTMAX, " Tf>T ", 27, 4, softmax}, {SOFTMAX, " Tfi>T ", 29, 4, softmax},
    {FULLY_CONNECTED, " TTTi>T ", 27, 4, fully_connected}, {BATCH_MATMUL, " TTbb>T ", 1000006, 4, batch_matmul},
    {CONV_2D, " TTTiiii>T TTTiiiiiii>T ", 27, 4, window},
    {CONV_2D, " TTTiiiib>T TTTiiiibii>T TTTiiiiiiib>T TTTiiiiiiibii>T ", 29, 4, window},
    {DEPTHWISE_CONV_2D, " TTTiiiii>T TTTiiiiiiii>T ", 27, 4, window},
    {DEPTHWISE_CONV_2D, " TTTiiiiib>T TTTiiiiibii>T TTTiiiiiiiib>T TTTiiiiiiiibii>T ", 29, 4, window},
    {GROUPED_CONV_2D, " TTTiiiiib>T TTTiiiiiiiib>T ", 29, 4, window},
    {MAX_POOL_2D, " Tiiiiii>T Tiiiiiiiii>T ", 27, 4, window},
    {MAX_POOL_2D, " Tiiiiiib>T Tiiiiiiiiib>T ", 29, 4, window},
};

static const Rule *rule_for(const Call *c) {
    static const char LETTERS[] = "fi?TI?b??B";
    char form[32] = " ", *next = form + 1;
    int rank = c->out->rank;
    EACH(i, c->count) {
        char letter = LETTERS[c->in[i].type];
        if (next == form + sizeof form - 4) return NULL;
        if (c->code != CONCATENATION || letter != 'T' || next[-1] != 'T') *next++ = letter;
        if (c->in[i].rank > rank) rank = c->in[i].rank;
    }
    memcpy(next, (char[]){'>', LETTERS[c->out->type], ' '}, 3);
    for (const Rule *rule = RULES; rule < RULES + sizeof RULES / sizeof *RULES; rule++) {
        if (rule->code == c->code && strstr(rule->forms, form) && rank <= rule->most_axes) return rule;
    }
    return NULL;
}

int64_t level_needed(const Call *c) {
    const Rule *rule = rule_for(c);
    return !rule ? 0 : c->code == SOFTMAX && c->in->rank % 2 ? 29 : rule->level;
}

bool compute(const Call *c) { return rule_for(c)->kernel(c); }
