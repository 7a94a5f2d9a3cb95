//! A stage as the CPU tier runs it: a list of vector operations, each of which names some columns
//! and the loop to run over them.

use std::ops::Range;

use gpuvm_asm::plan::Uniform;
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::Element;

use super::access::{Columns, Transfer};
use super::column::TileColumn;
use super::compute::{Apply, Halve};
use super::masks::Masks;

pub struct CpuStage {
    pub(super) general: TileCode,
    /// For a stage with a dispatch loop, the code for tiles that each lie in one row.
    pub(super) by_row: Option<TileCode>,
    /// If it reduces [along a slow axis](super::target_per_lane), the axes that pick its targets.
    pub(super) kept_axes: Option<usize>,
}

pub(super) struct TileCode {
    pub tile_bits: u32,
    /// The cache lines that the columns take.
    pub lines: usize,
    pub masks: Masks,
    /// For narrow and for wide values, a spare column and the `select` that merges it under a mask.
    pub blends: [(TileColumn, Apply); 2],
    pub counters: Vec<TileColumn>,
    pub script: CpuCode,
    /// For each call site of an `extern fn`, the code of every body.
    pub tables: Vec<Vec<CpuCode>>,
    pub totals: Vec<TileReduction>,
    pub private_elements: u32,
}

/// A stage's own code, or a body.
pub(super) struct CpuCode {
    /// The operations of each routine. The entry comes last.
    pub routines: Box<[Box<[VectorOp]>]>,
    /// The column to fill with each constant and each uniform before the code runs.
    pub constants: Box<[(u64, TileColumn)]>,
    pub uniforms: Box<[(Uniform, TileColumn)]>,
}

// Kept small, since a table of a million formulas holds one for each of their operations.
const _: () = assert!(size_of::<VectorOp>() <= 32);

pub(super) enum VectorOp {
    /// If it `is_masked` and some items are inactive, the result is merged by [`TileCode::blends`].
    Compute {
        apply: Apply,
        operands: [TileColumn; 3],
        result: TileColumn,
        is_masked: bool,
    },
    /// An operation whose result is the same for all items, and so is done once.
    Scalar {
        apply: Combine,
        operands: [TileColumn; 3],
        result: TileColumn,
    },
    Transfer {
        transfer: Transfer,
        columns: Columns,
        array: ArrayId,
        offset: u32,
        element: Element,
        is_read: bool,
    },
    Update {
        combine: Combine,
        columns: Columns,
        result: TileColumn,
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
    /// A bounds check, `index < size`. An assertion is the check `0 < condition`.
    Check {
        index: TileColumn,
        size: TileColumn,
        reported: TileColumn,
        site: u32,
    },
    /// `idle`, here and below, is the operation to skip to if no item is active.
    Branch {
        condition: TileColumn,
        when: bool,
        label: u32,
        idle: usize,
    },
    /// A branch that all the active items take, or none, so that no mask changes. It works out its
    /// own condition, and with no `test` is always taken.
    Direct {
        test: Option<Combine>,
        operands: [TileColumn; 2],
        when: bool,
        to: u32,
        idle: u32,
    },
    Label {
        label: u32,
        idle: usize,
    },
    Repeat(usize),
    Call(usize),
    Leader {
        value: TileColumn,
        result: TileColumn,
    },
    Invoke {
        table: usize,
        index: TileColumn,
    },
}

pub(super) type Combine = fn(u64, u64, u64) -> u64;

pub(super) struct TileReduction {
    /// Puts each item's total, or the identity for one outside the stage, into `column`.
    pub select: Apply,
    pub operands: [TileColumn; 3],
    pub column: TileColumn,
    pub halve: Halve,
    pub combine: Combine,
    /// Combine two columns, and copy one.
    pub apply: Apply,
    pub copy: Apply,
}
