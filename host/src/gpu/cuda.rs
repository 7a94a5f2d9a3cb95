//! A real card, reached through the CUDA driver, which is loaded at run time.
//!
//! We work in the card's primary context, which PyTorch and other libraries share, and leave each
//! thread's current context as we found it. Each host thread has its own stream.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{NonNull, null, null_mut, without_provenance_mut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{
    self, CUdevice_attribute::*, CUfunction_attribute::*, CUjit_option::*, CUmemPool_attribute::*,
    CUresult,
};

use super::driver::{Address, Card, Driver, Function, OLDEST_ARCHITECTURE, Shape};
use crate::{Error, Result};

/// Every call made here exists in this version. `cudarc` panics on one that is missing.
const OLDEST_DRIVER: u32 = 12000;

/// `CU_STREAM_PER_THREAD`: the calling thread's own stream in the current context.
const STREAM: sys::CUstream = without_provenance_mut(2);

/// The driver takes a pageable upload up to this size without waiting for the card.
const SMALL_UPLOAD: usize = 64 << 10;

/// The linker's options that bear on the code, which makes them part of the kernel cache's keys.
const LINK_OPTIONS: [(sys::CUjit_option, usize); 1] = [(CU_JIT_OPTIMIZATION_LEVEL, 4)];

/// Calls a driver function, and turns a failure into an error that names it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        check(stringify!($function), sys::$function($($argument),*))
    };
}

fn check(function: &str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut name = null();
    // SAFETY: the driver leaves `name` null, or points it at a static string.
    let name = unsafe {
        sys::cuGetErrorName(status, &mut name);
        (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy())
    };
    let name = name.unwrap_or_else(|| format!("CUDA error {}", status as u32).into());
    Err(Error::Device(format!("{function} failed with {name}")))
}

/// Starts GPU number `device`, or says why it cannot be used.
pub fn open(device: usize) -> Result<Cuda> {
    let (driver_version, count) = start_driver()?;
    if device >= count {
        let are = if count == 1 { "is" } else { "are" };
        return Err(Error::Device(format!(
            "there is no GPU number {device}: there {are} {count}, numbered from 0"
        )));
    }
    let mut handle = 0;
    // SAFETY: `handle` is valid to write.
    unsafe { call!(cuDeviceGet(&mut handle, device as c_int))? };
    let card = describe(handle, driver_version)?;
    check_architecture(&card)?;

    // Filled in step by step, so that `drop` releases whatever a failure leaves behind.
    let context = Arc::new(Context::retain(handle)?);
    let mut cuda = Cuda { card, context, side_stream: null_mut(), pool: null_mut() };
    let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
    // SAFETY: `side_stream` is valid to write.
    cuda.context.enter(|| unsafe { call!(cuStreamCreate(&mut cuda.side_stream, flags)) })?;
    if attribute(handle, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0 {
        cuda.create_pool(device)?;
    }
    Ok(cuda)
}

/// Loads the driver, and gives its version and the number of cards that it sees.
fn start_driver() -> Result<(u32, usize)> {
    let (mut version, mut count) = (0, 0);
    // SAFETY: the libraries tried are CUDA's, which may be loaded at any time, and the pointers
    // are valid to write. These calls are as old as CUDA.
    unsafe {
        if !sys::is_culib_present() {
            return Err(Error::Device("no CUDA driver was found".into()));
        }
        call!(cuDriverGetVersion(&mut version))?;
        check_driver(version as u32)?;
        match sys::cuInit(0) {
            CUresult::CUDA_ERROR_NO_DEVICE => {}
            status => check("cuInit", status).and_then(|()| call!(cuDeviceGetCount(&mut count)))?,
        }
    }
    if count == 0 {
        return Err(Error::Device("the CUDA driver found no GPU".into()));
    }
    Ok((version as u32, count as usize))
}

fn check_driver(version: u32) -> Result<()> {
    if version >= OLDEST_DRIVER {
        return Ok(());
    }
    let [found, needed] =
        [version, OLDEST_DRIVER].map(|v| format!("{}.{}", v / 1000, v % 1000 / 10));
    Err(Error::Device(format!(
        "the NVIDIA driver supports CUDA {found}, but {needed} or later is needed"
    )))
}

fn check_architecture(Card { name, architecture, .. }: &Card) -> Result<()> {
    if *architecture >= OLDEST_ARCHITECTURE {
        return Ok(());
    }
    Err(Error::Device(format!(
        "the {name} is an sm_{architecture} card, but sm_{OLDEST_ARCHITECTURE} or later is needed"
    )))
}

fn attribute(device: sys::CUdevice, attribute: sys::CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: `value` is valid to write.
    unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device))? };
    Ok(value as u32)
}

fn describe(device: sys::CUdevice, driver_version: u32) -> Result<Card> {
    let (mut name, mut memory_bytes) = ([0u8; 256], 0);
    // SAFETY: the pointers are valid to write, `name` for the length given.
    unsafe {
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device))?;
        call!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
    }
    Ok(Card {
        name: text_before_nul(&name),
        architecture: 10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        driver_version,
        memory_bytes: memory_bytes as u64,
        multiprocessors: attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        shared_bytes: attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
    })
}

fn text_before_nul(bytes: &[u8]) -> String {
    let end = bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len());
    String::from_utf8_lossy(&bytes[..end]).trim().to_owned()
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::Device("text for the driver holds a NUL".into()))
}

/// One reference to a card's primary context.
struct Context {
    device: sys::CUdevice,
    handle: sys::CUcontext,
}

impl Context {
    fn retain(device: sys::CUdevice) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: `handle` is valid to write.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, device))? };
        Ok(Self { device, handle })
    }

    /// Does `work` with this context current, then restores the thread's own.
    fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { call!(cuCtxPushCurrent_v2(self.handle))? };
        let result = work();
        // SAFETY: this pops what was pushed above, into a pointer that is valid to write.
        let popped = unsafe { call!(cuCtxPopCurrent_v2(&mut null_mut())) };
        result.and_then(|value| popped.map(|()| value))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes `retain`, once. Here, as in each `drop`, a failure has no one to
        // tell.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// An open card.
pub struct Cuda {
    card: Card,
    context: Arc<Context>,
    /// Waits for no other stream, so that it can reach a running kernel.
    side_stream: sys::CUstream,
    /// Null if the card has no memory pools.
    pool: sys::CUmemoryPool,
}

/// A kernel, and the module that holds it.
struct Kernel {
    context: Arc<Context>,
    module: sys::CUmodule,
    function: sys::CUfunction,
}

macro_rules! thread_safe {
    ($($handles:ty),*) => {$(
        // SAFETY: any thread may use the driver's handles.
        unsafe impl Send for $handles {}
        // SAFETY: the driver does its own locking.
        unsafe impl Sync for $handles {}
    )*};
}
thread_safe!(Context, Cuda, Kernel);

impl Cuda {
    /// The card's default pool is left alone, as other libraries rely on its settings.
    fn create_pool(&mut self, device: usize) -> Result<()> {
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: device as c_int,
            },
            win32SecurityAttributes: null_mut(),
            maxSize: 0,
            reserved: [0; _],
        };
        // Freed memory is kept for the next run, up to a quarter of the card's.
        let mut kept_bytes: u64 = self.card.memory_bytes / 4;
        // Reusing what another thread has yet to free would make this one wait for its kernels.
        let mut may_wait: c_int = 0;
        let settings = [
            (CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, (&raw mut kept_bytes).cast()),
            (CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, (&raw mut may_wait).cast()),
        ];
        // SAFETY: the pointers are valid, and each setting's value has the type that CUDA
        // documents.
        self.context.enter(|| unsafe {
            call!(cuMemPoolCreate(&mut self.pool, &properties))?;
            for (setting, value) in settings {
                call!(cuMemPoolSetAttribute(self.pool, setting, value))?;
            }
            Ok(())
        })
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // SAFETY: the handles are ours, and the driver keeps each until its queued work is done.
        let _ = self.context.enter(|| unsafe {
            if !self.pool.is_null() {
                sys::cuMemPoolDestroy(self.pool);
            }
            if !self.side_stream.is_null() {
                sys::cuStreamDestroy_v2(self.side_stream);
            }
            Ok(())
        });
    }
}

impl Driver for Cuda {
    fn card(&self) -> &Card {
        &self.card
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        self.context.enter(|| {
            let mut address = 0;
            // SAFETY: `address` is valid to write, and the pool lives as long as `self`.
            let (function, status) = unsafe {
                if self.pool.is_null() {
                    ("cuMemAlloc", sys::cuMemAlloc_v2(&mut address, bytes))
                } else {
                    let status =
                        sys::cuMemAllocFromPoolAsync(&mut address, bytes, self.pool, STREAM);
                    ("cuMemAllocFromPoolAsync", status)
                }
            };
            if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
                let Card { name, memory_bytes, .. } = &self.card;
                return Err(Error::Device(format!(
                    "out of GPU memory: the {name} has no room for {bytes} more bytes \
                     (it holds {memory_bytes} in all)"
                )));
            }
            check(function, status).map(|()| address)
        })
    }

    unsafe fn free(&self, address: Address) -> Result<()> {
        // SAFETY: the caller vouches for the address, which goes after this thread's queued work.
        self.context.enter(|| unsafe {
            if self.pool.is_null() {
                call!(cuStreamSynchronize(STREAM))?;
                call!(cuMemFree_v2(address))
            } else {
                call!(cuMemFreeAsync(address, STREAM))
            }
        })
    }

    unsafe fn zero(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        self.context.enter(|| unsafe { call!(cuMemsetD8Async(address, 0, bytes, STREAM)) })
    }

    unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        // The driver is done with pageable memory when the call returns, but reads page-locked
        // memory later, and `from` may be either. So we copy it if it is small, and else wait.
        let pageable = (from.len() <= SMALL_UPLOAD).then(|| from.to_vec());
        let from = pageable.as_deref().unwrap_or(from);
        // SAFETY: the caller vouches for `to`, and `from` lives until it has been read.
        self.context.enter(|| unsafe {
            call!(cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), STREAM))?;
            if pageable.is_some() { Ok(()) } else { call!(cuStreamSynchronize(STREAM)) }
        })
    }

    unsafe fn download(&self, to: &mut [u8], from: Address) -> Result<()> {
        // SAFETY: the caller vouches for `from`, and the copy ends before `to` is given back.
        self.context.enter(|| unsafe {
            call!(cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), STREAM))?;
            call!(cuStreamSynchronize(STREAM))
        })
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        self.context.enter(|| unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, STREAM)) })
    }

    unsafe fn raise(&self, flag: Address) -> Result<()> {
        // A copy, since a memset may be a kernel, for which a full card has no room.
        let raised = 1u32.to_le_bytes();
        // SAFETY: the caller vouches for `flag`, and the copy ends before `raised` does.
        self.context.enter(|| unsafe {
            call!(cuMemcpyHtoDAsync_v2(flag, raised.as_ptr().cast(), 4, self.side_stream))?;
            call!(cuStreamSynchronize(self.side_stream))
        })
    }

    fn allocate_staging(&self, bytes: usize) -> Result<NonNull<u8>> {
        let mut staging = null_mut();
        // SAFETY: `staging` is valid to write.
        self.context.enter(|| unsafe { call!(cuMemHostAlloc(&mut staging, bytes, 0)) })?;
        NonNull::new(staging.cast()).ok_or(Error::Device("cuMemHostAlloc gave no memory".into()))
    }

    unsafe fn free_staging(&self, staging: NonNull<u8>) -> Result<()> {
        // SAFETY: the caller vouches that it is ours, and no longer used.
        self.context.enter(|| unsafe { call!(cuMemFreeHost(staging.as_ptr().cast())) })
    }

    unsafe fn queue_upload(&self, to: Address, from: NonNull<u8>, bytes: usize) -> Result<()> {
        let from = from.as_ptr().cast();
        // SAFETY: the caller vouches for both ranges, until the copy ends.
        self.context.enter(|| unsafe { call!(cuMemcpyHtoDAsync_v2(to, from, bytes, STREAM)) })
    }

    unsafe fn queue_download(&self, to: NonNull<u8>, from: Address, bytes: usize) -> Result<()> {
        let to = to.as_ptr().cast();
        // SAFETY: the caller vouches for both ranges, until the copy ends.
        self.context.enter(|| unsafe { call!(cuMemcpyDtoHAsync_v2(to, from, bytes, STREAM)) })
    }

    fn compiler(&self) -> String {
        // Many releases of the driver support one version of CUDA, each with its own compiler.
        let release = std::fs::read_to_string("/sys/module/nvidia/version").unwrap_or_default();
        format!("{release} {LINK_OPTIONS:?}")
    }

    fn compile(&self, ptx: &str) -> Result<Vec<u8>> {
        let ptx = c_string(ptx)?;
        let mut log = vec![0; 16 << 10];
        self.context.enter(|| link(&ptx, &mut log)).map_err(|error| {
            Error::Device(format!("{error}\n{}", text_before_nul(&log)).trim_end().to_owned())
        })
    }

    fn load(&self, image: &[u8], entry: &str) -> Result<Box<dyn Function>> {
        let entry = c_string(entry)?;
        // SAFETY: `image` is a cubin, which states its own length, and the pointers are valid.
        self.context.enter(|| unsafe {
            let mut module = null_mut();
            call!(cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
            let mut kernel = Kernel { context: self.context.clone(), module, function: null_mut() };
            call!(cuModuleGetFunction(&mut kernel.function, module, entry.as_ptr()))?;

            // A kernel must ask for more than 48 KB of shared memory.
            let (function, mut fixed) = (kernel.function, 0);
            call!(cuFuncGetAttribute(&mut fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))?;
            let rest = self.card.shared_bytes as c_int - fixed;
            call!(cuFuncSetAttribute(
                function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                rest
            ))?;
            Ok(Box::new(kernel) as _)
        })
    }

    fn wait(&self, deadline: Option<Instant>) -> Result<bool> {
        self.context.enter(|| match deadline {
            Some(deadline) => poll(deadline),
            // SAFETY: `STREAM` is valid in any context.
            None => unsafe { call!(cuStreamSynchronize(STREAM)).map(|()| true) },
        })
    }
}

/// Compiles with the linker, which gives the cubin back and, unlike `cuModuleLoadData`, does not
/// stall other threads' launches meanwhile. The driver's complaints go to `log`.
fn link(ptx: &CStr, log: &mut [u8]) -> Result<Vec<u8>> {
    let mut options = vec![CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = vec![log.as_mut_ptr().cast::<c_void>(), without_provenance_mut(log.len())];
    options.extend(LINK_OPTIONS.map(|(option, _)| option));
    values.extend(LINK_OPTIONS.map(|(_, value)| without_provenance_mut(value)));
    let count = options.len() as u32;
    let (mut linker, mut cubin, mut bytes) = (null_mut(), null_mut(), 0);
    // SAFETY: the options and the log outlive the linker, as they must. The driver only reads the
    // PTX. The cubin is the linker's, and is copied before that is destroyed.
    unsafe {
        call!(cuLinkCreate_v2(count, options.as_mut_ptr(), values.as_mut_ptr(), &mut linker))?;
        let image = call!(cuLinkAddData_v2(
            linker,
            sys::CUjitInputType::CU_JIT_INPUT_PTX,
            ptx.as_ptr().cast_mut().cast(),
            ptx.count_bytes() + 1,
            c"gpuvm.ptx".as_ptr(),
            0,
            null_mut(),
            null_mut(),
        ))
        .and_then(|()| call!(cuLinkComplete(linker, &mut cubin, &mut bytes)))
        .map(|()| std::slice::from_raw_parts(cubin.cast::<u8>(), bytes).to_vec());
        let destroyed = call!(cuLinkDestroy(linker));
        image.and_then(|image| destroyed.map(|()| image))
    }
}

/// Whether this thread's work ends before `deadline`. Short work is watched closely; after that we
/// sleep, for so little of the time already spent that the delay goes unnoticed.
fn poll(deadline: Instant) -> Result<bool> {
    const SPIN: Duration = Duration::from_millis(1);
    const LONGEST_SLEEP: Duration = Duration::from_millis(2);
    let start = Instant::now();
    loop {
        // SAFETY: `STREAM` is valid in any context.
        match unsafe { sys::cuStreamQuery(STREAM) } {
            CUresult::CUDA_ERROR_NOT_READY => {}
            status => return check("cuStreamQuery", status).map(|()| true),
        }
        let now = Instant::now();
        match now - start {
            _ if now >= deadline => return Ok(false),
            spent if spent < SPIN => std::hint::spin_loop(),
            spent => std::thread::sleep((spent / 64).min(LONGEST_SLEEP).min(deadline - now)),
        }
    }
}

impl Function for Kernel {
    fn resident_blocks(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        let mut blocks = 0;
        // SAFETY: the function lives as long as `self`, and `blocks` is valid to write.
        self.context.enter(|| unsafe {
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                self.function,
                threads as c_int,
                shared_bytes as usize,
            ))
        })?;
        Ok(blocks as u32)
    }

    unsafe fn launch(&self, shape: Shape, mut argument: Address) -> Result<()> {
        let Shape { blocks, threads, shared_bytes } = shape;
        let mut parameters: [*mut c_void; 1] = [(&raw mut argument).cast()];
        let (f, parameters) = (self.function, parameters.as_mut_ptr());
        // SAFETY: the caller vouches for the argument, which the driver copies before it returns.
        self.context.enter(|| unsafe {
            call!(cuLaunchKernel(
                f,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                STREAM,
                parameters,
                null_mut()
            ))
        })
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and the driver lets its queued launches finish first.
        let _ = self.context.enter(|| unsafe { call!(cuModuleUnload(self.module)) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_driver_or_card_is_refused_with_the_versions_found_and_needed() {
        assert_eq!(check_driver(12000), Ok(()));
        assert_eq!(
            check_driver(11080).unwrap_err().to_string(),
            "the NVIDIA driver supports CUDA 11.8, but 12.0 or later is needed"
        );

        let card = |architecture| Card {
            name: "Tesla V100".into(),
            architecture,
            driver_version: 12000,
            memory_bytes: 16 << 30,
            multiprocessors: 80,
            shared_bytes: 96 << 10,
        };
        assert_eq!(check_architecture(&card(75)), Ok(()));
        assert_eq!(
            check_architecture(&card(70)).unwrap_err().to_string(),
            "the Tesla V100 is an sm_70 card, but sm_75 or later is needed"
        );
    }

    #[test]
    fn a_missing_card_is_an_error_with_or_without_a_driver() {
        assert!(matches!(open(usize::MAX), Err(Error::Device(_))));
    }
}
