/* The functions of fortile-runtime.ar that generated code calls. */
#ifndef FORTILE_RUNTIME_H
#define FORTILE_RUNTIME_H

#include <stddef.h>

/* Fortran calls with FT_BEFORE. If the result is FT_AFTER, it runs the original code and calls again with that.
 * FT_ALONE says that there is no original code. */
enum { FT_BEFORE, FT_AFTER, FT_DONE, FT_ALONE };

typedef int (*ft_entry_point)(const long long group_counts[3], void *const parameters[]);

typedef struct {
    /* The runtime's, and null at first. */
    void *state;
    /* ft_target, so that the program links the code that starts the runtime. */
    const char *target;
    /* The plans, the device code and the footprints, as JSON. */
    const char *description;
    /* The functions of the plan, of its guarded variant and of the inspector, where they are compiled for the CPU. */
    const ft_entry_point *entry_points[3];
} ft_procedure;

/* Takes the address of each argument, and returns the next stage. */
int ft_call(ft_procedure *procedure, int stage, const void *const arguments[]);

/* A Fortran array descriptor, in a layout that is the same for every compiler. */
typedef struct {
    void *first_element;
    size_t element_bytes, rank;
    _Bool is_derived_type;
    struct {
        ptrdiff_t extent, stride_bytes;
    } axes[15];
} ft_descriptor;

/* The procedures of fortile.f90. */
typedef enum {
    FT_KEEP, FT_RELEASE, FT_UPDATE_HOST, FT_UPDATE_DEVICE, FT_GET_DEVICE_POINTER,
    FT_PULL, FT_PUSH, FT_LEND, FT_RECLAIM, FT_REFRESH
} ft_operation;

void *ft_apply_operation(ft_operation operation, const ft_descriptor *array, size_t argument, ptrdiff_t origin);

extern const char ft_target[];
void ft_start(const char *target, int (*in_parallel_region)(void));
/* Releases the kept arrays in a heap block. */
void ft_release_block(void *block, _Bool preserves_contents);

#endif
