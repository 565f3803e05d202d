/* Stands in for OpenCL, with one small GPU whose extensions are those in MOCK_EXTENSIONS. With MOCK_INTEGRATED_GPU, an
 * integrated one comes before it. It runs nothing. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NOTHING(name) int name(void) { return 0; }
NOTHING(clReleaseMemObject) NOTHING(clEnqueueReadBuffer) NOTHING(clEnqueueWriteBuffer) NOTHING(clEnqueueCopyBuffer)
NOTHING(clEnqueueReadBufferRect) NOTHING(clEnqueueWriteBufferRect) NOTHING(clEnqueueCopyBufferRect)
NOTHING(clGetProgramBuildInfo) NOTHING(clSetKernelArg) NOTHING(clEnqueueNDRangeKernel) NOTHING(clWaitForEvents)
NOTHING(clEnqueueMarkerWithWaitList) NOTHING(clReleaseEvent) NOTHING(clFinish) NOTHING(clReleaseContext)
NOTHING(clReleaseCommandQueue) NOTHING(clBuildProgram) NOTHING(clCreateKernel) NOTHING(clFlush)

static char object, integrated_gpu;

static void *made(int *status)
{
    if (status) *status = 0;
    return &object;
}

static int list(void **objects, unsigned *count)
{
    if (objects) *objects = &object;
    if (count) *count = 1;
    return 0;
}

static int answer(const void *value, size_t bytes, size_t room, void *place, size_t *size)
{
    if (place) memcpy(place, value, bytes < room ? bytes : room);
    if (size) *size = bytes;
    return 0;
}

#define TEXT(value) answer(value, strlen(value) + 1, room, place, size)
#define NUMBERS(type, ...) answer((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), room, place, size)

int clGetPlatformIDs(unsigned room, void **objects, unsigned *count) { return list(objects, count); }

int clGetDeviceIDs(void *platform, uint64_t type, unsigned room, void **objects, unsigned *count)
{
    if (!getenv("MOCK_INTEGRATED_GPU")) return list(objects, count);
    if (objects) objects[0] = &integrated_gpu, objects[1] = &object;
    if (count) *count = 2;
    return 0;
}

int clGetPlatformInfo(void *platform, unsigned name, size_t room, void *place, size_t *size) { return TEXT("Mock"); }

int clGetDeviceInfo(void *device, unsigned name, size_t room, void *place, size_t *size)
{
    switch (name) {
    case 0x1000: return NUMBERS(uint64_t, 4);                    /* a GPU */
    case 0x1004: return NUMBERS(size_t, 256);                    /* lanes */
    case 0x1005: return NUMBERS(size_t, 256, 256, 256);
    case 0x1010: case 0x101F: return NUMBERS(uint64_t, 1 << 30); /* memory */
    case 0x1017: return NUMBERS(size_t, 256);                    /* bytes of parameters */
    case 0x101B: return NUMBERS(uint64_t, 0);
    case 0x1023: return NUMBERS(uint64_t, 1 << 15);              /* local memory */
    case 0x102B: case 0x102C: case 0x102D: return TEXT((device == &integrated_gpu ? "Intel" : "Small"));
    case 0x1030: return TEXT(getenv("MOCK_EXTENSIONS"));
    default: return NUMBERS(unsigned, 1);
    }
}

void *clCreateContext(void *properties, unsigned count, void *devices, void *notify, void *data, int *status) { return made(status); }
void *clCreateCommandQueue(void *context, void *device, uint64_t properties, int *status) { return made(status); }
void *clCreateBuffer(void *context, uint64_t flags, size_t bytes, void *host, int *status) { return made(status); }

void *clEnqueueMapBuffer(void *queue, void *buffer, unsigned blocks, uint64_t flags, size_t offset, size_t bytes,
                         unsigned wait_count, void *wait_list, void *event, int *status)
{
    *status = 0;
    return malloc(bytes);
}

/* A program that gets this far was not refused. */
void *clCreateProgramWithSource(void)
{
    puts("accepted");
    exit(0);
}
