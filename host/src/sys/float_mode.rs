//! The processor's floating-point mode, which a caller from C or Python may have changed.
//!
//! Loading one library that was built with `-ffast-math` is enough to flush subnormals to zero. Rust
//! code assumes the default mode, and so do the CPU tier and the folding of constants.

use std::hint::black_box;

/// Does `work` with rounding to nearest, subnormals kept and no traps. The threads that it starts
/// inherit that mode.
pub fn with_default_float_mode<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(Word);
    impl Drop for Restore {
        fn drop(&mut self) {
            set(self.0);
        }
    }
    let callers = get();
    let _restore = (callers & !FLAGS != DEFAULT).then(|| {
        set(DEFAULT);
        Restore(callers)
    });
    // The compiler does not know that arithmetic depends on the mode, and would move it past either change.
    black_box(black_box(work)())
}

cfg_select! {
    target_arch = "x86_64" => {
        /// MXCSR.
        type Word = u32;
        const DEFAULT: Word = 0x1F80;
        /// The bits that only record what has happened.
        const FLAGS: Word = 0x3F;

        fn get() -> Word {
            let mut word = 0;
            // SAFETY: it writes only `word`.
            unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack)) };
            word
        }

        fn set(word: Word) {
            // SAFETY: it is the default, or the caller's own as control returns there.
            unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
        }
    }
    target_arch = "aarch64" => {
        /// FPCR.
        type Word = u64;
        const DEFAULT: Word = 0;
        const FLAGS: Word = 0;

        fn get() -> Word {
            let word;
            // SAFETY: it writes only `word`.
            unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) word, options(nostack)) };
            word
        }

        fn set(word: Word) {
            // SAFETY: it is the default, or the caller's own as control returns there.
            unsafe { std::arch::asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
        }
    }
    _ => {
        type Word = u32;
        const DEFAULT: Word = 0;
        const FLAGS: Word = 0;

        fn get() -> Word {
            DEFAULT
        }

        fn set(_: Word) {}
    }
}
