/* An app with two models. It prints what it finds, for test_linux.py to compare. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "first_model.h"
#include "second_model.h"

static palmtop_model *first;
static int64_t ids[40];
static palmtop_error error;

static float first_total(int64_t length) {
    palmtop_tensor input = {"ids", PALMTOP_INT64, 2, {1, length}, ids, sizeof ids}, outputs[2] = {{0}};
    if (first_model_run(first, &input, 1, outputs, 2, NULL)) abort();
    float total = *(float *)outputs[1].data;
    free(outputs[0].data);
    free(outputs[1].data);
    return total;
}

static void *repeat(void *length) {
    float expected = first_total((intptr_t)length);
    for (int i = 0; i < 300; i++)
        if (first_total((intptr_t)length) != expected) abort();
    return NULL;
}

static void refuse(palmtop_tensor input) {
    palmtop_tensor outputs[2] = {{0}};
    if (first_model_run(first, &input, 1, outputs, 2, &error) != PALMTOP_BAD_INPUT || outputs[0].data) abort();
    puts(error.message);
}

int main(int argc, char **argv) {
    for (int i = 0; i < 40; i++) ids[i] = i;
    first = first_model_create(&(palmtop_settings){argv[1], .threads = 2}, &error);
    palmtop_model *second = second_model_create(&(palmtop_settings){argv[2]}, &error);
    if (!first || !second || second_model_create(&(palmtop_settings){argv[1]}, &error)) abort();
    if (error.status != PALMTOP_BAD_WEIGHTS || first_model_create(NULL, NULL)) abort();

    palmtop_tensor input = {NULL, PALMTOP_INT64, 2, {1, 7}, ids, sizeof ids}, outputs[2] = {{0}};
    if (second_model_run(second, &input, 1, outputs, 2, &error)) abort();
    printf("%f %f\n", first_total(7), *(float *)outputs[1].data);
    free(outputs[0].data);
    free(outputs[1].data);

    refuse((palmtop_tensor){"ids", PALMTOP_INT64, 1, {7}, ids, sizeof ids});
    refuse((palmtop_tensor){"ids", PALMTOP_INT64, 2, {1, 1}, (int64_t[]){50}, 8});

    /* The fork comes while another thread is likely to be inside the model. */
    pthread_t other;
    float expected = first_total(40);
    pthread_create(&other, NULL, repeat, (void *)33);
    repeat((void *)40);
    int status;
    fflush(stdout);
    if (!fork()) {
        int same = first_total(40) == expected;
        first_model_destroy(first);
        _exit(!same);
    }
    wait(&status);
    pthread_join(other, NULL);

    palmtop_statistics statistics;
    first_model_read_statistics(first, &statistics);
    printf("child %d, runs %d, failures %d, threads %d\n", status, (int)statistics.runs, (int)statistics.failures,
           statistics.threads);
    first_model_destroy(first);
    second_model_destroy(second);
    return 0;
}
