//! The bodies that are supplied for externs, and what a stage comes to with them.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Access, Code, Module, Stage, Traits, TrapSite, Uniform};
use crate::program::{ArrayId, ExternId};

/// A script, with a table for each of its externs once it has been linked.
#[derive(Debug)]
pub struct Plan {
    script: Arc<Module>,
    body_tables: Vec<BodyTable>,
}

/// All the bodies of one extern.
#[derive(Debug, Default)]
pub struct BodyTable {
    /// Each with the number of its first site. All but the last hold as many bodies as the first.
    chunks: Vec<(Module, u32)>,
    /// What is true of any body.
    pub traits: Traits,
    /// The script's arrays that any body uses.
    arrays: BTreeMap<ArrayId, bool>,
    uniforms: FxHashSet<Uniform>,
}

/// A script's code or a body, with what its numbers refer to.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub module: &'a Module,
    pub code: &'a Code,
    /// Added to its sites, so that those of a plan's parts do not clash.
    pub first_site: u32,
}

impl std::ops::Deref for Plan {
    type Target = Module;
    fn deref(&self) -> &Module {
        &self.script
    }
}

impl Plan {
    pub(crate) fn new(script: Module) -> Self {
        Self { script: Arc::new(script), body_tables: Vec::new() }
    }

    /// This script with the lowered chunks of each extern.
    pub fn link(&self, externs: Vec<Vec<Module>>) -> Self {
        let mut next_site = self.sites.len() as u32;
        let table = |chunks: Vec<Module>| {
            let mut table = BodyTable::default();
            for chunk in chunks {
                chunk.bodies.iter().for_each(|body| table.note(&chunk, body));
                next_site += chunk.sites.len() as u32;
                let first_site = next_site - chunk.sites.len() as u32;
                table.chunks.push((chunk, first_site));
            }
            table
        };
        Self { script: self.script.clone(), body_tables: externs.into_iter().map(table).collect() }
    }

    pub fn into_chunks(self) -> impl Iterator<Item = Module> {
        self.body_tables.into_iter().flat_map(|table| table.chunks).map(|(chunk, _)| chunk)
    }

    /// Some of the script's own code.
    pub fn part<'a>(&'a self, code: &'a Code) -> Part<'a> {
        Part { module: self, code, first_site: 0 }
    }

    /// An extern's bodies: none, before linking.
    pub fn body_table(&self, id: ExternId) -> &BodyTable {
        static EMPTY: std::sync::LazyLock<BodyTable> = std::sync::LazyLock::new(BodyTable::default);
        self.body_tables.get(id.0 as usize).unwrap_or(&EMPTY)
    }

    pub fn body_tables_of<'a>(&'a self, code: &'a Code) -> impl Iterator<Item = &'a BodyTable> {
        code.externs.iter().map(|&id| self.body_table(id))
    }

    /// What is true of `code` or of any body that it may invoke.
    pub fn traits(&self, code: &Code) -> Traits {
        self.body_tables_of(code).fold(code.traits, |all, table| all.with(table.traits))
    }

    /// The arrays that `code` and its bodies use. One may come twice.
    pub fn accesses<'a>(&'a self, code: &'a Code) -> impl Iterator<Item = Access> {
        let of_bodies = self.body_tables_of(code).flat_map(|table| &table.arrays);
        code.arrays
            .iter()
            .copied()
            .chain(of_bodies.map(|(&array, &is_written)| Access { array, is_written }))
    }

    pub fn writes(&self, code: &Code, array: ArrayId) -> bool {
        code.writes(array)
            || self.body_tables_of(code).any(|table| table.arrays.get(&array) == Some(&true))
    }

    /// Each array that a stage's items have in common, and whether it is written. One may come
    /// twice.
    pub fn shared_arrays<'a>(&'a self, stage: &'a Stage) -> impl Iterator<Item = (ArrayId, bool)> {
        let accessed = self.accesses(&stage.code).map(|access| access.array);
        let accessed = accessed.map(|array| (array, self.writes(&stage.code, array)));
        let reduced = stage.reductions.iter().map(|reduction| (reduction.array, true));
        // Written ones come first, as making an array writable may move it.
        reduced.chain(accessed).filter(|&(array, _)| !self.is_private(array))
    }

    pub fn prints(&self, stage: &Stage) -> bool {
        self.log.as_ref().is_some_and(|log| self.writes(&stage.code, log.array))
    }

    /// The uniforms of the bodies that `code` may invoke.
    pub fn body_uniforms<'a>(&'a self, code: &'a Code) -> impl Iterator<Item = Uniform> {
        self.body_tables_of(code).flat_map(|table| &table.uniforms).copied()
    }

    /// A site by its number, with its module and, if that is a chunk, its extern and the position
    /// in the table of the chunk's first body.
    pub fn site(&self, number: u32) -> (TrapSite, &Module, Option<(ExternId, usize)>) {
        for (index, table) in self.body_tables.iter().enumerate().rev() {
            if let Some(at) = table.chunks.iter().rposition(|(_, first)| *first <= number) {
                let (chunk, first_site) = &table.chunks[at];
                let origin = (ExternId(index as u32), at * table.chunk_len());
                return (chunk.sites[(number - first_site) as usize], chunk, Some(origin));
            }
        }
        (self.sites[number as usize], self, None)
    }
}

impl BodyTable {
    fn note(&mut self, chunk: &Module, body: &Code) {
        self.traits = self.traits.with(body.traits);
        self.uniforms.extend(&body.uniforms);
        for access in body.arrays.iter().filter(|access| !chunk.is_private(access.array)) {
            *self.arrays.entry(access.array).or_default() |= access.is_written;
        }
    }

    fn chunk_len(&self) -> usize {
        self.chunks.first().map_or(1, |(chunk, _)| chunk.bodies.len())
    }

    pub fn len(&self) -> usize {
        self.chunks
            .last()
            .map_or(0, |(last, _)| (self.chunks.len() - 1) * self.chunk_len() + last.bodies.len())
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn body(&self, index: usize) -> Part<'_> {
        let (module, first_site) = &self.chunks[index / self.chunk_len()];
        Part { module, code: &module.bodies[index % self.chunk_len()], first_site: *first_site }
    }

    /// Up to `count` bodies, evenly spread.
    pub fn sample(&self, count: usize) -> impl Iterator<Item = Part<'_>> {
        (0..self.len()).step_by(self.len().div_ceil(count).max(1)).map(|index| self.body(index))
    }
}
