/* The runtime of a linked program on an NVIDIA GPU: its transfers beside the driver's pinned ones, the time of a call on
 * kept arrays, and the growth of memory over a million calls. In this directory:
 *
 *     fortile build kernels.f90 --auto --target cuda -o lib
 *     gfortran -O2 main.c @lib/fortile_kernels.flags && ./a.out
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

#include "fortile_kernels.h"

enum { REPETITION_COUNT = 9, CALL_COUNT = 1000000 };

static void *cuda;

#define CALL_CUDA(name, ...) \
    if (((int (*)())dlsym(cuda, name))(__VA_ARGS__)) exit(fprintf(stderr, "%s failed\n", name))

static double get_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static int compare_numbers(const void *first, const void *second)
{
    return (*(const double *)first > *(const double *)second) - (*(const double *)first < *(const double *)second);
}

/* The median time of `statement`, each time after `preparation`. */
#define MEASURE(preparation, statement) ({ \
    double times[REPETITION_COUNT]; \
    for (int repetition = 0; repetition < REPETITION_COUNT; ++repetition) { \
        preparation; \
        fortile_wait(); \
        times[repetition] = -get_seconds(); \
        statement; \
        fortile_wait(); \
        times[repetition] += get_seconds(); \
    } \
    qsort(times, REPETITION_COUNT, sizeof *times, compare_numbers); \
    times[REPETITION_COUNT / 2]; })

static double *create_array(size_t length)
{
    double *array = malloc(length * sizeof *array);
    for (size_t index = 0; index < length; ++index) array[index] = drand48();
    return array;
}

static void measure_transfers(size_t bytes)
{
    size_t length = bytes / sizeof(double);
    double *array = create_array(length);
    void *pinned, *device;
    CALL_CUDA("cuMemHostAlloc", &pinned, bytes, 0);
    CALL_CUDA("cuMemAlloc_v2", &device, bytes);
    double pinned_upload = MEASURE(, CALL_CUDA("cuMemcpyHtoD_v2", device, pinned, bytes));
    double pinned_download = MEASURE(, CALL_CUDA("cuMemcpyDtoH_v2", pinned, device, bytes));
    double call = MEASURE(, fortile_kernels_scale(length, array));
    fortile_keep(array, bytes);
    double upload = MEASURE(, fortile_update_device(array, bytes));
    double download = MEASURE(fortile_kernels_scale(length, array), fortile_update_host(array, bytes));
    fortile_release(array);
    printf("| %zu MiB | %.1f | %.0f%% | %.1f | %.0f%% | %.0f%% |\n", bytes >> 20, 1e-9 * bytes / pinned_upload,
           100 * pinned_upload / upload, 1e-9 * bytes / pinned_download, 100 * pinned_download / download,
           100 * (pinned_upload + pinned_download) / call);
    CALL_CUDA("cuMemFreeHost", pinned);
    CALL_CUDA("cuMemFree_v2", device);
    free(array);
}

static void measure_calls(const char *name, void (*procedure)(long long, double *), size_t length)
{
    double *array = create_array(length), start = 0;
    struct rusage usage[2];
    size_t free_bytes[2], total_bytes;
    fortile_keep(array, length * sizeof *array);
    for (int round = 0; round < 2; ++round) {
        start = get_seconds();
        for (int call = 0; call < (round ? CALL_COUNT : CALL_COUNT / 20); ++call) procedure(length, array);
        fortile_wait();
        getrusage(RUSAGE_SELF, &usage[round]);
        CALL_CUDA("cuMemGetInfo_v2", &free_bytes[round], &total_bytes);
    }
    printf("%s: %.2f us a call; %d calls add %ld KiB on the host and %ld KiB on the device\n", name,
           1e6 * (get_seconds() - start) / CALL_COUNT, CALL_COUNT, usage[1].ru_maxrss - usage[0].ru_maxrss,
           (long)(free_bytes[0] - free_bytes[1]) / 1024);
    fortile_release(array);
    free(array);
}

/* With an argument, measures only the transfers. */
int main(int argument_count, char **arguments)
{
    char name[100];
    void *context;
    if (!(cuda = dlopen("libcuda.so.1", RTLD_NOW))) return fputs("libcuda.so.1 was not found\n", stderr), 3;
    CALL_CUDA("cuInit", 0);
    CALL_CUDA("cuDeviceGetName", name, (int)sizeof name, 0);
    CALL_CUDA("cuDevicePrimaryCtxRetain", &context, 0);
    CALL_CUDA("cuCtxSetCurrent", context);
    printf("%s\n| array | pinned upload, GB/s | update_device | pinned download, GB/s | update_host | a call that copies |\n", name);
    for (size_t bytes = 16 << 20; bytes <= 1 << 30; bytes *= 8) measure_transfers(bytes);
    if (argument_count > 1) return 0;
    measure_calls("scale", fortile_kernels_scale, 1024);
    measure_calls("smooth", fortile_kernels_smooth, 100000);
}
