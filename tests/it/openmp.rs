//! OpenMP directives under `-fopenmp`, common block attributes and `do concurrent`.

use crate::command::TestDirectory;
use crate::compiler_flags::{assert_check_passes, assert_same_output};

const TEAM_PROCEDURES: &str = "module state
  integer :: bias
  !$omp threadprivate(bias)
end module
subroutine add_index(n, k)
  integer :: k(n)
  call add_index_shared(n, k)
end
subroutine add_index_shared(n, k)
  integer :: k(n)
  !$omp do &
  !$omp& schedule(static)
  do i = 1, n
    k(i) = k(i) + i
  end do
end
subroutine double_once(n, k)
  integer :: k(n)
  !$omp single
  k = 2 * k
  !$omp end single
  !$omp master
  k = k + 1
  !$omp end master
  !$omp barrier
end
subroutine count_calls(n, k)
  integer :: k(n)
  do i = 1, n
    !$omp atomic
    k(i) = k(i) + 1
  end do
end
subroutine add_by_thread(n, k)
  !$ use omp_lib
  integer :: k(n)
  first = 1
  stride = 1
  !$ first = omp_get_thread_num() + 1
  !$ stride = omp_get_num_threads()
  do i = int(first), n, int(stride)
    k(i) = k(i) + 1000
  end do
end
subroutine add_own(n, k)
  use state
  integer :: k(n)
  common /own/ extra
  common /labeled/ factor
  !$omp threadprivate &
  !$omp (/own/)
  bind(c, name='Factor') :: /labeled/
  k = k + int(factor * (bias + extra))
end";

const TEAM_PROGRAM: &str = "use state
use omp_lib
integer :: k(4000) = 0
common /own/ extra
!$omp threadprivate(/own/)
common /labeled/ factor
bind(c, name='Factor') :: /labeled/
factor = 3
do thread_count = 1, 4, 3
  !$omp parallel num_threads(int(thread_count))
  call add_index(4000, k)
  call double_once(4000, k)
  call count_calls(4000, k)
  !$omp barrier
  call add_by_thread(4000, k)
  !$omp barrier
  bias = omp_get_thread_num()
  extra = 10 * bias
  call add_own(1000, k(1000 * bias + 1))
  !$omp end parallel
  print *, k(::499), sum(k)
end do
end";

#[test]
fn orphaned_directives_keep_their_meaning_inside_and_outside_a_team() {
    let directory = TestDirectory::with_files(&[("team.f90", TEAM_PROCEDURES), ("main.f90", TEAM_PROGRAM)]);
    assert_same_output(&directory, "team.f90", "-fopenmp");
    let timing = directory.run_shell("FORTILE_TIMING=1 ./program").assert_status(0);
    ["add_index", "double_once", "count_calls", "add_by_thread", "add_own"]
        .into_iter()
        .fold(timing, |timing, name| timing.assert_output_contains(name));
}

#[test]
fn private_variables_leave_their_originals_unchanged() {
    let source = "subroutine smooth(n, x, y, results)
  real :: x(n), y(n), results(6), pair(2)
  real, allocatable :: work(:)
  t = 5; u = 7; i = -1; j = -2; total = 1; pair = 9
  !$omp parallel private(t, pair, work) firstprivate(u)
  u = u + 1
  allocate (work(3))
  !$omp do reduction(+:total) lastprivate(last)
  do i = 1, n
    t = x(i) * u
    do j = 1, 3
      work(j) = t * j
    end do
    pair = work(2:)
    y(i) = sum(pair)
    total = total + abs(t)
    last = i
  end do
  !$omp end do nowait
  deallocate (work)
  !$omp end parallel
  !$omp parallel do default(private) shared(n, y)
  do i = 1, n
    u = y(i)
    y(i) = u * u
  end do
  results = [t, u, real(i + 10 * j), total, pair(1), real(merge(last, 0, n > 0))]
end";
    let fixed =
        "      subroutine twice(n, x, t)\n      real x(n)\nC$OMP PARALLEL DO\nC$OMP+PRIVATE(T)\n      do 1 i = 1, n
      t = x(i)\nC$    t = 2*t\n    1 x(i) = t\n      end";
    let simd =
        "subroutine square(n, x, t)\nreal x(n)\n!$omp simd private(t)\ndo i = 1, n\nt = x(i)\nx(i) = t*t\nend do\nend";
    let directory = TestDirectory::with_files(&[("smooth.f90", source), ("twice.f", fixed), ("square.f90", simd)]);
    for (file, flags) in
        [("smooth.f90", "-fopenmp"), ("twice.f", "-fopenmp"), ("twice.f", "-O2"), ("square.f90", "-fopenmp-simd")]
    {
        assert_check_passes(&directory, file, flags);
    }
}

#[test]
fn results_that_depend_on_the_thread_count_are_refused() {
    let directory = TestDirectory::with_files(&[]);
    for (clauses, body, message) in [
        ("", "!$omp critical\nk = k + 1\n!$omp end critical", "`!$omp critical` construct that every thread"),
        ("reduction(+:m)", "m = m + 1", "reduction variable `m`"),
        ("", "k(omp_get_thread_num() + 1) = 1", "`omp_get_thread_num`"),
        ("firstprivate(m)", "!$omp do\ndo i = 1, n\nm = m + 1\nk(i) = m\nend do", "private `m`"),
        ("private(j)", "!$omp do\ndo i = 1, n\nj = i\nend do\nk(j) = 1", "private `j`"),
        ("", "!$omp do reduction(+:m)\ndo i = 1, n\nm = m + 1\nk(i) = m\nend do", "partial result of `m`"),
        ("", "!$omp do\ndo i = 1, n\nk(i) = own\nend do", "threadprivate `own`"),
        ("", "!$omp task\nk = 1\n!$omp end task", "`!$omp task`"),
        ("", "!$omp do linear(m)\ndo i = 1, n\nk(i) = m\nend do", "`linear(m)`"),
    ] {
        let declarations = "use omp_lib\ninteger k(n)\ncommon /c/ own\n!$omp threadprivate(/c/)";
        let source =
            format!("subroutine f(n, k, m)\n{declarations}\n!$omp parallel {clauses}\n{body}\n!$omp end parallel\nend");
        std::fs::write(directory.path("f.f90"), source).unwrap();
        directory.run_fortile("gen f.f90 --fflags=-fopenmp").assert_status(2).assert_output_contains(message);
    }
}

#[test]
fn disabled_directives_are_comments() {
    let source =
        "subroutine f(n, x)\nreal x(n)\n!$omp parallel do private(\n!$acc kernels loop independent copy(x(1:n))
        do i = 1, n\n!$omp end nonsense\nx(i) = i\n!$ x(i) = 0\n!$omp flush\nend do\nend";
    let directory = TestDirectory::with_files(&[("f.f90", source)]);
    assert_check_passes(&directory, "f.f90", "-fopenmp -fno-openmp");
    directory
        .run_fortile("build f.f90 --auto --target c -o lib")
        .assert_status(0)
        .assert_output_contains("add -fopenmp to FFLAGS");
    directory
        .run_fortile("gen f.f90 --fflags=-fopenacc")
        .assert_status(2)
        .assert_output_contains("`!$acc kernels loop`");
    directory.run_fortile("gen f.f90 --fflags=-fopenmp").assert_status(2).assert_output_contains("`!$omp parallel do`");
}

/// gfortran accepts these specifiers from version 15 on, so the expected values come from numpy.
#[test]
fn do_concurrent_takes_every_locality_specifier() {
    let source = "subroutine summarize(n, x, total, peak, t, scale)\nreal(8) x(n), total, peak, t, scale
        do concurrent (i = 1:n) default(none) local(t) local_init(scale) shared(x) reduce(+:total) reduce(max: peak)
        scale = 2*scale\nt = scale*x(i)\ntotal = total + t\npeak = max(peak, t)\nend do\nend";
    let directory = TestDirectory::with_files(&[("summarize.f90", source)]);
    directory.run_numpy("np.savez('in.npz', x=np.arange(100.), total=1., peak=0., t=5., scale=3.)");
    directory.run_fortile("run summarize.f90 --auto --target c --inputs in.npz --outputs out.npz").assert_status(0);
    directory
        .run_numpy("out = np.load('out.npz')\nassert (out['total'], out['peak']) == (29701, 594) and 't' not in out");
}
