//! Native loops for the two steps of a radix sort's pass. They do what the stages in `sort.gs` do.
//!
//! As stages, a tile's items would each walk a chunk of their own, with a gather for every key and
//! counter. A core is far faster with one chunk at a time.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use gpuvm_asm::plan::RadixStep;
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::Element;

use crate::backend::{Job, Outcome};
use crate::sys::cancel::Watchdog;
use crate::sys::helpers::with_helpers;

const DIGITS: usize = 256;
/// A thread takes so many chunks at once. Their entries for a digit fill a cache line of the table.
const BATCH: usize = 16;

/// Evaluates `$body` with `$Word` as the unsigned type that is as wide as `$element`.
macro_rules! with_word {
    ($element:expr, $Word:ident => $body:expr) => {
        with_word!($element, $Word => $body; 1 u8, 2 u16, 4 u32, _ u64)
    };
    ($element:expr, $Word:ident => $body:expr; $($size:tt $word:ty),*) => {
        match $element.size() {
            $($size => {
                type $Word = $word;
                $body
            })*
        }
    };
}

struct Pass<'a> {
    job: &'a Job,
    step: RadixStep,
    count: usize,
    length: usize,
    chunks: usize,
    shift: usize,
}

/// `None` if the job's stage is no such step.
pub fn run(job: &Job, threads: u32, watchdog: Watchdog) -> Option<Outcome> {
    let step = job.stage().radix_step?;
    let [count, length, chunks, shift] =
        step.numbers.map(|it| Some(job.uniforms.known(&job.stage().code, it)?.bits as usize));
    let pass = Pass { job, step, count: count?, length: length?, chunks: chunks?, shift: shift? };
    let start = job.counters[0].start as usize;
    let end = start + job.counters[0].count as usize;
    let (next, is_stopped) = (AtomicUsize::new(start), AtomicBool::new(false));
    with_helpers(threads.min((end - start).div_ceil(BATCH) as u32), watchdog, &|| {
        while let first = next.fetch_add(BATCH, Relaxed)
            && first < end
        {
            if watchdog.must_stop() {
                return is_stopped.store(true, Relaxed);
            }
            let batch = first..end.min(first + BATCH);
            match step.to_keys {
                None => batch.for_each(|chunk| pass.count(chunk)),
                Some(to_keys) => pass.scatter(batch, to_keys),
            }
        }
    });
    Some(if is_stopped.into_inner() { Outcome::Stopped } else { Outcome::Done })
}

impl Pass<'_> {
    fn count(&self, chunk: usize) {
        let mut seen = [0; DIGITS];
        self.digits(chunk).into_iter().for_each(|digit| seen[usize::from(digit)] += 1);
        for (digit, seen) in seen.into_iter().enumerate() {
            // SAFETY: the entry lies in the table, and is this chunk's alone.
            unsafe { self.entry(digit, chunk).write(seen) };
        }
    }

    /// A chunk's keys with some digit follow the last chunk's, so only the first reads the table.
    fn scatter(&self, chunks: Range<usize>, to_keys: ArrayId) {
        // SAFETY: the entries lie in the table, which this step does not write.
        let mut next: [u32; DIGITS] =
            std::array::from_fn(|digit| unsafe { self.entry(digit, chunks.start).read() });
        for chunk in chunks {
            let take = |digit: u8| {
                next[usize::from(digit)] += 1;
                next[usize::from(digit)] - 1
            };
            let places = Vec::from_iter(self.digits(chunk).into_iter().map(take));
            for (from, to) in [(self.step.keys, to_keys)].into_iter().chain(self.step.values) {
                with_word!(self.element(from), Word => self.place::<Word>(chunk, from, to, &places));
            }
        }
    }

    fn place<W: Copy>(&self, chunk: usize, from: ArrayId, to: ArrayId, places: &[u32]) {
        let (to, count) = (self.job.address(to) as *mut W, self.count);
        for (&word, &place) in self.chunk::<W>(from, chunk).iter().zip(places) {
            // The caller may have changed the keys since they were counted.
            if (place as usize) < count {
                // SAFETY: `to` is as long as the keys, and each key has a place of its own.
                unsafe { to.add(place as usize).write(word) };
            }
        }
    }

    fn digits(&self, chunk: usize) -> Vec<u8> {
        let (keys, element) = (self.step.keys, self.element(self.step.keys));
        with_word!(element, Word => digits::<Word>(self.chunk(keys, chunk), element, self.shift))
    }

    fn chunk<W>(&self, array: ArrayId, chunk: usize) -> &[W] {
        let first = chunk * self.length;
        // SAFETY: the job holds the array, which this step only reads. `sort.gs` has asserted that it has
        // `count` elements, and every chunk starts below that.
        unsafe {
            let start = (self.job.address(array) as *const W).add(first);
            std::slice::from_raw_parts(start, self.length.min(self.count - first))
        }
    }

    fn entry(&self, digit: usize, chunk: usize) -> *mut u32 {
        (self.job.address(self.step.table) as *mut u32).wrapping_add(digit * self.chunks + chunk)
    }

    fn element(&self, array: ArrayId) -> Element {
        self.job.plan.array(array).element
    }
}

vectorised! {
    /// As `digit` in `sort.gs`, from each key's bits.
    fn digits<W: Copy + Into<u64>>(keys: &[W], element: Element, shift: usize) -> Vec<u8> {
        let (bits, top) = (keys.iter().map(|&key| key.into()), 1u64 << (8 * size_of::<W>() - 1));
        let digit = |ordered: u64| (ordered >> shift) as u8;
        let (infinity, nan) = match element {
            Element::F32 => (f32::INFINITY.to_bits().into(), f32::NAN.to_bits().into()),
            Element::F64 => (f64::INFINITY.to_bits(), f64::NAN.to_bits()),
            Element::I8 | Element::I16 | Element::I32 | Element::I64 => {
                return bits.map(|bits| digit(bits ^ top)).collect();
            }
            _ => return bits.map(digit).collect(),
        };
        let bits = bits.map(|bits| if bits & !top > infinity { nan } else { bits });
        bits.map(|bits| digit(if bits >= top { bits.wrapping_neg() } else { bits ^ top })).collect()
    }
}
