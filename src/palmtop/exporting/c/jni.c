/* The native methods of the Java class JAVA_CLASS. Text crosses as UTF-8 bytes, and Java throws the exceptions. */
#include "runtime.h"

typedef void *jobject;
typedef void *const *const *JNIEnv; /* points at the table of functions, whose slots the JNI specification fixes */
#define JNI(slot, result, ...) ((result (*)(JNIEnv, jobject, ##__VA_ARGS__))(*env)[slot])
#define NewGlobalRef JNI(21, jobject)
#define DeleteGlobalRef JNI(22, void)
#define DeleteLocalRef JNI(23, void)
#define GetArrayLength JNI(171, int32_t)
#define GetObjectArrayElement JNI(173, jobject, int32_t)
#define GetByteArrayRegion JNI(200, void, int32_t, int32_t, void *)
#define GetLongArrayRegion JNI(204, void, int32_t, int32_t, int64_t *)
#define SetByteArrayRegion JNI(208, void, int32_t, int32_t, const void *)
#define SetLongArrayRegion JNI(212, void, int32_t, int32_t, const int64_t *)
#define GetDirectBufferAddress JNI(230, void *)
#define GetDirectBufferCapacity JNI(231, int64_t)

#define JOIN(class, method) Java_##class##_##method
#define SYMBOL(class, method) JOIN(class, method)
#define NATIVE(result, method, ...) \
    __attribute__((visibility("default"))) result SYMBOL(JAVA_CLASS, method)(JNIEnv env, jobject class, __VA_ARGS__)

enum { TYPE, RANK, BYTES, SHAPE, WORDS = SHAPE + PALMTOP_MAX_RANK }; /* the words that describe a tensor */

typedef struct {
    palmtop_model *model;
    jobject weights; /* keeps a buffer from being collected */
} handle;

static void put_text(JNIEnv env, jobject array, const char *text) {
    size_t length = strlen(text), capacity = GetArrayLength(env, array);
    SetByteArrayRegion(env, array, 0, length < capacity ? length : capacity, text);
}

static int32_t report_status(JNIEnv env, const palmtop_error *error, jobject message) {
    if (error->status) put_text(env, message, error->message);
    return error->status;
}

/* `texts` holds zero-terminated strings: the weights' path, which may be empty, and then the options. */
NATIVE(int32_t, create, jobject texts, jobject weights, int32_t threads, jobject result, jobject message) {
    palmtop_error error = {PALMTOP_OK};
    size_t length = GetArrayLength(env, texts), count = 0;
    char *path = malloc(length);
    const char **options = calloc(length, sizeof *options);
    handle *made = calloc(1, sizeof *made);
    if (path && options && made) {
        GetByteArrayRegion(env, texts, 0, length, path);
        for (char *text = path + strlen(path) + 1; text < path + length; text += strlen(text) + 1)
            options[count++] = text;
        palmtop_settings settings = {*path ? path : NULL, .threads = threads, .options = options};
        if (weights) {
            settings.weights = GetDirectBufferAddress(env, weights);
            settings.weights_bytes = GetDirectBufferCapacity(env, weights);
        }
        made->model = palmtop_create(&settings, &error);
    } else {
        palmtop_fail(&error, PALMTOP_NO_MEMORY, "There is no memory left.");
    }
    free(path);
    free(options);
    if (!made || !made->model) {
        free(made);
        return report_status(env, &error, message);
    }
    made->weights = weights ? NewGlobalRef(env, weights) : NULL;
    SetLongArrayRegion(env, result, 0, 1, &(int64_t){(int64_t)made});
    return PALMTOP_OK;
}

/* `words` and `buffers` hold the inputs by position, and then the outputs. If `address` is 0, it only finds the
 * outputs' shapes. */
NATIVE(int32_t, call, int64_t address, jobject words, jobject buffers, jobject message) {
    size_t input_count = palmtop_describe()->input_count, output_count = palmtop_describe()->output_count;
    palmtop_tensor tensors[input_count + output_count + 1], *outputs = tensors + input_count;
    int64_t row[WORDS];
    for (size_t i = 0; i < input_count + output_count; i++) {
        GetLongArrayRegion(env, words, i * WORDS, WORDS, row);
        tensors[i] = (palmtop_tensor){.type = row[TYPE], .rank = row[RANK]};
        memcpy(tensors[i].shape, row + SHAPE, sizeof tensors[i].shape);
        jobject buffer = GetObjectArrayElement(env, buffers, i);
        if (!buffer) continue;
        tensors[i].data = GetDirectBufferAddress(env, buffer);
        tensors[i].bytes = GetDirectBufferCapacity(env, buffer);
        DeleteLocalRef(env, buffer);
    }
    palmtop_error error = {PALMTOP_OK};
    if (address) {
        palmtop_model *model = ((handle *)address)->model;
        palmtop_status status = palmtop_run(model, tensors, input_count, outputs, output_count, &error);
        return status ? report_status(env, &error, message) : PALMTOP_OK;
    }
    if (palmtop_measure(tensors, input_count, outputs, output_count, &error))
        return report_status(env, &error, message);
    for (size_t i = 0; i < output_count; i++) {
        row[TYPE] = outputs[i].type;
        row[RANK] = outputs[i].rank;
        row[BYTES] = outputs[i].bytes;
        memcpy(row + SHAPE, outputs[i].shape, sizeof outputs[i].shape);
        SetLongArrayRegion(env, words, (input_count + i) * WORDS, WORDS, row);
    }
    return PALMTOP_OK;
}

NATIVE(void, readStatistics, int64_t address, jobject numbers, jobject details) {
    palmtop_statistics read;
    palmtop_read_statistics(((handle *)address)->model, &read);
    int64_t values[] = {read.threads, read.at_once, read.runs, read.failures,
                        read.load_seconds * 1e9, read.total_seconds * 1e9, read.last_seconds * 1e9};
    SetLongArrayRegion(env, numbers, 0, sizeof values / sizeof *values, values);
    put_text(env, details, read.details);
}

NATIVE(void, destroy, int64_t address) {
    handle *made = (handle *)address;
    palmtop_destroy(made->model);
    if (made->weights) DeleteGlobalRef(env, made->weights);
    free(made);
}
