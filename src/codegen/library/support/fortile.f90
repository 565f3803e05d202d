! Keeps arrays on the device between the calls of a library that fortile built. fortile.h describes each procedure.
! They take arrays of any intrinsic type and rank, and the two updates take any section.
module fortile
  use, intrinsic :: iso_c_binding, only: c_ptr
  implicit none
  private :: c_ptr

  interface
    subroutine fortile_keep(array) bind(c, name='ft_keep_array')
      type(*), intent(in), target :: array(..)
    end subroutine
    subroutine fortile_release(array) bind(c, name='ft_release_array')
      type(*), intent(inout), target :: array(..)
    end subroutine
    subroutine fortile_update_host(section) bind(c, name='ft_update_host_section')
      type(*), intent(inout), target :: section(..)
    end subroutine
    subroutine fortile_update_device(section) bind(c, name='ft_update_device_section')
      type(*), intent(in), target :: section(..)
    end subroutine
    function fortile_device_pointer(array) bind(c, name='ft_array_pointer')
      import :: c_ptr
      type(*), intent(in), target :: array(..)
      type(c_ptr) :: fortile_device_pointer
    end function
    subroutine fortile_wait() bind(c)
    end subroutine
  end interface
end module

! What the generated Fortran uses. It imports these under other names, since a procedure may hide an intrinsic.
module fortile_internal
  implicit none
  intrinsic :: allocated, associated, int, lbound, len, len_trim, logical, merge, present, same_type_as, size, ubound

  ! Fortran packs a section with gaps before a call. These two tell the runtime where it lies, and keep its array
  ! coherent if that is kept. The components of one array of records have one origin, and other sections have -1.
  interface
    pure subroutine pull(section, argument_index, origin) bind(c, name='ft_pull_section')
      use, intrinsic :: iso_c_binding, only: c_long_long
      type(*), intent(in), target :: section(..)
      integer(c_long_long), value :: argument_index, origin
    end subroutine
    pure subroutine push(section) bind(c, name='ft_push_section')
      type(*), intent(in), target :: section(..)
    end subroutine
  end interface

  ! The same for any array, around a call that only the original code can take.
  interface
    pure subroutine lend(array) bind(c, name='ft_lend_array')
      type(*), intent(in), target :: array(..)
    end subroutine
    ! Makes the host copy current for reading.
    pure subroutine refresh(array) bind(c, name='ft_refresh_array')
      type(*), intent(in), target :: array(..)
    end subroutine
    pure function has_kept_arrays() bind(c, name='ft_has_kept_arrays')
      use, intrinsic :: iso_c_binding, only: c_bool
      logical(c_bool) :: has_kept_arrays
    end function
    pure subroutine reclaim(array) bind(c, name='ft_reclaim_array')
      type(*), intent(in), target :: array(..)
    end subroutine
  end interface
contains
  ! The code of the first character in text(first:last) that is not a blank, or else that of a blank.
  ! `recursive` keeps its local variable automatic under -fno-automatic.
  pure recursive function find_code(text, first, last) result(code)
    character(*), intent(in) :: text
    integer(8), intent(in) :: first, last
    integer(4) :: code
    integer(8) :: position
    position = first - 1 + verify(text(first:), ' ', kind=8)
    code = iachar(' ', 4)
    if (first <= position .and. position <= last) code = iachar(text(position:position), 4)
  end function
end module
