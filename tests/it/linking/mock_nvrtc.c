/* A mock NVRTC of version MAJOR. An image is text that names the version and the architecture. */
#include <stdio.h>
#include <string.h>

static const int architectures[] = {MAJOR == 12 ? 70 : 75, 86, 90};
static _Thread_local char image[64];

int nvrtcVersion(int *major, int *minor) { return *major = MAJOR, *minor = 0, 0; }
int nvrtcGetNumSupportedArchs(int *count) { return *count = 3, 0; }
int nvrtcGetSupportedArchs(int *list) { return memcpy(list, architectures, sizeof architectures), 0; }
int nvrtcCreateProgram(void) { return 0; }
int nvrtcDestroyProgram(void) { return 0; }

int nvrtcCompileProgram(void *program, int count, const char **options)
{
    snprintf(image, sizeof image, "NVRTC %d %s", MAJOR, strchr(options[0], '=') + 1);
    return puts("compile") < 0;
}

int nvrtcGetCUBINSize(void *program, size_t *bytes) { return *bytes = sizeof image, !strstr(image, "sm_"); }
int nvrtcGetPTXSize(void *program, size_t *bytes) { return *bytes = sizeof image, 0; }
int nvrtcGetCUBIN(void *program, char *output) { return memcpy(output, image, sizeof image), 0; }
int nvrtcGetPTX(void *program, char *output) { return nvrtcGetCUBIN(program, output); }
