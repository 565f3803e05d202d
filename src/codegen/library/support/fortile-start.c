/* Tells the runtime what only the link knows. The makefile defines FT_TARGET. */
#include "fortile-runtime.h"

int omp_in_parallel(void) __attribute__((weak));

const char ft_target[] = FT_TARGET;

__attribute__((constructor(101))) static void start_runtime(void) { ft_start(ft_target, omp_in_parallel); }
