/* Keeps arrays on the device between the calls of a library that fortile built.
 *
 * An array is known by its host address. While it is kept, the library's procedures use the device's copy and move
 * no data; the program says when the two copies are to agree. Every function may be called from any thread. */
#ifndef FORTILE_H
#define FORTILE_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Copies an array to the device and keeps it there. Each call needs its own fortile_release. */
void fortile_keep(const void *host, size_t bytes);
/* Brings back what the device has written since the host was last updated, and frees the device's copy. */
void fortile_release(void *host);
/* Copy any part of a kept array. */
void fortile_update_host(void *host, size_t bytes);
void fortile_update_device(const void *host, size_t bytes);
/* A device pointer (CUDA), a cl_mem (OpenCL, for the start of an array only) or the host address (C). */
void *fortile_device_pointer(const void *host);
/* Waits for the device. A call on kept arrays returns before its work is done. */
void fortile_wait(void);

#ifdef __cplusplus
}
#endif
#endif
