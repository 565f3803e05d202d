//! The exported functions. `fortile.h` documents those for users, and `fortile-runtime.h` those for generated code.
//!
//! An error ends the program with a message.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use smallvec::SmallVec;

use super::call::{begin_call, end_call};
use super::kept_arrays::{self, run_update};
use super::lifetime::{RuntimeAllocator, find_kept_block, has_kept_arrays};
use super::packing::{PackedArgument, declare_packed_argument};
use super::procedure::Procedure;
use super::process::{Process, Startup, exit_with_error, start_process};
use super::report::get_report_path;
use crate::code::EntryPoint;
use crate::drivers::is_forked;
use crate::section::{Axis, Section};
use crate::{Error, Result};

const STAGE_AFTER: c_int = 1;
const STAGE_DONE: c_int = 2;
const STAGE_ALONE: c_int = 3;
const ALL_EXCEPTIONS: c_int = -1;
const MAX_RANK: usize = 15;
/// The size that is assumed for the elements of an array from C, until a call tells.
const DEFAULT_ELEMENT_BYTES: usize = 8;

#[global_allocator]
static ALLOCATOR: RuntimeAllocator = RuntimeAllocator;

/// Large enough for any `fenv_t`.
type FloatingPointEnvironment = [u64; 16];

unsafe extern "C" {
    safe fn fegetexcept() -> c_int;
    safe fn fetestexcept(exceptions: c_int) -> c_int;
    safe fn feclearexcept(exceptions: c_int) -> c_int;
    fn feholdexcept(environment: *mut FloatingPointEnvironment) -> c_int;
    fn fesetenv(environment: *const FloatingPointEnvironment) -> c_int;
}

/// Runs `work` with floating-point traps masked, and leaves the exception flags as they were. Drivers and vector code
/// raise exceptions that the source does not, and the drivers' threads inherit the mask.
fn run_or_exit<T>(work: impl FnOnce() -> Result<T>) -> T {
    let (has_traps, mut environment) = (fegetexcept() > 0, FloatingPointEnvironment::default());
    let unraised_flags = !fetestexcept(ALL_EXCEPTIONS);
    if has_traps {
        unsafe { feholdexcept(&mut environment) };
    }
    let result = work().unwrap_or_else(|error| exit_with_error(&error));
    if has_traps {
        unsafe { fesetenv(&environment) };
    } else if let raised_flags @ 1.. = fetestexcept(unraised_flags) {
        feclearexcept(raised_flags);
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ft_start(target: *const c_char, in_parallel_region: Option<extern "C" fn() -> c_int>) {
    let target = unsafe { CStr::from_ptr(target) }.to_string_lossy().parse();
    start_process(Startup {
        target,
        in_parallel_region,
        report_path: get_report_path(),
        process_id: std::process::id(),
    });
}

/// `ft_procedure`.
#[repr(C)]
struct StoredProcedure {
    loaded: AtomicPtr<Procedure>,
    _target: *const c_char,
    description: *const c_char,
    entry_points: [*const EntryPoint; 3],
}

impl StoredProcedure {
    unsafe fn load(&self) -> Result<&'static Procedure> {
        if self.loaded.load(Ordering::Acquire).is_null() {
            let get_entry_points = |program: usize, count| {
                (!self.entry_points[program].is_null())
                    .then(|| unsafe { std::slice::from_raw_parts(self.entry_points[program], count) }.to_vec())
            };
            let procedure = Box::into_raw(Box::new(Procedure::load(
                unsafe { CStr::from_ptr(self.description) }.to_bytes(),
                get_entry_points,
            )?));
            if self
                .loaded
                .compare_exchange(std::ptr::null_mut(), procedure, Ordering::AcqRel, Ordering::Acquire)
                .is_err()
            {
                drop(unsafe { Box::from_raw(procedure) });
            }
        }
        Ok(unsafe { &*self.loaded.load(Ordering::Acquire) })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ft_call(stored: &StoredProcedure, stage: c_int, arguments: *const usize) -> c_int {
    run_or_exit(|| unsafe {
        let procedure = stored.load()?;
        let addresses = std::slice::from_raw_parts(arguments, procedure.get_arguments().len());
        match stage {
            STAGE_AFTER => end_call(procedure, addresses).map(|()| STAGE_DONE),
            _ => Ok(if begin_call(procedure, addresses, stage != STAGE_ALONE)? { STAGE_DONE } else { STAGE_AFTER }),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fortile_keep(host: usize, bytes: usize) {
    if bytes > 0 {
        run_or_exit(|| unsafe { kept_arrays::keep_array(host..host + bytes, DEFAULT_ELEMENT_BYTES) });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fortile_release(host: usize) {
    run_or_exit(|| unsafe { kept_arrays::release_array(host) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fortile_update_host(host: usize, bytes: usize) {
    if bytes > 0 {
        run_or_exit(|| unsafe { kept_arrays::update_host((host..host + bytes).into()) });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fortile_update_device(host: usize, bytes: usize) {
    if bytes > 0 {
        run_or_exit(|| unsafe { kept_arrays::update_device((host..host + bytes).into()) });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fortile_device_pointer(host: usize) -> usize {
    run_or_exit(|| unsafe { kept_arrays::get_device_pointer(host) })
}

#[unsafe(no_mangle)]
extern "C" fn fortile_wait() {
    if !is_forked() {
        run_or_exit(|| Process::get()?.device.wait());
    }
}

#[unsafe(no_mangle)]
extern "C" fn ft_has_kept_arrays() -> bool {
    has_kept_arrays()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ft_release_block(block: *mut c_void, preserves_contents: bool) {
    if let Some(range) = unsafe { find_kept_block(block) } {
        run_or_exit(|| unsafe { kept_arrays::release_block(range, preserves_contents) });
    }
}

/// `ft_operation`: what a procedure of `fortile.f90` does with its array.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
#[expect(dead_code, reason = "the values come from C")]
enum Operation {
    Keep,
    Release,
    UpdateHost,
    UpdateDevice,
    GetDevicePointer,
    Pull,
    Push,
    Lend,
    Reclaim,
    Refresh,
}

/// `ft_descriptor`: a Fortran array descriptor, in a layout that is the same for every compiler.
#[repr(C)]
struct Descriptor {
    first_element: usize,
    element_bytes: usize,
    rank: usize,
    is_derived_type: bool,
    /// The extent and the stride in bytes of each axis. The last extent of an assumed-size array is -1.
    axes: [[isize; 2]; MAX_RANK],
}

impl Descriptor {
    fn is_assumed_size(&self) -> bool {
        self.axes[..self.rank].last().is_some_and(|[extent, _]| *extent == -1)
    }

    /// Whether every stride is that of a contiguous array, also on axes of extent 1.
    fn has_contiguous_strides(&self) -> bool {
        let check_axis =
            |expected: isize, &[extent, stride]: &[isize; 2]| (stride == expected).then(|| stride * extent);
        self.axes[..self.rank].iter().try_fold(self.element_bytes as isize, check_axis).is_some()
    }

    /// `None` for an empty or unallocated array. An assumed-size array reaches to the end of what is kept.
    fn to_section(&self, operation: Operation) -> Result<Option<Section>> {
        let (mut start, mut axes) = (self.first_element, SmallVec::<Axis, 4>::new());
        if self.is_assumed_size() && matches!(operation, Operation::Lend | Operation::Reclaim | Operation::Refresh) {
            let bytes = run_update(|_, residency| Ok(unsafe { residency.count_remaining_bytes(start) }))?;
            return Ok(bytes.map(|bytes| (start..start + bytes).into()));
        } else if self.is_assumed_size() {
            return Err(Error::input("the size of an assumed-size array is not known; pass a section of it"));
        }
        for &[extent, stride] in &self.axes[..self.rank] {
            start = start.wrapping_add_signed((extent - 1) * stride.min(0));
            axes.push(Axis { count: extent.max(0) as usize, stride: stride.unsigned_abs() });
        }
        axes.sort_by_key(|axis| axis.stride);
        let is_empty = self.first_element == 0 || self.element_bytes == 0 || axes.iter().any(|axis| axis.count == 0);
        Ok((!is_empty).then(|| Section::new(start, self.element_bytes, axes)))
    }
}

/// Returns the pointer for `GetDevicePointer`. Only `Pull` reads `argument` and `origin`, each -1 if there is none.
#[unsafe(no_mangle)]
unsafe extern "C" fn ft_apply_operation(
    operation: Operation,
    descriptor: &Descriptor,
    argument: isize,
    origin: isize,
) -> usize {
    run_or_exit(|| unsafe {
        let Some(section) = descriptor.to_section(operation)? else { return Ok(0) };
        let start = section.get_span().start;
        // Fortran passes a copy of an array with gaps. Compilers differ on one whose only other strides have extent 1.
        let is_packed = origin >= 0 || !section.is_contiguous() || start != descriptor.first_element;
        let may_be_packed = is_packed || !descriptor.has_contiguous_strides();
        if operation == Operation::Pull
            && may_be_packed
            && let Ok(argument) = argument.try_into()
        {
            declare_packed_argument(PackedArgument {
                argument,
                origin: origin.try_into().ok(),
                storage: section.clone(),
            });
        }
        match operation {
            Operation::Keep if descriptor.is_derived_type => {
                Err(Error::input("fortile_keep takes no derived type; keep its array components"))
            }
            Operation::Keep if !section.is_contiguous() => {
                Err(Error::input("fortile_keep was given a section with gaps; keep the whole array"))
            }
            Operation::Keep => kept_arrays::keep_array(section.get_span(), descriptor.element_bytes),
            Operation::Release => kept_arrays::release_array(start),
            Operation::UpdateHost => kept_arrays::update_host(section),
            Operation::UpdateDevice => kept_arrays::update_device(section),
            Operation::GetDevicePointer => return kept_arrays::get_device_pointer(descriptor.first_element),
            _ if !has_kept_arrays() => Ok(()),
            Operation::Pull | Operation::Push if !may_be_packed => Ok(()),
            Operation::Pull | Operation::Refresh => run_update(|_, residency| residency.acquire_for_host(&section)),
            Operation::Push => run_update(|_, residency| {
                // `Pull` left no device writes, so any that exist now show that the array was passed in place.
                let was_in_place = !is_packed && residency.has_device_writes(&section);
                if was_in_place { Ok(()) } else { residency.record_host_write(&section) }
            }),
            Operation::Lend => run_update(|_, residency| residency.check_out(&section, false)),
            Operation::Reclaim => run_update(|_, residency| residency.check_in(&section)),
        }?;
        Ok(0)
    })
}
