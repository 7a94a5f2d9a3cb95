//! Gathers and scatters between columns and shared arrays, for the active items of a tile.
//!
//! Items may race on an array that the stage writes, so those accesses are relaxed atomics, which
//! compile to plain moves.
//!
//! # Safety
//! Each function here needs `array` to be the address of a live array of the element type given,
//! and the position of each active item to lie inside it. Lowering puts a bounds check before each
//! access, and the optimiser removes only those that it proves.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI8, AtomicI16, AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use gpuvm_kernel::{Bits, Element};

use super::column::{CHUNK, TileColumn, TileView, any, each, for_lanes};

/// Moves values between a column and an array.
pub type Transfer = unsafe fn(TileView, &Columns, u64);

#[derive(Clone, Copy)]
pub struct Columns {
    pub active: TileColumn,
    pub position: TileColumn,
    pub value: TileColumn,
}

/// An element as it lies in memory.
trait MemoryElement: Copy + 'static {
    type Word: Bits;
    fn widen(self) -> Self::Word;
    unsafe fn load(at: *mut Self) -> Self;
    unsafe fn store(at: *mut Self, word: u64);
    unsafe fn update(at: *mut Self, change: impl Fn(u64) -> u64) -> u64;
}

macro_rules! stored {
    ($($rust:ident $atomic:ident $word:ident;)*) => {$(
        #[allow(clippy::unnecessary_cast)]
        impl MemoryElement for $rust {
            type Word = $word;
            #[inline(always)]
            fn widen(self) -> $word {
                self as $word
            }
            #[inline(always)]
            unsafe fn load(at: *mut Self) -> Self {
                // SAFETY: as the module requires.
                unsafe { $atomic::from_ptr(at) }.load(Relaxed)
            }
            #[inline(always)]
            unsafe fn store(at: *mut Self, word: u64) {
                // SAFETY: as the module requires.
                unsafe { $atomic::from_ptr(at) }.store(word as Self, Relaxed)
            }
            #[inline(always)]
            unsafe fn update(at: *mut Self, change: impl Fn(u64) -> u64) -> u64 {
                let change = |old: Self| change(old as u64) as Self;
                // SAFETY: as the module requires.
                unsafe { $atomic::from_ptr(at) }.update(Relaxed, Relaxed, change) as u64
            }
        }
    )*};
}

stored! {
    u8 AtomicU8 u32;
    i8 AtomicI8 u32;
    u16 AtomicU16 u32;
    i16 AtomicI16 u32;
    u32 AtomicU32 u32;
    u64 AtomicU64 u64;
}

/// Evaluates `$body` with `$E` as the way that `$element` is stored.
macro_rules! with_element_type {
    ($element:expr, $E:ident => $body:expr) => {
        with_element_type!(@ $element, $E, $body, [Bool U8] u8, [I8] i8, [U16] u16, [I16] i16,
            [I32 U32 F32] u32, [I64 U64 F64] u64)
    };
    (@ $element:expr, $E:ident, $body:expr, $([$($name:ident)+] $rust:ty),+) => {
        match $element {$(
            $(Element::$name)|+ => {
                type $E = $rust;
                $body
            }
        )+}
    };
}

pub fn read_for(element: Element, position: TileColumn, is_written: bool) -> Transfer {
    with_element_type!(element, E => match (position.is_wide(), is_written) {
        (false, false) => read::<E, u32, false>,
        (false, true) => read::<E, u32, true>,
        (true, _) => read::<E, u64, true>,
    })
}

pub fn write_for(element: Element, position: TileColumn) -> Transfer {
    let is_wide = position.is_wide();
    with_element_type!(element, E => if is_wide { write::<E, u64> } else { write::<E, u32> })
}

/// Loads one element.
#[inline(always)]
pub unsafe fn load(array: u64, element: Element, position: u64) -> u64 {
    // SAFETY: as the module requires.
    with_element_type!(element, E => unsafe { E::load(at(array, position)) }.widen().to_word())
}

/// Stores one element.
#[inline(always)]
pub unsafe fn store(array: u64, element: Element, position: u64, word: u64) {
    // SAFETY: as the module requires.
    with_element_type!(element, E => unsafe { E::store(at(array, position), word) })
}

/// Updates one element atomically, and returns its old value.
pub unsafe fn update(
    array: u64,
    element: Element,
    position: u64,
    change: impl Fn(u64) -> u64,
) -> u64 {
    // SAFETY: as the module requires.
    with_element_type!(element, E => unsafe { E::update(at::<E>(array, position), change) })
}

#[inline(always)]
fn at<E>(array: u64, position: u64) -> *mut E {
    std::ptr::with_exposed_provenance_mut::<E>(array as usize).wrapping_add(position as usize)
}

/// The first position in a chunk, if every item is active and their positions count up by one.
#[inline(always)]
fn contiguous<P: Bits>(tile: &TileView, columns: &Columns, chunk: usize) -> Option<u64> {
    let (active, positions) =
        (tile.get::<u32>(columns.active, chunk), tile.get::<P>(columns.position, chunk));
    let first = tile.lane::<P>(columns.position, chunk, 0).to_word();
    let starts = each(|i| P::from_word(positions[i].to_word().wrapping_sub(i as u64)));
    (!any(|i| starts[i].to_word() != first) && !any(|i| active[i] == 0)).then_some(first)
}

vectorised! {
    /// Copies one private element, which has a word for each item, to a column.
    pub fn read_private(mut tile: TileView, column: TileColumn, element: &mut [u64]) {
        for (chunk, words) in (0..tile.chunks).zip(element.as_chunks().0) {
            tile.set_words(column, chunk, *words);
        }
    }

    pub fn write_private(tile: TileView, column: TileColumn, element: &mut [u64]) {
        for (chunk, words) in (0..tile.chunks).zip(element.as_chunks_mut().0) {
            *words = tile.words(column, chunk);
        }
    }

    // Items that are not active keep their values.
    unsafe fn read<E: MemoryElement, P: Bits, const RACY: bool>(mut tile: TileView, columns: &Columns, array: u64) {
        let columns @ Columns { active, position, value } = *columns;
        // SAFETY: called only with the positions of active items.
        let load = |position: u64| unsafe {
            if RACY { E::load(at(array, position)) } else { at::<E>(array, position).read() }.widen()
        };
        for chunk in 0..tile.chunks {
            match contiguous::<P>(&tile, &columns, chunk) {
                Some(first) => tile.set(value, chunk, each(|i| load(first + i as u64))),
                None => for_lanes(tile.get(active, chunk), |i| {
                    tile.set_lane(value, chunk, i, load(tile.lane::<P>(position, chunk, i).to_word()))
                }),
            }
        }
    }

    unsafe fn write<E: MemoryElement, P: Bits>(tile: TileView, columns: &Columns, array: u64) {
        let columns @ Columns { active, position, value } = *columns;
        for chunk in 0..tile.chunks {
            // SAFETY: called only with the positions of active items.
            let store = |position: u64, i| unsafe {
                E::store(at(array, position), tile.lane::<E::Word>(value, chunk, i).to_word())
            };
            match contiguous::<P>(&tile, &columns, chunk) {
                Some(first) => (0..CHUNK).for_each(|i| store(first + i as u64, i)),
                None => for_lanes(tile.get(active, chunk), |i| store(tile.lane::<P>(position, chunk, i).to_word(), i)),
            }
        }
    }
}
