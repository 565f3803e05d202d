! The module of a library, for a program that has no device.
module fortile
  use, intrinsic :: iso_c_binding
  interface fortile_keep; module procedure ignore; end interface
  interface fortile_release; module procedure ignore; end interface
  interface fortile_update_host; module procedure ignore; end interface
  interface fortile_update_device; module procedure ignore; end interface
contains
  subroutine ignore(array)
    real(8) :: array(..)
  end subroutine
  type(c_ptr) function fortile_device_pointer(array)
    real(8), target :: array(..)
    fortile_device_pointer = c_loc(array)
  end function
end module
