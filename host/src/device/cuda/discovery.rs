//! Finds a GPU, and makes sure that it and its driver are recent enough.

use std::ffi::{c_int, c_uint};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use super::sys::{self, CUdevice_attribute::*, CUresult};
use super::{PrimaryContext, check, text_before_nul};
use crate::device::driver::{Address, DeviceInfo, OLDEST_ARCHITECTURE};
use crate::sys::Lazy;
use crate::sys::fork;
use crate::{Error, Result};

/// Every call but those for graphs exists in this version.
const OLDEST_DRIVER: u32 = 12000;
/// CUDA says only whether there is one. This is the default of Windows, and X11 allows more.
const KERNEL_TIMEOUT: Duration = Duration::from_secs(2);
/// Through this device, WSL reaches the driver of Windows.
const WSL_DEVICE: &str = "/dev/dxg";

/// The handle and the description of GPU number `device`, unless it cannot be used.
pub fn find(device: usize) -> Result<(sys::CUdevice, DeviceInfo)> {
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
    let info = describe(handle, driver_version)?;
    check_architecture(&info)?;
    Ok((handle, info))
}

/// The number of the GPU whose memory holds `address`.
pub fn device_of(address: Address) -> Result<usize> {
    count()?;
    owner(address)?.ok_or_else(|| Error::Input(format!("{address:#x} is in no GPU's memory")))
}

/// Does `work` with GPU number `device` as the thread's current one, as other libraries see it.
pub fn while_current<T>(device: usize, work: impl FnOnce() -> T) -> Result<T> {
    if count()? == 1 {
        return Ok(work());
    }
    let mut handle = 0;
    // SAFETY: `handle` is valid to write.
    unsafe { call!(cuDeviceGet(&mut handle, device as c_int))? };
    PrimaryContext::retain(device, handle)?.enter(|| Ok(work()))
}

/// Starts the driver if need be, and gives the number of GPUs.
fn count() -> Result<usize> {
    static DRIVER: LazyLock<Lazy<(u32, usize)>> = LazyLock::new(Lazy::default);
    if fork::has_lost_cuda() {
        return Err(fork::lost_cuda());
    }
    Ok(DRIVER.get(start_driver)?.1)
}

/// As [`device_of`], once the driver has started.
pub fn owner(address: Address) -> Result<Option<usize>> {
    use sys::CUpointer_attribute::*;
    let (mut kind, mut number): (c_uint, c_int) = (0, 0);
    let mut asked = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
    let mut answers = [(&raw mut kind).cast(), (&raw mut number).cast()];
    // SAFETY: each answer has the type that CUDA documents. Any address may be asked about.
    unsafe { call!(cuPointerGetAttributes(2, asked.as_mut_ptr(), answers.as_mut_ptr(), address))? };
    Ok((kind == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as c_uint).then_some(number as usize))
}

/// Loads the driver, and gives its version and the number of GPUs that it sees.
fn start_driver() -> Result<(u32, usize)> {
    let (mut version, mut count) = (0, 0);
    // SAFETY: the pointers are valid to write.
    unsafe {
        if !sys::is_present() {
            return Err(Error::Device("no CUDA driver was found".into()));
        }
        fork::note_cuda();
        call!(cuDriverGetVersion(&mut version))?;
        check_driver(version as u32)?;
        match sys::cuInit(0) {
            CUresult::CUDA_ERROR_NO_DEVICE => {}
            // Another library started it, and then the process was forked.
            CUresult::CUDA_ERROR_NOT_INITIALIZED => return Err(fork::lost_cuda()),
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

fn check_architecture(DeviceInfo { name, architecture, .. }: &DeviceInfo) -> Result<()> {
    if *architecture >= OLDEST_ARCHITECTURE {
        return Ok(());
    }
    Err(Error::Device(format!(
        "the {name} is an sm_{architecture} card, but sm_{OLDEST_ARCHITECTURE} or later is needed"
    )))
}

pub fn attribute(device: sys::CUdevice, attribute: sys::CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: `value` is valid to write.
    unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device))? };
    Ok(value as u32)
}

fn describe(device: sys::CUdevice, driver_version: u32) -> Result<DeviceInfo> {
    let (mut name, mut memory_bytes) = ([0u8; 256], 0);
    // SAFETY: the pointers are valid to write, `name` for the length given.
    unsafe {
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device))?;
        call!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
    }
    Ok(DeviceInfo {
        name: text_before_nul(&name),
        architecture: 10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        driver_version,
        memory_bytes: memory_bytes as u64,
        multiprocessors: attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        shared_bytes: attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        kernel_timeout: (attribute(device, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0)
            .then_some(KERNEL_TIMEOUT),
        batches_launches: cfg!(windows) || Path::new(WSL_DEVICE).exists(),
        is_exclusive: attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)? != 0,
    })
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

        let info = |architecture| DeviceInfo {
            name: "Tesla V100".into(),
            architecture,
            driver_version: 12000,
            memory_bytes: 16 << 30,
            multiprocessors: 80,
            shared_bytes: 96 << 10,
            kernel_timeout: None,
            batches_launches: false,
            is_exclusive: false,
        };
        assert_eq!(check_architecture(&info(75)), Ok(()));
        assert_eq!(
            check_architecture(&info(70)).unwrap_err().to_string(),
            "the Tesla V100 is an sm_70 card, but sm_75 or later is needed"
        );
    }

    #[test]
    fn a_missing_card_is_an_error_with_or_without_a_driver() {
        assert!(matches!(find(usize::MAX), Err(Error::Device(_))));
    }
}
