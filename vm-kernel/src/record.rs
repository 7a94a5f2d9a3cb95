//! Plain data that the host and the kernels exchange as bytes.

/// # Safety
/// The type must consist of integers, with no padding. Then all its bytes are initialised, and any
/// bytes make a valid value.
pub unsafe trait Record: Copy {
    fn as_bytes(&self) -> &[u8] {
        Self::all_as_bytes(core::slice::from_ref(self))
    }

    fn all_as_bytes(all: &[Self]) -> &[u8] {
        // SAFETY: all their bytes are initialised.
        unsafe { core::slice::from_raw_parts(all.as_ptr().cast(), size_of_val(all)) }
    }
}

/// Makes a [`Record`] of each struct of integers, given the sum of its fields' sizes.
macro_rules! records {
    ($($name:ty: $bytes:expr;)*) => {$(
        const _: () = assert!(size_of::<$name>() == $bytes, "the fields leave a gap");
        // SAFETY: its size is the sum of its fields', which are integers.
        unsafe impl $crate::Record for $name {}
    )*};
}

records!(u64: 8;);

/// Gives names consecutive numbers, from the first.
macro_rules! numbered {
    ($number:expr; $(#[$doc:meta])* $name:ident $($rest:tt)*) => {
        $(#[$doc])*
        pub const $name: u32 = $number;
        numbered!($name + 1; $($rest)*);
    };
    ($end:expr;) => {};
}
