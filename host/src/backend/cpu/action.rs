//! A stage as the CPU tier runs it: actions, which name columns and the loops to run over them.

use std::ops::Range;

use gpuvm_asm::plan::Uniform;
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::Element;

use super::access::{Columns, Transfer};
use super::column::Column;
use super::compute::{Apply, Halve};
use super::masks::Masks;

pub struct CpuStage {
    pub(super) tile_bits: u32,
    /// The lines of memory that the columns take.
    pub(super) lines: usize,
    pub(super) masks: Masks,
    /// For narrow and for wide values, a spare column and the `select` that merges it under a mask.
    pub(super) blends: [(Column, Apply); 2],
    pub(super) counters: Vec<Column>,
    pub(super) script: Program,
    /// For each place that invokes an extern, every body.
    pub(super) tables: Vec<Vec<Program>>,
    pub(super) totals: Vec<Total>,
    pub(super) private_elements: u32,
}

/// A stage's own code, or a body.
pub(super) struct Program {
    /// The actions of each routine. The entry comes last.
    pub routines: Box<[Box<[Action]>]>,
    /// Where each constant and each uniform must be put before it runs.
    pub constants: Box<[(u64, Column)]>,
    pub uniforms: Box<[(Uniform, Column)]>,
}

// A table of a million formulas holds an action for each of their operations.
const _: () = assert!(size_of::<Action>() <= 32);

pub(super) enum Action {
    /// If it is masked and some items wait, it goes by way of one of [`Code::blends`].
    Compute {
        apply: Apply,
        operands: [Column; 3],
        result: Column,
        is_masked: bool,
    },
    Transfer {
        transfer: Transfer,
        columns: Columns,
        array: ArrayId,
        offset: u32,
        element_bytes: u8,
        is_read: bool,
    },
    Update {
        combine: Combine,
        columns: Columns,
        result: Column,
        array: ArrayId,
        element: Element,
    },
    ReadPrivate {
        columns: Columns,
        first: u32,
    },
    WritePrivate {
        columns: Columns,
        first: u32,
    },
    Clear(Range<u32>),
    /// An assertion is a check that `0 < condition`, which reports another value.
    Check {
        index: Column,
        size: Column,
        reported: Column,
        site: u32,
    },
    /// `idle`, here and below, is where to go on if no item is active.
    Branch {
        condition: Column,
        when: bool,
        label: u32,
        idle: usize,
    },
    Label {
        label: u32,
        idle: usize,
    },
    Repeat(usize),
    Call(usize),
    Leader {
        value: Column,
        result: Column,
    },
    Invoke {
        table: usize,
        index: Column,
    },
}

pub(super) type Combine = fn(u64, u64, u64) -> u64;

pub(super) struct Total {
    /// Puts each item's total, or the identity for one outside the stage, into `column`.
    pub select: Apply,
    pub operands: [Column; 3],
    pub column: Column,
    pub halve: Halve,
    pub combine: Combine,
}
