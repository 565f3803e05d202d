! Conjugate gradients for the module `system`. The scalars and the stopping test stay on the device: once the status is
! not RUNNING, further iterations are no-ops. All arrays have lower bound 0.
!
! r and p are scaled by about the largest entry of b, so that their squares neither overflow nor underflow.
#define FINITE(v) (v - v == 0)
#if CONJUGATE
#define LEFT(v) conjg(v)
#else
#define LEFT(v) (v)
#endif
#if PRECONDITIONED
#define Z(row) (inverse_diagonal(row) * r(row))
#else
#define Z(row) r(row)
#endif
#if COMPLEX_VALUES
#define SQUARE(v) (real(v)**2 + aimag(v)**2)
#else
#define SQUARE(v) ((v)**2)
#endif
#if USE_MAX_NORM
#define ACCUMULATE(norm, v) max(norm, abs(v))
#define RESIDUAL(norm) (norm * unit(0))
#else
#define ACCUMULATE(norm, v) norm + SQUARE(v)
#define RESIDUAL(norm) sqrt(norm / b_norm(0))
#endif
#define RHO_IS_NORM (!PRECONDITIONED && !USE_MAX_NORM && (CONJUGATE || !COMPLEX_VALUES))

module conjugate_gradients
  use system
  implicit none
  SCALAR, allocatable :: b(:), x(:), r(:), p(:), q(:), inverse_diagonal(:), rho(:)
  real(KIND), allocatable :: tolerance(:), unit(:), b_norm(:)
  integer, allocatable :: limit(:), warm(:), iteration(:)
  ! A ring buffer of the latest residuals, followed by the index of the last one and the status.
  real(KIND), allocatable :: residual_log(:)

contains

  ! Records the result of iteration `number` and evaluates the stopping test, if `is_active`.
  subroutine record_iteration(number, new_rho, residual, is_active)
    integer, value :: number
    SCALAR, intent(in) :: new_rho
    real(KIND), value :: residual
    logical, intent(in) :: is_active
    integer :: status

    status = RUNNING
    if (new_rho == 0) status = BREAKDOWN
    if (number >= limit(0)) status = LIMIT_REACHED
    if (residual < tolerance(0) .or. residual == 0) status = CONVERGED
    if (.not. (FINITE(new_rho) .and. FINITE(residual))) status = NOT_FINITE
    if (is_active) then
      rho(0) = new_rho
      iteration(0) = number
      residual_log(mod(number, RING_CAPACITY)) = residual
      residual_log(RING_CAPACITY) = mod(number, RING_CAPACITY)
      residual_log(RING_CAPACITY + 1) = status
    end if
  end subroutine

  ! Computes the initial residual (of x for a warm start, else of zero) and the first search direction.
  subroutine begin()
    real(KIND) :: largest, norm, norm_of_b, inverse_unit
    SCALAR :: first_rho, row_residual
    logical :: from_x
    integer :: row

    largest = 0
    do row = 0, n - 1
      largest = max(largest, abs(b(row)))
    end do
    unit(0) = scale(real(1, KIND), max(minexponent(largest), min(exponent(largest), maxexponent(largest) - 2)))
    inverse_unit = 1 / unit(0)
    from_x = warm(0) /= 0 .and. (largest > 0 .or. USE_MAX_NORM /= 0)
    first_rho = 0
    norm = 0
    norm_of_b = 0
    do row = 0, n - 1
      if (.not. from_x) x(row) = 0
    end do
    call prepare_system(x, from_x)
    do row = 0, n - 1
      row_residual = b(row)
      if (from_x) row_residual = row_residual - system_row(row, x)
      r(row) = inverse_unit * row_residual
      p(row) = Z(row)
      first_rho = first_rho + LEFT(r(row)) * p(row)
      norm = ACCUMULATE(norm, r(row))
      norm_of_b = norm_of_b + SQUARE(inverse_unit * b(row))
    end do
    b_norm(0) = max(norm_of_b, tiny(norm_of_b))
    call record_iteration(0, first_rho, RESIDUAL(norm), .true.)
  end subroutine

  subroutine iterate(steps)
    integer, intent(in) :: steps
    SCALAR :: curvature, next_rho, alpha, beta, product
    real(KIND) :: norm
    logical :: is_running
    integer :: step, row

    is_running = residual_log(RING_CAPACITY + 1) == RUNNING
    do step = 1, steps
      call prepare_system(p, is_running)
      curvature = 0
      do row = 0, n - 1
        if (is_running) then
          product = system_row(row, p)
          q(row) = product
          curvature = curvature + LEFT(p(row)) * product
        end if
      end do

      alpha = rho(0) / curvature
      residual_log(RING_CAPACITY + 1) = merge(real(merge(BREAKDOWN, NOT_FINITE, FINITE(curvature)), KIND), &
          residual_log(RING_CAPACITY + 1), &
          residual_log(RING_CAPACITY + 1) == RUNNING .and. .not. (FINITE(alpha) .and. FINITE(curvature)))
      is_running = residual_log(RING_CAPACITY + 1) == RUNNING
      next_rho = 0
      norm = 0
      ! Iterate in reverse, so that this pass and the next start with data that is still cached.
      do row = n - 1, 0, -1
        if (is_running) then
          r(row) = r(row) - alpha * q(row)
          next_rho = next_rho + LEFT(r(row)) * Z(row)
#if !RHO_IS_NORM
          norm = ACCUMULATE(norm, r(row))
#endif
        end if
      end do
#if RHO_IS_NORM
      norm = real(next_rho, KIND)
#endif

      beta = next_rho / rho(0)
      call record_iteration(iteration(0) + 1, next_rho, RESIDUAL(norm), is_running)
      do row = 0, n - 1
        if (is_running) then
          x(row) = x(row) + (alpha * unit(0)) * p(row)
          p(row) = Z(row) + beta * p(row)
        end if
      end do
    end do
  end subroutine
end module
