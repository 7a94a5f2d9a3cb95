//! Reads a DLPack tensor.

use dlpack_ffi::{DLDataType, DLDataTypeCode as Code, DLDeviceType, DLTensor};
use gpuvm::internal::is_row_major;
use gpuvm::{DType, Error, Result, View};

use crate::args::{GPUVM_ON_DEVICE, check_rank, view};
use crate::pointers::{slice, value};

pub unsafe fn view_of(name: &str, tensor: *const DLTensor, flags: u32) -> Result<View<'static>> {
    let tensor = value("tensor", tensor)?;
    let refusal = |why: &str| Error::Input(format!("the tensor `{name}` {why}"));
    let place = match tensor.device.device_type {
        DLDeviceType::kDLCPU | DLDeviceType::kDLCUDAHost => 0,
        DLDeviceType::kDLCUDA | DLDeviceType::kDLCUDAManaged => GPUVM_ON_DEVICE,
        _ => return Err(refusal("is neither on the host nor on a CUDA device")),
    };
    if tensor.dtype.lanes != 1 {
        return Err(refusal("has several lanes; give those as a last axis"));
    }
    let dtype = dtype_of(tensor.dtype).ok_or_else(|| refusal("has a type that scripts lack"))?;
    let sizes = slice("shape", tensor.shape, check_rank(name, tensor.ndim.into())?)?;
    let shape = sizes.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>();
    let shape = shape.map_err(|_| refusal("has a negative size"))?;
    if !shape.contains(&0) {
        if tensor.data.is_null() {
            return Err(refusal("has no memory"));
        }
        if !tensor.strides.is_null() {
            let strides = slice("strides", tensor.strides, sizes.len())?;
            let axes = shape.iter().zip(strides).map(|(&size, &stride)| (size, stride as isize));
            if !is_row_major(axes, 1) {
                return Err(refusal("is not contiguous and row-major"));
            }
        }
    }
    Ok(view(
        tensor.data.wrapping_byte_add(tensor.byte_offset as usize),
        dtype,
        &shape,
        flags | place,
    ))
}

fn dtype_of(DLDataType { code, bits, .. }: DLDataType) -> Option<DType> {
    let kind: &[DType] = match Code(code.into()) {
        Code::kDLBool => &[DType::Bool],
        Code::kDLInt => &[DType::I8, DType::I16, DType::I32, DType::I64],
        Code::kDLUInt => &[DType::U8, DType::U16, DType::U32, DType::U64],
        Code::kDLFloat => &[DType::F32, DType::F64],
        _ => &[],
    };
    kind.iter().copied().find(|dtype| 8 * dtype.size() == usize::from(bits))
}
