//! The two steps of a pass of the radix sort in `sort.gs`, with a block for each of its items.
//!
//! The step that moves the keys first sorts its chunk in shared memory. Keys with one digit then lie
//! side by side, and a warp writes them together.

use core::arch::asm;
use core::mem::offset_of;

use super::memory::GlobalAccess;
use super::ptx;
use crate::grid::{Axis, Counter};
use crate::launch::{Frame, RadixArguments, WARP};

const DIGITS: u32 = RadixArguments::THREADS;
const WARPS: u32 = RadixArguments::THREADS / WARP;
const ROUNDS: usize = RadixArguments::KEYS_PER_THREAD;

// Where things lie in shared memory. `COUNTERS` has a row of digits for each warp.
const COUNTERS: u32 = 0;
const OFFSETS: u32 = COUNTERS + 4 * WARPS * DIGITS;
const WARP_TOTALS: u32 = OFFSETS + 4 * DIGITS;
const TILE: u32 = WARP_TOTALS + 4 * WARPS;
const _: () = assert!(TILE == RadixArguments::TABLE_BYTES);

/// Runs `$body` for each of a thread's keys. A loop would keep them in local memory.
macro_rules! rounds {
    ($round:ident => $body:expr) => {
        rounds!($round => $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14)
    };
    ($round:ident => $body:expr; $($number:literal)*) => {{
        let results: [_; ROUNDS] = [$({
            let $round: u32 = $number;
            $body
        }),*];
        results
    }};
}

/// A specialisation constant. The JIT writes its value in, and `ptxas` drops the code that is not needed.
macro_rules! constant {
    ($name:ident) => {
        // SAFETY: it only sets a register.
        unsafe { value!(reg64 u64, concat!("mov.b64 {}, 0 /* ", stringify!($name), " */;"); pure, nomem) }
    };
}

/// A key or a value, as its bits.
pub trait Word: GlobalAccess {
    const BYTES: u32;
    unsafe fn load_shared(at: u32) -> u64;
    unsafe fn store_shared(at: u32, word: u64);
    /// As `digit` in `sort.gs`.
    fn digit(key: u64, arguments: &RadixArguments) -> u32;
}

macro_rules! words {
    ($($word:ident $class:ident $float:ident;)*) => {$(
        impl Word for $word {
            const BYTES: u32 = $word::BITS / 8;

            unsafe fn load_shared(at: u32) -> u64 {
                let at = ptx::shared_memory() + at;
                value!($class $word, concat!("ld.shared.", stringify!($word), " {}, [{}];"), reg32 at).into()
            }

            unsafe fn store_shared(at: u32, word: u64) {
                let (at, word) = (ptx::shared_memory() + at, word as $word);
                asm!(concat!("st.shared.", stringify!($word), " [{}], {};"), in(reg32) at, in($class) word, options(nostack));
            }

            fn digit(key: u64, arguments: &RadixArguments) -> u32 {
                const TOP: $word = 1 << ($word::BITS - 1);
                let (bits, is_float) = (key as $word, constant!(is_float) != 0);
                let is_nan = is_float & (bits & !TOP > $float::INFINITY.to_bits());
                let bits = if is_nan { $float::NAN.to_bits() } else { bits };
                let ordered = if is_float & (bits >= TOP) { bits.wrapping_neg() } else { bits ^ constant!(sign_bit) as $word };
                ordered.wrapping_shr(arguments.shift as u32) as u32 % DIGITS
            }
        }
    )*};
}

words! {
    u32 reg32 f32;
    u64 reg64 f64;
}

/// The keys that a block takes. Each warp has a consecutive part of them, and takes 32 in a round.
struct Chunk {
    len: u32,
    /// The position of this thread's first key, and how many rounds have one for it.
    first: u32,
    rounds: u32,
    /// The address of the table's entry for this chunk, and the digit that is this thread's number.
    entry: u64,
}

impl Chunk {
    fn has(&self, round: u32) -> u32 {
        (round < self.rounds).into()
    }

    #[inline(always)]
    unsafe fn load<W: Word>(&self, array: u64) -> [u64; ROUNDS] {
        let at = ptx::scaled(array, self.first, W::BYTES);
        rounds!(round => W::load_nc_or(at + u64::from(round * WARP * W::BYTES), self.has(round), 0))
    }
}

/// Calls `step` for each chunk in the block's unit.
#[inline(always)]
unsafe fn for_chunks(frame: u64, step: impl Fn(&RadixArguments, &Chunk)) {
    let field = |offset: usize| frame + offset as u64;
    let words = core::array::from_fn(|at| ptx::constant_word(field(size_of::<Frame>() + 8 * at)));
    let arguments = RadixArguments::from_words(words);
    let units = ptx::constant_half(field(offset_of!(Frame, grid.units)));
    let unit_bits = ptx::constant_half(field(offset_of!(Frame, grid.unit_bits)));
    let counter = offset_of!(Frame, grid.axes) + offset_of!(Axis, counter);
    let start = ptx::constant_half(field(counter + offset_of!(Counter, start)));
    let items = ptx::constant_half(field(counter + offset_of!(Counter, count)));
    if ptx::block() >= units {
        return;
    }
    let (count, length) = (arguments.count as u32, arguments.length as u32);
    let (rounds, warp) = (length / RadixArguments::THREADS, ptx::thread() / WARP);
    for item in ptx::block() << unit_bits..items.min((ptx::block() + 1) << unit_bits) {
        let (number, own) = (start + item, warp * rounds * WARP + ptx::lane());
        let entry =
            ptx::scaled(arguments.table, ptx::thread() * arguments.chunks as u32 + number, 4);
        let len = length.min(count - number * length);
        let rounds = rounds.min(len.saturating_sub(own).div_ceil(WARP));
        step(&arguments, &Chunk { len, first: number * length + own, rounds, entry });
        ptx::sync_block();
    }
}

#[inline(always)]
pub unsafe fn count<K: Word>(frame: u64) {
    for_chunks(frame, |arguments, chunk| {
        let (keys, own) = (chunk.load::<K>(arguments.keys), COUNTERS + 4 * ptx::thread());
        u32::store_shared(own, 0);
        ptx::sync_block();
        rounds!(round => if chunk.has(round) != 0 {
            let counter = ptx::shared_memory() + COUNTERS + 4 * K::digit(keys[round as usize], arguments);
            value!(reg32 u32, "atom.shared.add.u32 {}, [{}], 1;", reg32 counter);
        });
        ptx::sync_block();
        u32::store(chunk.entry, u32::load_shared(own), 1);
    });
}

#[inline(always)]
pub unsafe fn scatter<K: Word>(frame: u64) {
    for_chunks(frame, |arguments, chunk| {
        let keys = chunk.load::<K>(arguments.keys);
        let places = places_in_tile::<K>(arguments, chunk, &keys);
        stage::<K>(chunk, &places, &keys);
        let destinations = rounds!(round => {
            let place = ptx::thread() + round * RadixArguments::THREADS;
            let key = K::load_shared(TILE + place * K::BYTES);
            let to = place.wrapping_add(u32::load_shared(OFFSETS + 4 * K::digit(key, arguments)) as u32);
            // The caller may have changed the keys since they were counted.
            let to = if place < chunk.len { to } else { u32::MAX };
            K::store(ptx::scaled(arguments.to_keys, to, K::BYTES), key, (to < arguments.count as u32).into());
            to
        });
        match constant!(value_bytes) {
            4 => move_values::<u32>(arguments, chunk, &places, &destinations),
            8 => move_values::<u64>(arguments, chunk, &places, &destinations),
            _ => {}
        }
    });
}

/// Where each of the thread's keys goes in the sorted chunk. Leaves in `OFFSETS` what to add to such a
/// place, by digit, for that in the whole array.
#[inline(always)]
unsafe fn places_in_tile<K: Word>(
    arguments: &RadixArguments,
    chunk: &Chunk,
    keys: &[u64; ROUNDS],
) -> [u32; ROUNDS] {
    let (row, thread) = (COUNTERS + 4 * DIGITS * (ptx::thread() / WARP), ptx::thread());
    let start = u32::load_nc_or(chunk.entry, 1, 0) as u32;
    (0..DIGITS / WARP).for_each(|part| u32::store_shared(row + 4 * (part * WARP + ptx::lane()), 0));
    // Each key's digit, and above that how many of the warp's earlier keys have the same.
    let ranks = rounds!(round => {
        let digit = K::digit(keys[round as usize], arguments);
        let (peers, counter) = (lanes_with(digit) & ptx::ballot(chunk.has(round)), row + 4 * digit);
        ptx::sync_warp();
        let before = u32::load_shared(counter) as u32;
        ptx::sync_warp();
        // All the lanes with one digit write the same, whether or not they have a key.
        u32::store_shared(counter, (before + peers.count_ones()).into());
        digit + DIGITS * (before + (peers & ((1 << (ptx::lane() % WARP)) - 1)).count_ones())
    });
    ptx::sync_block();

    // Now each thread takes a digit, and turns the warps' counts of it into where their keys start.
    let counter = |warp: usize| COUNTERS + 4 * (DIGITS * warp as u32 + thread);
    let counts: [u32; WARPS as usize] =
        core::array::from_fn(|warp| u32::load_shared(counter(warp)) as u32);
    let first = sum_of_lower_threads(counts.iter().sum());
    u32::store_shared(OFFSETS + 4 * thread, start.wrapping_sub(first).into());
    counts.iter().enumerate().fold(first, |next, (warp, count)| {
        u32::store_shared(counter(warp), next.into());
        next + count
    });
    ptx::sync_block();
    rounds!(round => {
        let rank = ranks[round as usize];
        u32::load_shared(row + 4 * (rank % DIGITS)) as u32 + rank / DIGITS
    })
}

/// A bit for each lane that has the same digit. PTX's `match` is slower for so many different ones.
#[inline(always)]
unsafe fn lanes_with(digit: u32) -> u32 {
    (0..DIGITS.ilog2()).fold(u32::MAX, |lanes, bit| {
        lanes & value!(
            reg32 u32,
            "{{ .reg .pred %set; setp.ne.u32 %set, {1}, 0; vote.sync.ballot.b32 {0}, %set, -1; @!%set not.b32 {0}, {0}; }}",
            reg32 digit & 1 << bit
        )
    })
}

/// An exclusive scan over the block.
#[inline(always)]
unsafe fn sum_of_lower_threads(own: u32) -> u32 {
    let (lane, warp) = (ptx::lane(), ptx::thread() / WARP);
    let through_own = (0..WARP.ilog2()).fold(own, |sum, level| {
        let lower = ptx::shuffle(sum, lane.wrapping_sub(1 << level) % WARP);
        if lane >= 1 << level { sum + lower } else { sum }
    });
    if lane == WARP - 1 {
        u32::store_shared(WARP_TOTALS + 4 * warp, through_own.into());
    }
    ptx::sync_block();
    (0..WARPS).fold(through_own - own, |sum, other| {
        let total = u32::load_shared(WARP_TOTALS + 4 * other) as u32;
        if other < warp { sum + total } else { sum }
    })
}

/// Puts the thread's keys or values at their `places` in shared memory.
#[inline(always)]
unsafe fn stage<W: Word>(chunk: &Chunk, places: &[u32; ROUNDS], words: &[u64; ROUNDS]) {
    rounds!(round => if chunk.has(round) != 0 {
        W::store_shared(TILE + places[round as usize] * W::BYTES, words[round as usize]);
    });
    ptx::sync_block();
}

#[inline(always)]
unsafe fn move_values<V: Word>(
    arguments: &RadixArguments,
    chunk: &Chunk,
    places: &[u32; ROUNDS],
    destinations: &[u32; ROUNDS],
) {
    let values = chunk.load::<V>(arguments.values);
    ptx::sync_block();
    stage::<V>(chunk, places, &values);
    rounds!(round => {
        let value = V::load_shared(TILE + (ptx::thread() + round * RadixArguments::THREADS) * V::BYTES);
        let to = destinations[round as usize];
        V::store(ptx::scaled(arguments.to_values, to, V::BYTES), value, (to < arguments.count as u32).into());
    });
}
