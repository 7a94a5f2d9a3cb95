//! PTX syntax for types and values, and the reserved registers. No name or string from a script
//! ever reaches PTX.
//!
//! | Registers | Hold |
//! |---|---|
//! | `%c`, `%n`, `%w` and a number | Conditions, narrow values and wide values of a routine. |
//! | `%frame`, `%unit`, `%number`, `%private`, `%ticks` | What every routine knows of its item. |
//! | `%tile` | The number of the first item of the warp's current tile. |
//! | `%links` | In a library's function, where its [numbers](super::objects) are. |
//! | `%fast_path` | Whether the unit has met [no extreme operand](super::fast_path). |
//! | `%shared_tile` | The address of the warp's shared memory. |
//! | `%test`, `%word`, `%at` | A condition, 32 bits and 64 bits, for an instruction or two. |
//! | `%site`, `%size` | A trap's report, with its value in `%at`. |
//! | `%p`, `%r`, `%rd`, `%rs` and a number | Those of inlined code, inside its braces. |

use std::fmt;

use gpuvm_kernel::{Scalar, Type};

/// Appends an instruction to a `String`.
macro_rules! ptx {
    ($text:expr, $($format:tt)+) => {{
        use std::fmt::Write as _;
        let _ = writeln!($text, "    {};", format_args!($($format)+));
    }};
}

/// Appends a label to a `String`.
macro_rules! label {
    ($text:expr, $($format:tt)+) => {{
        use std::fmt::Write as _;
        let _ = writeln!($text, "{}:", format_args!($($format)+));
    }};
}

pub(super) use {label, ptx};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PtxValue {
    Register(u32, Type),
    /// Never a `bool`, since PTX has no predicate literals.
    Literal(Scalar),
}

impl PtxValue {
    pub fn ty(self) -> Type {
        match self {
            Self::Register(_, ty) | Self::Literal(Scalar { ty, .. }) => ty,
        }
    }
}

impl fmt::Display for PtxValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Register(number, Type::Bool) => write!(f, "%c{number}"),
            Self::Register(number, ty) => {
                write!(f, "%{}{number}", if ty.is_wide() { 'w' } else { 'n' })
            }
            Self::Literal(Scalar { ty: Type::F32, bits }) => write!(f, "0f{bits:08X}"),
            Self::Literal(Scalar { ty: Type::F64, bits }) => write!(f, "0d{bits:016X}"),
            Self::Literal(Scalar { bits: bits @ ..1024, .. }) => write!(f, "{bits}"),
            Self::Literal(Scalar { bits, .. }) => write!(f, "0x{bits:X}"),
        }
    }
}

/// The type suffix for an arithmetic instruction.
pub fn typed(ty: Type) -> &'static str {
    ["pred", "s32", "u32", "s64", "u64", "f32", "f64"][ty as usize]
}

/// The suffix of an instruction that only moves bits. A `bool` is moved as a 32-bit word.
pub fn bits(ty: Type) -> &'static str {
    if ty.is_wide() { "b64" } else { "b32" }
}
