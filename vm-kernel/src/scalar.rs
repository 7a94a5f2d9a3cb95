//! The types that registers and arrays hold.

use core::fmt;

/// The type of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
pub enum Type {
    Bool,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

impl Type {
    /// Every type, indexed by its code in `.gvm` files.
    pub const ALL: [Self; 7] =
        [Self::Bool, Self::I32, Self::U32, Self::I64, Self::U64, Self::F32, Self::F64];

    pub const fn name(self) -> &'static str {
        Element::of(self).name()
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I32 | Self::U32 | Self::I64 | Self::U64)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I32 | Self::I64)
    }

    /// Whether a value takes 64 bits.
    pub const fn is_wide(self) -> bool {
        matches!(self, Self::I64 | Self::U64 | Self::F64)
    }
}

/// The type of an array's elements: a register type, or a narrow integer that reads as `i32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Element {
    Bool,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
    I8,
    U8,
    I16,
    U16,
}

impl Element {
    /// Every element type, indexed by its code in `.gvm` files.
    pub const ALL: [Self; 11] = {
        use Element::*;
        [Bool, I32, U32, I64, U64, F32, F64, I8, U8, I16, U16]
    };

    pub const fn of(ty: Type) -> Self {
        Self::ALL[ty as usize]
    }

    pub const fn name(self) -> &'static str {
        ["bool", "i32", "u32", "i64", "u64", "f32", "f64", "i8", "u8", "i16", "u16"][self as usize]
    }

    /// The type that an element is read as.
    pub const fn value_type(self) -> Type {
        if self.narrow_range().is_some() { Type::I32 } else { Type::ALL[self as usize] }
    }

    /// Bytes in memory.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The least and greatest value of a narrow integer, to which a store saturates.
    pub const fn narrow_range(self) -> Option<(i32, i32)> {
        match self {
            Self::I8 => Some((-128, 127)),
            Self::U8 => Some((0, 255)),
            Self::I16 => Some((-32768, 32767)),
            Self::U16 => Some((0, 65535)),
            _ => None,
        }
    }
}

/// A Rust type that stands for a register type, or `()` for an operand that is not there.
///
/// Untyped values travel as `u64` words, zero-extended.
pub trait Bits: Copy + 'static {
    const TYPE: Option<Type>;
    /// The smallest register word that holds the type: `u32` or `u64`.
    type Word: Bits;
    fn from_word(word: u64) -> Self;
    fn to_word(self) -> u64;
}

macro_rules! bits {
    ($($rust:ty: $ty:expr, $word:ty, |$w:pat_param| $from:expr, |$v:pat_param| $to:expr;)*) => {$(
        impl Bits for $rust {
            const TYPE: Option<Type> = $ty;
            type Word = $word;
            #[inline(always)]
            fn from_word($w: u64) -> Self {
                $from
            }
            #[inline(always)]
            fn to_word(self) -> u64 {
                let $v = self;
                $to
            }
        }
    )*};
}

bits! {
    (): None, u32, |_| {}, |()| 0;
    bool: Some(Type::Bool), u32, |w| w as u32 != 0, |v| v as u64;
    i32: Some(Type::I32), u32, |w| w as i32, |v| v as u32 as u64;
    u32: Some(Type::U32), u32, |w| w as u32, |v| v as u64;
    i64: Some(Type::I64), u64, |w| w as i64, |v| v as u64;
    u64: Some(Type::U64), u64, |w| w, |v| v;
    f32: Some(Type::F32), u32, |w| f32::from_bits(w as u32), |v| v.to_bits() as u64;
    f64: Some(Type::F64), u64, |w| f64::from_bits(w), |v| v.to_bits();
}

/// A value with its type. Equality compares bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    pub ty: Type,
    /// Zero-extended; a `bool` is 0 or 1.
    pub bits: u64,
}

impl Scalar {
    pub fn new<T: Bits>(value: T) -> Self {
        Self { ty: const { T::TYPE.unwrap() }, bits: value.to_word() }
    }

    pub const fn zero(ty: Type) -> Self {
        Self { ty, bits: 0 }
    }

    /// `value` as a `ty`: wrapped for an integer, rounded for a float.
    pub fn from_integer(ty: Type, value: i128) -> Self {
        match ty {
            Type::Bool => Self::new(value != 0),
            Type::I32 | Type::U32 => Self { ty, bits: value as u32 as u64 },
            Type::I64 | Type::U64 => Self { ty, bits: value as u64 },
            Type::F32 => Self::new(value as f32),
            Type::F64 => Self::new(value as f64),
        }
    }

    /// The value of an element whose bytes, zero-extended, are `bits`.
    pub fn from_stored(element: Element, bits: u64) -> Self {
        match element {
            Element::I8 => Self::new(i32::from(bits as i8)),
            Element::I16 => Self::new(i32::from(bits as i16)),
            _ => Self { ty: element.value_type(), bits },
        }
    }

    pub fn get<T: Bits>(self) -> T {
        T::from_word(self.bits)
    }

    /// The value of an integer of any type.
    pub fn as_integer(self) -> Option<i128> {
        match self.ty {
            Type::I32 => Some(self.get::<i32>().into()),
            Type::I64 => Some(self.get::<i64>().into()),
            Type::U32 | Type::U64 => Some(self.bits.into()),
            Type::Bool | Type::F32 | Type::F64 => None,
        }
    }

    /// The value of a float of either type.
    pub fn as_float(self) -> Option<f64> {
        match self.ty {
            Type::F32 => Some(self.get::<f32>().into()),
            Type::F64 => Some(self.get()),
            _ => None,
        }
    }
}

/// As a script would write it. A float gets the fewest digits that read back as the same value.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.ty {
            _ if self.as_float().is_some_and(f64::is_nan) => f.write_str("nan"),
            Type::Bool => self.get::<bool>().fmt(f),
            Type::I32 => self.get::<i32>().fmt(f),
            Type::I64 => self.get::<i64>().fmt(f),
            Type::U32 | Type::U64 => self.bits.fmt(f),
            Type::F32 => write!(f, "{:?}", self.get::<f32>()),
            Type::F64 => write!(f, "{:?}", self.get::<f64>()),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
