//! NVIDIA GPUs, through the CUDA driver. Its library is loaded at run time.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUmemorytype as MemoryType, CUresult};
use smallvec::SmallVec;

use super::info::{DeviceInfo, DeviceKind, DeviceList, Vendor};
use super::interface::{Address, Driver, Endpoint, Fence, Graph, Launch, Module, Parameter, group_count_error};
use super::nvrtc::{Nvrtc, Version};
use crate::code::{DeviceCode, Target};
use crate::{Error, Result};

/// The most blocks of one grid along its second and third axes.
const MAX_GRID_SIZE: usize = 65535;
const COMPILER_STACK_BYTES: usize = 16 << 20;

fn check(status: CUresult) -> Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::environment("the GPU ran out of memory")),
        _ => Err(Error::environment(format!("the CUDA driver reported {status:?}"))),
    }
}

/// The value that a driver call stores through its output parameter.
fn query<T: Default>(call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = T::default();
    check(call(&mut value))?;
    Ok(value)
}

fn get_driver_version() -> Result<Version> {
    query(|version| unsafe { sys::cuDriverGetVersion(version) }).map(|version| (version / 1000, version % 1000 / 10))
}

fn select_nvrtc((major, minor): (u32, u32)) -> Result<Nvrtc> {
    Nvrtc::select(get_driver_version()?, (10 * major + minor) as i32)
}

pub fn list_devices() -> DeviceList {
    // SAFETY: no other driver function is called unless the library is present.
    if !unsafe { sys::is_culib_present() } {
        return DeviceList::from_advice(
            "cuda: libcuda.so.1 was not found; on a machine with an NVIDIA GPU, install its driver",
        );
    }
    let count = check(unsafe { sys::cuInit(0) }).and_then(|()| query(|count| unsafe { sys::cuDeviceGetCount(count) }));
    let descriptions = count.map_or_else(|error| vec![Err(error)], |count| (0..count).map(describe_device).collect());
    let mut list = DeviceList::default();
    for description in descriptions {
        match description {
            Ok(info) => list.devices.push(info),
            Err(error) => list.advice.push(format!("cuda: {}", error.message)),
        }
    }
    list.advice.dedup();
    list
}

fn describe_device(index: i32) -> Result<DeviceInfo> {
    // SAFETY: the driver is initialized, and each call writes only its output parameter.
    let device = query(|device| unsafe { sys::cuDeviceGet(device, index) })?;
    let get = |attribute| {
        query(|value| unsafe { sys::cuDeviceGetAttribute(value, attribute, device) }).map(|value| value as usize)
    };
    let capability = (
        get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u32,
        get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u32,
    );
    let (driver, nvrtc) = (get_driver_version()?, select_nvrtc(capability)?.version);
    let memory_bytes = query(|bytes| unsafe { sys::cuDeviceTotalMem_v2(bytes, device) })?;
    let mut name = [0u8; 256];
    check(unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device) })?;
    Ok(DeviceInfo {
        target: Target::Cuda,
        index: index as usize,
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        driver: format!("CUDA {}.{}, NVRTC {}.{}", driver.0, driver.1, nvrtc.0, nvrtc.1),
        kind: DeviceKind::Gpu,
        vendor: Vendor::Nvidia,
        compute_units: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        max_work_group_size: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        max_work_item_sizes: [
            get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
            get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
            get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
        ],
        local_memory: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        global_memory: memory_bytes,
        max_allocation: memory_bytes,
        // Newer cards take more, but only with newer drivers. Two `int`s give the grid's offset.
        max_parameter_bytes: 4096 - 8,
        fp64: true,
        vector_bytes: 4,
        compute_capability: Some(capability),
    })
}

/// A device's primary context and one stream. Both live until the process ends.
#[derive(Clone, Copy)]
struct Queue {
    context: sys::CUcontext,
    stream: sys::CUstream,
}

// SAFETY: the driver's handles may be used from any thread on which their context is current.
unsafe impl Send for Queue {}
unsafe impl Sync for Queue {}
unsafe impl Send for CudaModule {}
unsafe impl Sync for CudaModule {}
unsafe impl Send for CudaGraph {}
unsafe impl Send for CudaEvent {}

impl Queue {
    /// Runs `work` with the context current, and then restores the thread's previous context.
    fn run_in_context<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: this context is never released, and the previous one is the caller's.
        let previous = query(|context| unsafe { sys::cuCtxGetCurrent(context) })?;
        if previous == self.context {
            return work();
        }
        check(unsafe { sys::cuCtxSetCurrent(self.context) })?;
        let result = work();
        check(unsafe { sys::cuCtxSetCurrent(previous) })?;
        result
    }

    fn call(&self, call: impl FnOnce() -> CUresult) -> Result<()> {
        self.run_in_context(|| check(call()))
    }

    fn query<T: Default>(&self, call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
        self.run_in_context(|| query(call))
    }

    fn finish(&self) -> Result<()> {
        self.call(|| unsafe { sys::cuStreamSynchronize(self.stream) })
    }
}

pub struct Cuda {
    queue: Queue,
    nvrtc: Nvrtc,
}

impl Cuda {
    pub fn open(info: &DeviceInfo) -> Result<Self> {
        // SAFETY: `list_devices` has initialized the driver and found this device.
        let device = query(|device| unsafe { sys::cuDeviceGet(device, info.index as i32) })?;
        let context = query(|context| unsafe { sys::cuDevicePrimaryCtxRetain(context, device) })?;
        let mut queue = Queue { context, stream: null_mut() };
        // A blocking stream is ordered with the default stream, on which callers use `fortile_device_pointer`.
        queue.stream = queue.query(|stream| unsafe { sys::cuStreamCreate(stream, 0) })?;
        Ok(Self { queue, nvrtc: select_nvrtc(info.compute_capability.unwrap_or_default())? })
    }

    /// Distributes the functions cyclically over one translation unit per processor, and compiles those in parallel.
    fn compile_images(&self, code: &DeviceCode, functions: &[usize]) -> Result<Vec<Vec<u8>>> {
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(functions.len());
        let compile =
            |first: usize| self.nvrtc.compile(&code.join_source(functions[first..].iter().copied().step_by(count)));
        std::thread::scope(|scope| {
            let spawn = |first| {
                std::thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, move || compile(first))
            };
            let threads: Vec<_> = (0..count).map(spawn).collect();
            let results = threads.into_iter().enumerate().map(|(first, thread)| match thread {
                Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                Err(_) => compile(first),
            });
            results.collect()
        })
    }
}

/// Concatenates images, each after its length, and keeps their alignment.
fn pack_images(images: Vec<Vec<u8>>) -> Vec<u8> {
    let mut binary = vec![];
    for mut image in images {
        image.resize(image.len().next_multiple_of(size_of::<u128>()), 0);
        binary.extend((image.len() as u128).to_le_bytes());
        binary.extend(image);
    }
    binary
}

fn unpack_images(mut binary: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = binary.split_first_chunk()?;
        let (image, rest) = rest.split_at_checked(u128::from_le_bytes(*length) as usize)?;
        binary = rest;
        Some(image)
    })
}

fn describe_endpoint(endpoint: Endpoint) -> (MemoryType, usize, usize) {
    match endpoint {
        Endpoint::Pinned { address, pitch } => (MemoryType::CU_MEMORYTYPE_HOST, address, pitch),
        Endpoint::Device { buffer, offset, pitch } => (MemoryType::CU_MEMORYTYPE_DEVICE, buffer + offset, pitch),
    }
}

impl Driver for Cuda {
    fn allocate(&self, bytes: usize) -> Result<Address> {
        self.queue.query(|pointer| unsafe { sys::cuMemAlloc_v2(pointer, bytes) }).map(|pointer| pointer as Address)
    }

    unsafe fn free(&self, buffer: Address, _: usize) {
        self.finish().and_then(|()| self.queue.call(|| unsafe { sys::cuMemFree_v2(buffer as u64) })).ok();
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<usize> {
        self.queue.query(|pointer| unsafe { sys::cuMemHostAlloc(pointer, bytes, 0) }).map(|pointer| pointer as usize)
    }

    fn has_pointers(&self) -> bool {
        true
    }

    unsafe fn copy(&self, destination: Endpoint, source: Endpoint, width: usize, row_count: usize) -> Result<()> {
        let ((to_type, to, to_pitch), (from_type, from, from_pitch)) =
            (describe_endpoint(destination), describe_endpoint(source));
        let stream = self.queue.stream;
        let rectangle = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: from_type,
            srcHost: from as *const c_void,
            srcDevice: from as u64,
            srcArray: null_mut(),
            srcPitch: from_pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: to_type,
            dstHost: to as *mut c_void,
            dstDevice: to as u64,
            dstArray: null_mut(),
            dstPitch: to_pitch,
            WidthInBytes: width,
            Height: row_count,
        };
        self.queue.call(|| unsafe {
            match row_count {
                1 => sys::cuMemcpyAsync(to as u64, from as u64, width, stream),
                // Within the device, only this function takes any pitch. It runs on the default stream.
                _ if to_type == from_type => sys::cuMemcpy2DUnaligned_v2(&rectangle),
                _ => sys::cuMemcpy2DAsync_v2(&rectangle, stream),
            }
        })
    }

    fn record_fence(&self) -> Result<Box<dyn Fence>> {
        self.queue.run_in_context(|| {
            let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
            let event =
                CudaEvent { queue: self.queue, event: query(|event| unsafe { sys::cuEventCreate(event, flags) })? };
            check(unsafe { sys::cuEventRecord(event.event, self.queue.stream) })?;
            Ok(Box::new(event) as Box<dyn Fence>)
        })
    }

    fn finish(&self) -> Result<()> {
        self.queue.finish()
    }

    fn get_cache_key(&self) -> Option<String> {
        Some(format!("packed images for {}", self.nvrtc.format_architecture()))
    }

    fn compile(&self, code: &DeviceCode, functions: &[usize]) -> Result<(Arc<dyn Module>, Vec<u8>)> {
        let binary = pack_images(self.compile_images(code, functions)?);
        Ok((self.load(&binary, code, functions)?, binary))
    }

    fn load(&self, binary: &[u8], code: &DeviceCode, functions: &[usize]) -> Result<Arc<dyn Module>> {
        let mut loaded = CudaModule { queue: self.queue, modules: vec![], functions: vec![None; code.functions.len()] };
        self.queue.run_in_context(|| {
            for image in unpack_images(binary) {
                // SAFETY: the image is NVRTC's, and complete.
                loaded.modules.push(query(|module| unsafe { sys::cuModuleLoadData(module, image.as_ptr().cast()) })?);
            }
            for (index, module) in functions.iter().zip(loaded.modules.iter().cycle()) {
                let function = &code.functions[*index];
                let symbol = CString::new(function.symbol.as_str()).unwrap_or_default();
                let handle = query(|handle| unsafe { sys::cuModuleGetFunction(handle, *module, symbol.as_ptr()) })?;
                let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                if function.dynamic_local_bytes > 0 {
                    check(unsafe { sys::cuFuncSetAttribute(handle, attribute, function.dynamic_local_bytes as i32) })?;
                }
                let block_size = function.work_group_size.map(|size| size as u32);
                loaded.functions[*index] =
                    Some(CudaFunction { handle, block_size, shared_bytes: function.dynamic_local_bytes as u32 });
            }
            Ok(())
        })?;
        Ok(Arc::new(loaded))
    }
}

#[derive(Clone, Copy)]
struct CudaFunction {
    handle: sys::CUfunction,
    block_size: [u32; 3],
    shared_bytes: u32,
}

struct CudaModule {
    queue: Queue,
    modules: Vec<sys::CUmodule>,
    functions: Vec<Option<CudaFunction>>,
}

impl CudaModule {
    /// Launches as many grids as the blocks need, each with its offset along the second and third axes. The context
    /// is current.
    unsafe fn launch_on_stream(&self, stream: sys::CUstream, launch: &Launch) -> Result<()> {
        let CudaFunction { handle, block_size: [block_x, block_y, block_z], shared_bytes } =
            self.functions[launch.function].ok_or_else(|| Error::environment("the CUDA binary lacks a function"))?;
        let [x, y, z] = launch.group_counts;
        if x.max(y).max(z) > i32::MAX as usize {
            return Err(group_count_error(launch.group_counts));
        }
        for first_z in (0..z).step_by(MAX_GRID_SIZE) {
            for first_y in (0..y).step_by(MAX_GRID_SIZE) {
                let offsets = [first_y as i32, first_z as i32];
                let offsets = offsets.iter().map(|offset| std::ptr::from_ref(offset).cast_mut().cast());
                let mut pointers: SmallVec<_, 32> =
                    launch.parameters.iter().map(Parameter::as_ptr).chain(offsets).collect();
                let [y, z] = [y - first_y, z - first_z].map(|remaining| remaining.min(MAX_GRID_SIZE) as u32);
                let (x, pointers) = (x as u32, pointers.as_mut_ptr());
                check(unsafe {
                    sys::cuLaunchKernel(
                        handle,
                        x,
                        y,
                        z,
                        block_x,
                        block_y,
                        block_z,
                        shared_bytes,
                        stream,
                        pointers,
                        null_mut(),
                    )
                })?;
            }
        }
        Ok(())
    }

    unsafe fn capture_on_stream(&self, stream: sys::CUstream, launches: &[Launch]) -> Result<CudaGraph> {
        unsafe {
            check(sys::cuStreamBeginCapture_v2(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED))?;
            let status = launches.iter().try_for_each(|launch| self.launch_on_stream(stream, launch));
            let graph = query(|graph| sys::cuStreamEndCapture(stream, graph))?;
            let executable =
                status.and_then(|()| query(|executable| sys::cuGraphInstantiateWithFlags(executable, graph, 0)));
            check(sys::cuGraphDestroy(graph))?;
            let graph = CudaGraph { queue: self.queue, executable: executable? };
            check(sys::cuGraphUpload(graph.executable, self.queue.stream))?;
            Ok(graph)
        }
    }
}

impl Module for CudaModule {
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        self.queue.run_in_context(|| unsafe { self.launch_on_stream(self.queue.stream, launch) })
    }

    fn supports_graphs(&self) -> bool {
        true
    }

    unsafe fn capture_graph(&self, launches: &[Launch]) -> Option<Box<dyn Graph>> {
        let graph = self.queue.run_in_context(|| unsafe {
            // A separate stream keeps other threads' work out of the graph.
            let stream =
                query(|stream| sys::cuStreamCreate(stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            let graph = self.capture_on_stream(stream, launches);
            check(sys::cuStreamDestroy_v2(stream))?;
            graph
        });
        Some(Box::new(graph.ok()?))
    }
}

impl Drop for CudaModule {
    fn drop(&mut self) {
        // SAFETY: nothing runs from the modules once the stream is idle.
        let unload = |module: &sys::CUmodule| self.queue.call(|| unsafe { sys::cuModuleUnload(*module) });
        self.queue.finish().and_then(|()| self.modules.iter().try_for_each(unload)).ok();
    }
}

struct CudaGraph {
    queue: Queue,
    executable: sys::CUgraphExec,
}

impl Graph for CudaGraph {
    unsafe fn launch(&self) -> Result<()> {
        self.queue.call(|| unsafe { sys::cuGraphLaunch(self.executable, self.queue.stream) })
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: the driver lets a running graph finish first.
        self.queue.call(|| unsafe { sys::cuGraphExecDestroy(self.executable) }).ok();
    }
}

struct CudaEvent {
    queue: Queue,
    event: sys::CUevent,
}

impl Fence for CudaEvent {
    fn wait(&self) -> Result<()> {
        self.queue.call(|| unsafe { sys::cuEventSynchronize(self.event) })
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        self.queue.call(|| unsafe { sys::cuEventDestroy_v2(self.event) }).ok();
    }
}
