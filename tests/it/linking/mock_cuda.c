/* A mock CUDA driver. Device memory is host memory, kernels do nothing, and a copy happens only when the host waits.
 * It prints what it loads and launches. MOCK_* variables set its properties. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_CONTEXT = 201 };

static char primary_context;
static _Thread_local void *current_context;
static _Thread_local int is_capturing;

#define REQUIRE_CONTEXT if (current_context != &primary_context) return INVALID_CONTEXT
#define DEFINE_NO_OP(name) int name(void) { REQUIRE_CONTEXT; return 0; }
DEFINE_NO_OP(cuStreamCreate) DEFINE_NO_OP(cuStreamDestroy_v2) DEFINE_NO_OP(cuEventCreate) DEFINE_NO_OP(cuEventRecord)
DEFINE_NO_OP(cuEventDestroy_v2) DEFINE_NO_OP(cuModuleGetFunction) DEFINE_NO_OP(cuModuleUnload) DEFINE_NO_OP(cuFuncSetAttribute)
DEFINE_NO_OP(cuGraphInstantiateWithFlags) DEFINE_NO_OP(cuGraphDestroy) DEFINE_NO_OP(cuGraphUpload) DEFINE_NO_OP(cuGraphExecDestroy)

static int get_setting(const char *name, int default_value) { return getenv(name) ? atoi(getenv(name)) : default_value; }

int cuInit(void) { return 0; }
int cuDriverGetVersion(int *version) { return *version = get_setting("MOCK_DRIVER_VERSION", 13000), 0; }
int cuDeviceGetCount(int *count) { return *count = 4, 0; }
int cuDeviceGet(int *device, int index) { return *device = index, 0; }
int cuDeviceGetName(char *name, int capacity, int device) { return snprintf(name, capacity, "Mock %d", device), 0; }
int cuDeviceTotalMem_v2(size_t *bytes) { return *bytes = 1 << 30, 0; }

int cuDeviceGetAttribute(int *value, int attribute)
{
    int capability = get_setting("MOCK_CAPABILITY", 90);
    *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10
           : attribute == 97 ? get_setting("MOCK_SHARED_BYTES", 232448) : 1024;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context) { return *context = &primary_context, 0; }
int cuCtxGetCurrent(void **context) { return *context = current_context, 0; }
int cuCtxSetCurrent(void *context) { return current_context = context, 0; }
int cuMemAlloc_v2(void **memory, size_t bytes) { REQUIRE_CONTEXT; return *memory = malloc(bytes), 0; }
int cuMemHostAlloc(void **memory, size_t bytes) { return cuMemAlloc_v2(memory, bytes); }
int cuMemFree_v2(void *memory) { return free(memory), 0; }

static struct { void *destination, *source; size_t bytes; } pending_copies[1024];
static int pending_count;
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;

int cuMemcpyAsync(void *destination, void *source, size_t bytes)
{
    REQUIRE_CONTEXT;
    pthread_mutex_lock(&queue_lock);
    pending_copies[pending_count++] = (typeof(*pending_copies)){destination, source, bytes};
    return pthread_mutex_unlock(&queue_lock);
}

int cuStreamSynchronize(void)
{
    REQUIRE_CONTEXT;
    pthread_mutex_lock(&queue_lock);
    for (int index = 0; index < pending_count; ++index)
        memcpy(pending_copies[index].destination, pending_copies[index].source, pending_copies[index].bytes);
    pending_count = 0;
    return pthread_mutex_unlock(&queue_lock);
}

int cuEventSynchronize(void) { return cuStreamSynchronize(); }
int cuModuleLoadData(void **module, const char *image) { REQUIRE_CONTEXT; return printf("load %s\n", image), 0; }
int cuLaunchKernel(void) { REQUIRE_CONTEXT; return is_capturing ? 0 : puts("launch") < 0; }
int cuStreamBeginCapture_v2(void) { return is_capturing = 1, 0; }
int cuStreamEndCapture(void) { return is_capturing = 0, 0; }
int cuGraphLaunch(void) { REQUIRE_CONTEXT; return puts("graph") < 0; }
