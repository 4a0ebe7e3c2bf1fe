// A strict libneuralnetworks.so for tests, written from Android's NeuralNetworks.h and NeuralNetworksTypes.h.
// It knows float32, int32 and bool tensors with every dimension stated, and refuses whatever it does not know.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { NO_ERROR, UNEXPECTED_NULL = 3, BAD_DATA, OP_FAILED, BAD_STATE, UNMAPPABLE, MISSED_DEADLINE = 10 };
enum { FLOAT32, INT32, TENSOR_FLOAT32 = 3, TENSOR_INT32, BOOL = 6, TENSOR_BOOL8 = 9 };
enum { MAX_AXES = 8 };

typedef struct {
    int type, rank;
    int64_t dims[MAX_AXES];
    void *data;
} Tensor;

typedef struct {
    int code, count;
    Tensor *in, *out;
} Call;

static inline int64_t elements(const Tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->dims[axis];
    return count;
}

static inline size_t bytes(const Tensor *tensor) {
    return elements(tensor) * (tensor->type == BOOL || tensor->type == TENSOR_BOOL8 ? 1 : 4);
}

// The feature level that the call's types and ranks need, or 0 if no level takes them.
int64_t level_needed(const Call *call);
// False if the shapes or parameters do not fit each other.
bool compute(const Call *call);
