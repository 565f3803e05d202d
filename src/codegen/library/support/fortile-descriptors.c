/* The procedures of fortile.f90. Each Fortran compiler has its own layout of descriptors, and its header for it. */
#include <ISO_Fortran_binding.h>

#include "fortile-runtime.h"

static void *apply_operation(ft_operation operation, const CFI_cdesc_t *array, long long argument, long long origin)
{
    ft_descriptor descriptor = {array->base_addr, array->elem_len, array->base_addr ? array->rank : 0, array->type == CFI_type_struct};
    for (size_t axis = 0; axis < descriptor.rank; ++axis) {
        descriptor.axes[axis].extent = array->dim[axis].extent;
        descriptor.axes[axis].stride_bytes = array->dim[axis].sm;
    }
    return ft_apply_operation(operation, &descriptor, argument, origin);
}

#define DEFINE_PROCEDURE(name, operation) \
    void name(const CFI_cdesc_t *array) { apply_operation(operation, array, 0, -1); }

DEFINE_PROCEDURE(ft_keep_array, FT_KEEP)
DEFINE_PROCEDURE(ft_release_array, FT_RELEASE)
DEFINE_PROCEDURE(ft_update_host_section, FT_UPDATE_HOST)
DEFINE_PROCEDURE(ft_update_device_section, FT_UPDATE_DEVICE)
DEFINE_PROCEDURE(ft_push_section, FT_PUSH)
DEFINE_PROCEDURE(ft_lend_array, FT_LEND)
DEFINE_PROCEDURE(ft_reclaim_array, FT_RECLAIM)
DEFINE_PROCEDURE(ft_refresh_array, FT_REFRESH)

void *ft_array_pointer(const CFI_cdesc_t *array) { return apply_operation(FT_GET_DEVICE_POINTER, array, 0, -1); }

void ft_pull_section(const CFI_cdesc_t *section, long long argument, long long origin)
{
    apply_operation(FT_PULL, section, argument, origin);
}
