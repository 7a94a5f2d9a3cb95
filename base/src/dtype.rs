//! The types of elements.

use std::fmt;

use gpuvm_kernel::Element;

/// A Rust type that an array can hold.
pub trait Value: sealed::Sealed {
    /// The matching element type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
}

macro_rules! dtypes {
    ($($name:ident $rust:ident)*) => {
        /// The type of an array's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($rust), "`")] $name,)*
        }

        impl DType {
            #[doc(hidden)]
            #[inline]
            pub fn of(element: Element) -> Self {
                match element {
                    $(Element::$name => Self::$name,)*
                }
            }

            #[doc(hidden)]
            #[inline]
            pub fn element(self) -> Element {
                match self {
                    $(Self::$name => Element::$name,)*
                }
            }
        }

        $(
            impl sealed::Sealed for $rust {}
            impl Value for $rust {
                const DTYPE: DType = DType::$name;
            }
        )*
    };
}

dtypes!(Bool bool I8 i8 U8 u8 I16 i16 U16 u16 I32 i32 U32 u32 I64 i64 U64 u64 F32 f32 F64 f64);

impl DType {
    /// Bytes in an element.
    #[inline]
    pub fn size(self) -> usize {
        self.element().size()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.element().fmt(f)
    }
}
