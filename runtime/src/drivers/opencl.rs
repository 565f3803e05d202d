//! OpenCL devices, through the loader that the system provides.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use opencl3::command_queue::{self as queue, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{self, Device};
use opencl3::error_codes::{self as codes, ClError};
use opencl3::event::Event;
use opencl3::kernel::{Kernel, set_kernel_arg};
use opencl3::memory::{
    CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, create_buffer, release_mem_object,
};
use opencl3::platform::{Platform, get_platforms};
use opencl3::program::Program;
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_command_queue, cl_event, cl_mem};

use super::info::{DeviceInfo, DeviceKind, DeviceList, Vendor};
use super::interface::{Address, Driver, Endpoint, Fence, Launch, Module, compilation_error, group_count_error};
use crate::code::{DeviceCode, Target};
use crate::{Error, Result, get_environment_variable, lock};

fn convert_error(code: impl Into<ClError>) -> Error {
    let code = code.into();
    match code.0 {
        codes::CL_MEM_OBJECT_ALLOCATION_FAILURE | codes::CL_OUT_OF_HOST_MEMORY => {
            Error::environment("the OpenCL device ran out of memory")
        }
        codes::CL_INVALID_WORK_GROUP_SIZE => Error::limit("a work-group needs more registers than the device has"),
        codes::CL_INVALID_GLOBAL_WORK_SIZE => Error::limit("a launch has more work-items than the device's limit"),
        _ => Error::environment(format!("the OpenCL driver reported {code}")),
    }
}

/// The host gets at most twice this many commands ahead of the device, since a driver keeps each one in memory.
const THROTTLE_INTERVAL: usize = 1024;

struct Queue {
    commands: CommandQueue,
    count: usize,
    throttle_event: Option<Event>,
}

impl Queue {
    fn enqueue(&mut self, enqueue: impl FnOnce(cl_command_queue) -> std::result::Result<cl_event, i32>) -> Result<()> {
        let event = Event::new(enqueue(self.commands.get()).map_err(convert_error)?);
        self.count += 1;
        if !self.count.is_multiple_of(THROTTLE_INTERVAL) {
            return Ok(());
        }
        self.throttle_event.replace(event).map_or(Ok(()), |earlier| earlier.wait().map_err(convert_error))
    }
}

/// An extension that the code enables and the device lacks.
fn find_missing_extension<'a>(code: &'a str, extensions: &str) -> Option<&'a str> {
    let mut needed = code.lines().filter_map(|line| line.strip_prefix("#pragma OPENCL EXTENSION ")?.split(' ').next());
    needed.find(|name| !extensions.split_whitespace().any(|known| known == *name))
}

/// Every usable device. Its index here is `DeviceInfo::index`.
fn enumerate_devices() -> Vec<(Device, DeviceInfo)> {
    let mut devices = vec![];
    for platform in get_platforms().unwrap_or_default() {
        for device in platform.get_devices(device::CL_DEVICE_TYPE_ALL).unwrap_or_default().into_iter().map(Device::new)
        {
            if device.available() == Ok(true) && device.compiler_available() == Ok(true) {
                devices.extend(describe_device(&platform, &device, devices.len()).map(|info| (device, info)));
            }
        }
    }
    devices
}

fn describe_device(platform: &Platform, device: &Device, index: usize) -> opencl3::Result<DeviceInfo> {
    let (name, work_item_sizes) = (device.name()?.trim().to_owned(), device.max_work_item_sizes()?);
    let is_cpu = device.dev_type()? & device::CL_DEVICE_TYPE_CPU != 0;
    let vendor = Vendor::detect(&format!("{} {name}", device.vendor()?));
    let capability = || Some((device.compute_capability_major_nv().ok()?, device.compute_capability_minor_nv().ok()?));
    let global_memory = device.global_mem_size()? as usize;
    Ok(DeviceInfo {
        target: Target::OpenCl,
        index,
        name,
        driver: format!("{} {}", platform.name()?, device.driver_version()?),
        kind: if is_cpu { DeviceKind::Cpu } else { DeviceKind::Gpu },
        vendor,
        compute_units: device.max_compute_units()? as usize,
        max_work_group_size: device.max_work_group_size()?,
        max_work_item_sizes: [0, 1, 2].map(|axis| work_item_sizes.get(axis).copied().unwrap_or(1)),
        local_memory: device.local_mem_size()? as usize,
        global_memory,
        // NVIDIA reports a quarter of its memory, and grants all of it.
        max_allocation: if vendor == Vendor::Nvidia { global_memory } else { device.max_mem_alloc_size()? as usize },
        max_parameter_bytes: device.max_parameter_size()?,
        fp64: device.extensions()?.contains("cl_khr_fp64"),
        vector_bytes: 4 * device.native_vector_width_float()? as usize,
        compute_capability: (vendor == Vendor::Nvidia).then(capability).flatten(),
    })
}

/// Whether the loader's directory names any driver.
fn has_registered_driver() -> bool {
    let directory = get_environment_variable("OCL_ICD_VENDORS").unwrap_or_else(|| "/etc/OpenCL/vendors".into());
    let mut entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.any(|entry| entry.path().extension().is_some_and(|extension| extension == "icd"))
}

pub fn list_devices() -> DeviceList {
    let devices: Vec<DeviceInfo> = enumerate_devices().into_iter().map(|(_, info)| info).collect();
    // SAFETY: the vendor's driver is made to be loaded, and stays loaded.
    let has_nvidia_driver =
        || unsafe { libloading::Library::new("libnvidia-opencl.so.1") }.map(std::mem::forget).is_ok();
    let mut advice = vec![];
    let lacks_loader = get_platforms().is_err_and(|error| error.0 == codes::DLOPEN_RUNTIME_LOAD_FAILED);
    if lacks_loader {
        advice.push("opencl: libOpenCL.so.1 was not found; install it (Debian and Ubuntu: ocl-icd-libopencl1)");
    }
    if devices.iter().all(|info| info.vendor != Vendor::Nvidia) && has_nvidia_driver() {
        advice.push(
            "opencl: NVIDIA's driver is installed but not registered; write the line libnvidia-opencl.so.1 into \
             /etc/OpenCL/vendors/nvidia.icd, or into DIR/nvidia.icd and set OCL_ICD_VENDORS=DIR",
        );
    } else if devices.is_empty() && !has_registered_driver() {
        advice.push("opencl: no driver is registered; install the GPU vendor's, or PoCL for the CPU (pocl-opencl-icd)");
    } else if devices.is_empty() && !lacks_loader {
        advice.push(
            "opencl: a driver is registered, but offers no device; PoCL needs a writable cache directory, so if HOME \
             is not writable, set POCL_CACHE_DIR",
        );
    }
    DeviceList { devices, advice: advice.into_iter().map(String::from).collect() }
}

pub struct OpenCl {
    context: Context,
    queue: Arc<Mutex<Queue>>,
    extensions: String,
    options: String,
    /// PoCL keeps its own cache, and compiles everything a second time to hand out a binary.
    caches_binaries: bool,
}

impl OpenCl {
    pub fn open(info: &DeviceInfo) -> Result<Self> {
        let (device, _) =
            enumerate_devices().into_iter().nth(info.index).ok_or_else(|| convert_error(codes::CL_DEVICE_NOT_FOUND))?;
        let context = Context::from_device(&device).map_err(convert_error)?;
        // The call that replaces this one needs OpenCL 2.0.
        #[allow(deprecated)]
        let commands = CommandQueue::create_default(&context, 0).map_err(convert_error)?;
        let queue = Arc::new(Mutex::new(Queue { commands, count: 0, throttle_event: None }));
        let exact =
            device.single_fp_config().map_err(convert_error)? & device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0;
        let rounding = if exact { " -cl-fp32-correctly-rounded-divide-sqrt" } else { "" };
        let mma = if info.compute_capability >= Some((9, 0)) { " -DFORTILE_MATRIX_UNIT" } else { "" };
        let options = format!("-w{rounding}{mma}");
        let caches_binaries =
            !["Portable Computing Language", "Oclgrind"].iter().any(|name| info.driver.starts_with(name));
        Ok(Self { context, queue, extensions: device.extensions().map_err(convert_error)?, options, caches_binaries })
    }

    fn create_module(&self, program: &Program, code: &DeviceCode, functions: &[usize]) -> Result<Arc<dyn Module>> {
        let mut kernels: Vec<_> = code.functions.iter().map(|_| None).collect();
        for index in functions {
            let function = &code.functions[*index];
            let kernel = Kernel::create(program, &function.symbol).map_err(convert_error)?;
            kernels[*index] = Some((kernel, function.work_group_size));
        }
        Ok(Arc::new(OpenClModule { kernels: Mutex::new(kernels), queue: self.queue.clone() }))
    }
}

impl Driver for OpenCl {
    fn allocate(&self, bytes: usize) -> Result<Address> {
        // SAFETY: no host pointer is involved.
        let buffer = unsafe { create_buffer(self.context.get(), CL_MEM_READ_WRITE, bytes, null_mut()) };
        buffer.map(|buffer| buffer as Address).map_err(convert_error)
    }

    unsafe fn free(&self, buffer: Address, _: usize) {
        unsafe { release_mem_object(buffer as cl_mem) }.ok();
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<usize> {
        // SAFETY: the buffer is never released or unmapped, and no command names it.
        let buffer =
            unsafe { create_buffer(self.context.get(), CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes, null_mut()) };
        let (buffer, mut pointer) = (buffer.map_err(convert_error)?, null_mut());
        lock(&self.queue).enqueue(|commands| unsafe {
            queue::enqueue_map_buffer(
                commands,
                buffer,
                CL_BLOCKING,
                CL_MAP_READ | CL_MAP_WRITE,
                0,
                bytes,
                &mut pointer,
                0,
                null(),
            )
        })?;
        Ok(pointer as usize)
    }

    fn has_pointers(&self) -> bool {
        false
    }

    #[rustfmt::skip]
    unsafe fn copy(&self, destination: Endpoint, source: Endpoint, width: usize, row_count: usize) -> Result<()> {
        let get_parts = |endpoint| match endpoint {
            Endpoint::Pinned { address, pitch } => (address as *mut c_void, [0; 3], pitch),
            Endpoint::Device { buffer, offset, pitch } => (buffer as cl_mem, [offset, 0, 0], pitch),
        };
        let ((to, to_origin, to_pitch), (from, from_origin, from_pitch)) = (get_parts(destination), get_parts(source));
        let (to_offset, from_offset, region) = (to_origin[0], from_origin[0], [width, row_count, 1]);
        let (to_origin, from_origin, region) = (to_origin.as_ptr(), from_origin.as_ptr(), region.as_ptr());
        lock(&self.queue).enqueue(|commands| unsafe {
            match (destination, source, row_count) {
                (Endpoint::Pinned { .. }, _, 1) =>
                    queue::enqueue_read_buffer(commands, from, CL_NON_BLOCKING, from_offset, width, to, 0, null()),
                (_, Endpoint::Pinned { .. }, 1) =>
                    queue::enqueue_write_buffer(commands, to, CL_NON_BLOCKING, to_offset, width, from, 0, null()),
                (_, _, 1) => queue::enqueue_copy_buffer(commands, from, to, from_offset, to_offset, width, 0, null()),
                (Endpoint::Pinned { .. }, ..) => queue::enqueue_read_buffer_rect(
                    commands, from, CL_NON_BLOCKING, from_origin, to_origin, region, from_pitch, 0, to_pitch, 0, to, 0, null(),
                ),
                (_, Endpoint::Pinned { .. }, _) => queue::enqueue_write_buffer_rect(
                    commands, to, CL_NON_BLOCKING, to_origin, from_origin, region, to_pitch, 0, from_pitch, 0, from, 0, null(),
                ),
                _ => queue::enqueue_copy_buffer_rect(
                    commands, from, to, from_origin, to_origin, region, from_pitch, 0, to_pitch, 0, 0, null(),
                ),
            }
        })
    }

    fn record_fence(&self) -> Result<Box<dyn Fence>> {
        let commands = &lock(&self.queue).commands;
        // SAFETY: the wait list is empty.
        let event = unsafe { commands.enqueue_marker_with_wait_list(&[]) }.map_err(convert_error)?;
        commands.flush().map_err(convert_error)?;
        Ok(Box::new(event))
    }

    fn finish(&self) -> Result<()> {
        lock(&self.queue).commands.finish().map_err(convert_error)
    }

    fn get_cache_key(&self) -> Option<String> {
        self.caches_binaries.then(|| self.options.clone())
    }

    fn compile(&self, code: &DeviceCode, functions: &[usize]) -> Result<(Arc<dyn Module>, Vec<u8>)> {
        let source = code.join_source(functions.iter().copied());
        if let Some(name) = find_missing_extension(&source, &self.extensions) {
            return Err(Error::limit(format!("the kernel needs {name}, which the device lacks"))
                .with_note("use another device, or `--target c`"));
        }
        let program = Program::create_and_build_from_source(&self.context, &source, &self.options)
            .map_err(|log| compilation_error("the OpenCL driver", &log))?;
        let binary = if self.caches_binaries { program.get_binaries().map_err(convert_error)?.pop() } else { None };
        Ok((self.create_module(&program, code, functions)?, binary.unwrap_or_default()))
    }

    fn load(&self, binary: &[u8], code: &DeviceCode, functions: &[usize]) -> Result<Arc<dyn Module>> {
        let program = Program::create_and_build_from_binary(&self.context, &[binary], &self.options);
        self.create_module(&program.map_err(convert_error)?, code, functions)
    }
}

impl Fence for Event {
    fn wait(&self) -> Result<()> {
        Event::wait(self).map_err(convert_error)
    }
}

/// A kernel with its work-group size.
type SizedKernel = (Kernel, [usize; 3]);

struct OpenClModule {
    kernels: Mutex<Vec<Option<SizedKernel>>>,
    queue: Arc<Mutex<Queue>>,
}

impl Module for OpenClModule {
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let kernels = lock(&self.kernels);
        let (kernel, local_size) =
            kernels[launch.function].as_ref().ok_or_else(|| convert_error(codes::CL_INVALID_KERNEL))?;
        for (index, parameter) in launch.parameters.iter().enumerate() {
            unsafe { set_kernel_arg(kernel.get(), index as u32, parameter.size, parameter.as_ptr()) }
                .map_err(convert_error)?;
        }
        let mut global_size = launch.group_counts;
        for (count, size) in global_size.iter_mut().zip(*local_size) {
            let work_item_count = count.checked_mul(size).filter(|_| *count <= i32::MAX as usize);
            *count = work_item_count.ok_or_else(|| group_count_error(launch.group_counts))?;
        }
        let (global_size, local_size) = (global_size.as_ptr(), local_size.as_ptr());
        lock(&self.queue).enqueue(|commands| unsafe {
            queue::enqueue_nd_range_kernel(commands, kernel.get(), 3, null(), global_size, local_size, 0, null())
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn extensions_are_compared_whole() {
        let code = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable";
        assert_eq!(super::find_missing_extension(code, "cl_khr_fp64 cl_khr_int64"), Some("cl_khr_int64_base_atomics"));
        assert_eq!(super::find_missing_extension(code, "cl_khr_int64_base_atomics  cl_khr_fp64"), None);
    }
}
