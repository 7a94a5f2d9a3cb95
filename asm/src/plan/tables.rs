//! A script's plan, linked with the bodies that its caller supplies for each `extern fn`.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;

use super::formulas::{Formulas, Packed};
use super::{Access, Code, Module, Stage, Traits, TrapSite, Uniform};
use crate::cache::get_or_compute;
use crate::program::{ArrayId, ExternId};

/// A lowered script. Once it has been [linked](Plan::link), it has a table for each extern.
#[derive(Debug)]
pub struct Plan {
    script: Arc<Module>,
    body_tables: Vec<BodyTable>,
    /// The script's arrays that any body writes, each with the extern of that body.
    written_by_bodies: BTreeMap<ArrayId, Vec<ExternId>>,
}

/// All the bodies of one extern.
#[derive(Debug, Default)]
pub struct BodyTable {
    /// Each with the number of its first trap site. All but the last hold as many bodies as the
    /// first.
    chunks: Vec<(Chunk, u32)>,
    /// What is true of any body.
    pub traits: Traits,
    /// The most that any body's private arrays take.
    pub private_bytes: u32,
    /// The script's arrays that any body uses, and whether one writes them.
    arrays: BTreeMap<ArrayId, bool>,
    uniforms: FxHashSet<Uniform>,
}

/// Some consecutive bodies of a table, lowered together.
#[derive(Debug)]
pub struct Chunk {
    module: Module,
    formulas: Arc<Formulas>,
    /// A packed body gets code of its own only if [`BodyTable::body`] is asked for it.
    bodies: Vec<(BodyForm, OnceLock<Box<Code>>)>,
    /// What is true of any of its bodies.
    pub traits: Traits,
}

/// Where a chunk keeps a body.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BodyForm {
    Packed(Packed),
    /// A position in [`Module::bodies`].
    Lowered(u32),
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
        Self {
            script: Arc::new(script),
            body_tables: Vec::new(),
            written_by_bodies: BTreeMap::new(),
        }
    }

    /// This script with the lowered chunks of each extern.
    pub fn link(&self, externs: Vec<Vec<Chunk>>) -> Self {
        let mut next_site = self.sites.len() as u32;
        let (mut body_tables, mut written_by_bodies) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (id, chunks) in (0..).map(ExternId).zip(externs) {
            let mut table =
                BodyTable { chunks: Vec::with_capacity(chunks.len()), ..<_>::default() };
            for chunk in chunks {
                let first_site = next_site;
                next_site += chunk.module.sites.len() as u32;
                table.add(chunk, first_site);
            }
            for (&array, _) in table.arrays.iter().filter(|&(_, &is_written)| is_written) {
                written_by_bodies.entry(array).or_default().push(id);
            }
            body_tables.push(table);
        }
        Self { script: self.script.clone(), body_tables, written_by_bodies }
    }

    /// The script's own module, unless another plan shares it.
    pub fn into_script(self) -> Option<Module> {
        Arc::into_inner(self.script)
    }

    pub fn into_chunks(self) -> impl Iterator<Item = Chunk> {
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
        let writers = self.written_by_bodies.get(&array);
        code.writes(array)
            || writers.is_some_and(|ids| ids.iter().any(|id| code.externs.contains(id)))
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
                let (Chunk { module: chunk, .. }, first_site) = &table.chunks[at];
                let origin = (ExternId(index as u32), at * table.chunk_len());
                return (chunk.sites[(number - first_site) as usize], chunk, Some(origin));
            }
        }
        (self.sites[number as usize], self, None)
    }
}

impl Chunk {
    pub(crate) fn new(module: Module, formulas: Arc<Formulas>, forms: &[BodyForm]) -> Self {
        let bodies = forms.iter().map(|&form| (form, OnceLock::new())).collect();
        let others = module.bodies.iter().map(|body| body.traits);
        let traits = others.fold(formulas.traits(module.settings), Traits::with);
        Self { module, formulas, bodies, traits }
    }

    /// Calls `work` on the code of a body. A packed body is lowered just for that call.
    pub fn with_code<T>(&self, index: usize, work: impl FnOnce(&Code) -> T) -> T {
        match &self.bodies[index] {
            (BodyForm::Packed(body), code) if code.get().is_none() => {
                work(&self.formulas.lower(*body, self.module.settings))
            }
            _ => work(self.code(index)),
        }
    }

    fn code(&self, index: usize) -> &Code {
        match &self.bodies[index] {
            (BodyForm::Lowered(position), _) => &self.module.bodies[*position as usize],
            (BodyForm::Packed(body), code) => {
                get_or_compute(code, || Box::new(self.formulas.lower(*body, self.module.settings)))
                    .as_ref()
            }
        }
    }
}

impl BodyTable {
    fn add(&mut self, chunk: Chunk, first_site: u32) {
        self.traits = self.traits.with(chunk.traits);
        // A packed body has no uniforms and no arrays.
        for body in &chunk.module.bodies {
            self.uniforms.extend(&body.uniforms);
            self.private_bytes = self.private_bytes.max(chunk.module.private_bytes(body));
            for access in body.arrays.iter().filter(|it| !chunk.module.is_private(it.array)) {
                *self.arrays.entry(access.array).or_default() |= access.is_written;
            }
        }
        self.chunks.push((chunk, first_site));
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

    /// A body, whose code the table keeps from now on. To visit a great many, use
    /// [`with_body`](Self::with_body).
    pub fn body(&self, index: usize) -> Part<'_> {
        let &(ref chunk, first_site) = &self.chunks[index / self.chunk_len()];
        Part { module: &chunk.module, code: chunk.code(index % self.chunk_len()), first_site }
    }

    /// Calls `work` on a body, and keeps no more memory afterwards.
    pub fn with_body<T>(&self, index: usize, work: impl FnOnce(Part) -> T) -> T {
        let &(ref chunk, first_site) = &self.chunks[index / self.chunk_len()];
        let module = &chunk.module;
        chunk.with_code(index % self.chunk_len(), |code| work(Part { module, code, first_site }))
    }

    /// The code of the bodies that may call functions, which leaves out the packed ones.
    pub fn bodies_with_calls(&self) -> impl Iterator<Item = &Code> {
        self.chunks.iter().flat_map(|(chunk, _)| &chunk.module.bodies)
    }

    /// Up to `count` bodies, evenly spread.
    pub fn sample(&self, count: usize) -> impl Iterator<Item = Part<'_>> {
        (0..self.len()).step_by(self.len().div_ceil(count).max(1)).map(|index| self.body(index))
    }
}
