! The constants and the function types of omp_lib.h, valid in both source forms.
      integer, parameter :: omp_lock_kind = 4, omp_nest_lock_kind = 8
      integer, parameter :: omp_sched_kind = 4, omp_proc_bind_kind = 4
      integer, parameter :: omp_sched_static = 1, omp_sched_dynamic = 2
      integer, parameter :: omp_sched_guided = 3, omp_sched_auto = 4
      integer, parameter :: openmp_version = 201511
      integer(4), external :: omp_get_thread_num, omp_get_num_threads
      integer(4), external :: omp_get_max_threads, omp_get_num_procs
      integer(4), external :: omp_get_level, omp_get_active_level
      integer(4), external :: omp_get_thread_limit
      logical(4), external :: omp_in_parallel, omp_get_dynamic
      real(8), external :: omp_get_wtime, omp_get_wtick
