//! Loads and launches a kernel.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use super::sys::{self, CUfunction_attribute::*};
use super::{Cuda, PrimaryContext, c_string};
use crate::Result;
use crate::device::Stream;
use crate::device::driver::{Address, Function, LaunchConfig};

/// A kernel, and the module that holds it.
pub struct CudaKernel {
    context: Arc<PrimaryContext>,
    module: sys::CUmodule,
    pub function: sys::CUfunction,
}

thread_safe!(CudaKernel);

impl CudaKernel {
    pub fn load(cuda: &Cuda, image: &[u8], entry: &str) -> Result<Self> {
        let entry = c_string(entry)?;
        // SAFETY: `image` is a cubin, which states its own length, and the pointers are valid.
        cuda.context.enter(|| unsafe {
            let mut module = null_mut();
            cuda.context
                .stall_when_idle(|| call!(cuModuleLoadData(&mut module, image.as_ptr().cast())))?;
            let mut kernel =
                CudaKernel { context: cuda.context.clone(), module, function: null_mut() };
            cuda.context.stall(|| {
                call!(cuModuleGetFunction(&mut kernel.function, module, entry.as_ptr()))
            })?;

            // A kernel must ask for more than 48 KB of shared memory.
            let (function, mut fixed) = (kernel.function, 0);
            call!(cuFuncGetAttribute(&mut fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))?;
            let rest = cuda.info.shared_bytes as c_int - fixed;
            call!(cuFuncSetAttribute(
                function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                rest
            ))?;
            Ok(kernel)
        })
    }
}

impl Function for CudaKernel {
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

    unsafe fn launch(
        &self,
        stream: Stream,
        config: LaunchConfig,
        mut argument: Address,
    ) -> Result<()> {
        let LaunchConfig { blocks, threads, shared_bytes } = config;
        let mut parameters: [*mut c_void; 1] = [(&raw mut argument).cast()];
        let (f, parameters) = (self.function, parameters.as_mut_ptr());
        // SAFETY: the caller vouches for the argument, which the driver copies before it returns.
        self.context.on_stream(stream, |stream| unsafe {
            call!(cuLaunchKernel(
                f,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream,
                parameters,
                null_mut()
            ))
        })
    }
}

impl Drop for CudaKernel {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and the driver lets its queued launches finish first.
        let _ = self.context.stall_when_idle(|| unsafe { call!(cuModuleUnload(self.module)) });
    }
}
