//! Storage for a tile's values, as a structure of arrays. A **column** holds one value for each
//! item, and is processed a **chunk** of 16 items at a time.

use bytemuck::{Pod, Zeroable};
use gpuvm_kernel::{Bits, Type};

/// The items in a chunk. Loops over a chunk have a fixed length, so they become vector
/// instructions.
pub const CHUNK: usize = 16;

/// A chunk of 32-bit words, and one cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct CacheLine([u32; CHUNK]);

/// Where a column lies in a [`Tile`]. Bit 0 says whether its values take 64 bits, bit 1 whether
/// they vary from item to item, and the other bits give its first cache line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TileColumn(u32);

impl TileColumn {
    /// The lines that [`TileColumn::shared`] takes.
    pub const SHARED_LINES: usize = 2;
    /// A column cannot name a line past these, so no larger [`Tile`] is made.
    const MAX_LINES: usize = 1 << 30;

    pub fn shared(start: usize, ty: Type) -> Self {
        Self((start as u32) << 2 | u32::from(ty.is_wide()))
    }

    pub fn varying(start: usize, ty: Type) -> Self {
        Self(Self::shared(start, ty).0 | 2)
    }

    /// A column of the same kind that starts at this line.
    pub fn at_line(self, start: usize) -> Self {
        Self((start as u32) << 2 | self.0 & 3)
    }

    /// What is left of it after so many chunks.
    pub fn after(self, chunks: usize) -> Self {
        self.at_line(self.start() + chunks * self.stride())
    }

    #[inline(always)]
    pub fn is_wide(self) -> bool {
        self.0 & 1 != 0
    }

    #[inline(always)]
    pub fn is_shared(self) -> bool {
        self.0 & 2 == 0
    }

    #[inline(always)]
    fn start(self) -> usize {
        self.0 as usize >> 2
    }

    /// Lines from one chunk to the next: 0 for a value that every item shares.
    #[inline(always)]
    fn stride(self) -> usize {
        (self.0 as usize & 3).saturating_sub(1)
    }
}

/// A worker's columns. The accessors rely on this rule: a tile is made for one
/// [`TileCode`](super::vector_op::TileCode), is only ever given that stage's columns, or
/// [rows](super::target_per_lane) of them and of its stacks, and each of those is used with its own word size.
pub struct Tile {
    lines: Vec<CacheLine>,
    /// The chunks in use, which are no more than a column holds.
    pub chunks: usize,
}

impl Tile {
    pub fn new(lines: usize, chunks: usize) -> Option<Self> {
        let lines = Some(lines).filter(|&lines| lines <= TileColumn::MAX_LINES)?;
        Some(Self { lines: bytemuck::allocation::try_zeroed_vec(lines).ok()?, chunks })
    }

    /// A handle that loops can keep in a register.
    #[inline(always)]
    pub fn view(&mut self) -> TileView<'_> {
        TileView { lines: &mut self.lines, chunks: self.chunks }
    }
}

pub struct TileView<'a> {
    lines: &'a mut [CacheLine],
    pub chunks: usize,
}

impl TileView<'_> {
    #[inline(always)]
    pub fn get<W: Bits>(&self, column: TileColumn, chunk: usize) -> [W; CHUNK] {
        let line = self.line::<W>(column, chunk);
        // SAFETY: the column fits, by `Tile`'s rule, and `W` is a plain word.
        unsafe { self.lines.as_ptr().add(line).cast::<[W; CHUNK]>().read() }
    }

    #[inline(always)]
    pub fn set<W: Bits>(&mut self, column: TileColumn, chunk: usize, words: [W; CHUNK]) {
        let line = self.line::<W>(column, chunk);
        // SAFETY: the column fits, by `Tile`'s rule.
        unsafe { self.lines.as_mut_ptr().add(line).cast::<[W; CHUNK]>().write(words) }
    }

    /// One value of a chunk. The read is volatile, as LLVM would otherwise take a whole chunk apart
    /// to serve it, which makes the vector code around it several times slower.
    #[inline(always)]
    pub fn lane<W: Bits>(&self, column: TileColumn, chunk: usize, lane: usize) -> W {
        let line = self.line::<W>(column, chunk);
        // SAFETY: as for `get`, and the lane is in the chunk.
        unsafe { self.lines.as_ptr().add(line).cast::<W>().add(lane % CHUNK).read_volatile() }
    }

    #[inline(always)]
    pub fn set_lane<W: Bits>(&mut self, column: TileColumn, chunk: usize, lane: usize, word: W) {
        let line = self.line::<W>(column, chunk);
        // SAFETY: as for `set`, and the lane is in the chunk.
        unsafe { self.lines.as_mut_ptr().add(line).cast::<W>().add(lane % CHUNK).write(word) }
    }

    #[inline(always)]
    fn line<W>(&self, column: TileColumn, chunk: usize) -> usize {
        let line = column.start() + chunk * column.stride();
        debug_assert!(line + size_of::<W>() / 4 <= self.lines.len());
        line
    }

    /// The first item's value.
    #[inline(always)]
    pub fn first(&self, column: TileColumn) -> u64 {
        if column.is_wide() {
            self.get::<u64>(column, 0)[0]
        } else {
            self.get::<u32>(column, 0)[0].into()
        }
    }

    /// As [`first`](Self::first) with no branch, for an operation, which ignores the upper half of a
    /// narrow value.
    #[inline(always)]
    pub fn operand(&self, column: TileColumn) -> u64 {
        debug_assert!(column.start() < self.lines.len());
        // SAFETY: the column fits, by `Tile`'s rule, and takes a line at least.
        unsafe { self.lines.as_ptr().add(column.start()).cast::<u64>().read() }
    }

    /// Sets a column that all the items share.
    #[inline(always)]
    pub fn set_shared(&mut self, column: TileColumn, word: u64) {
        if column.is_wide() {
            self.set(column, 0, [word; CHUNK])
        } else {
            self.set(column, 0, [word as u32; CHUNK])
        }
    }

    /// A chunk of either word size, for code whose speed matters less.
    #[inline(always)]
    pub fn words(&self, column: TileColumn, chunk: usize) -> [u64; CHUNK] {
        if column.is_wide() {
            return self.get(column, chunk);
        }
        let narrow = self.get::<u32>(column, chunk);
        each(|lane| narrow[lane].into())
    }

    #[inline(always)]
    pub fn set_words(&mut self, column: TileColumn, chunk: usize, words: [u64; CHUNK]) {
        if column.is_wide() {
            self.set(column, chunk, words);
        } else {
            self.set(column, chunk, each(|lane| words[lane] as u32));
        }
    }
}

/// A chunk made lane by lane. Unlike `array::from_fn`, it is sure to be inlined, and so to be
/// compiled for its caller's vector instructions.
#[inline(always)]
pub fn each<W: Bits>(mut word: impl FnMut(usize) -> W) -> [W; CHUNK] {
    let mut words = [W::from_word(0); CHUNK];
    let mut lane = 0;
    while lane < CHUNK {
        words[lane] = word(lane);
        lane += 1;
    }
    words
}

/// Calls `work` for each lane that is `active`, with no branch for each that is not.
#[inline(always)]
pub fn for_lanes(active: [u32; CHUNK], mut work: impl FnMut(usize)) {
    let mut left = each(|i| active[i] << i).into_iter().fold(0, |all, bit| all | bit);
    if left == (1 << CHUNK) - 1 {
        return (0..CHUNK).for_each(work);
    }
    while left != 0 {
        work(left.trailing_zeros() as usize);
        left &= left - 1;
    }
}

/// Whether `test` holds in any lane, with no branch.
#[inline(always)]
pub fn any(test: impl Fn(usize) -> bool) -> bool {
    let mut found = false;
    let mut lane = 0;
    while lane < CHUNK {
        found |= test(lane);
        lane += 1;
    }
    found
}
