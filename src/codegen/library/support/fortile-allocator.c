/* With the linker option --wrap, deallocating a kept array releases it. */
#include "fortile-runtime.h"

void __real_free(void *block);
void *__real_realloc(void *block, size_t bytes);

void __wrap_free(void *block)
{
    ft_release_block(block, 0);
    __real_free(block);
}

void *__wrap_realloc(void *block, size_t bytes)
{
    ft_release_block(block, 1);
    return __real_realloc(block, bytes);
}
