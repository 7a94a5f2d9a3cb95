//! Separate compilation: each function of a script library becomes an **object**, a PTX module of
//! its own that the driver links with the kernels which call it.
//!
//! An object is cached across scripts, so its text must not depend on the script. It finds what
//! only the script knows through `%links`, the address of its block among the kernel's arguments:
//!
//! | Words | Hold |
//! |---|---|
//! | 1 | The number of its first site. |
//! | One for each array | A table's address, or a private array's offset from `%private`. |
//! | One for each callee | The offset of that one's block from `%frame`. |
//!
//! An object's register cap follows from its own needs, and a kernel allows its objects' highest.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpuvm_asm::cache::SideTable;
use gpuvm_asm::plan::{Code, Linked, Object, Part, Plan, Stage, Traits};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::Type;
use gpuvm_kernel::launch::Frame;
use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::CallOperand;
use super::config::live_registers;
use super::emitter::Emitter;
use super::text::ptx;
use crate::backend::{KernelArg, large_private_bytes};
use crate::device::cache::{Cache, ObjectSource};
use crate::device::ptx_library;
use crate::sys::parallel;

/// An object's PTX for one architecture.
struct ObjectPtx {
    architecture: u32,
    /// Whether it finds its private arrays in scratch memory.
    uses_scratch: bool,
    source: Arc<ObjectSource>,
    declaration: String,
    /// Whether the function or any callee has a trap site or an array, and so takes `%private` and
    /// `%links`.
    has_links: bool,
    /// Whether a kernel cache has been seen to hold the compiled object.
    is_compiled: AtomicBool,
}

/// Each object's PTX, for each architecture that it has been emitted for.
static OBJECT_PTX: SideTable<Object, Vec<Arc<ObjectPtx>>> = SideTable::new();

fn address(linked: &Linked) -> usize {
    Arc::as_ptr(&linked.object).addr()
}

fn linked_in(code: &Code) -> impl Iterator<Item = &Linked> {
    code.routines.iter().filter_map(|routine| routine.linked.as_ref())
}

/// All the objects that a stage and its bodies reach.
#[derive(Clone, Default)]
pub struct Objects(FxHashMap<usize, Arc<ObjectPtx>>);

impl Objects {
    /// Emits the objects that have no PTX yet, on all cores. An object's text names its callees by
    /// their hashes, so callees go first.
    pub fn of(plan: &Plan, stage: &Stage, architecture: u32) -> Self {
        let (tables, uses_scratch) =
            (plan.body_tables_of(&stage.code), large_private_bytes(plan, stage) > 0);
        let bodies = tables.flat_map(|table| table.bodies_with_calls());
        let (mut objects, mut seen, mut new) = (Self::default(), FxHashSet::default(), Vec::new());
        for code in bodies.chain([&stage.code]) {
            for linked in linked_in(code).filter(|linked| seen.insert(address(linked))) {
                let fits = |ptx: &&Arc<ObjectPtx>| {
                    (ptx.architecture, ptx.uses_scratch) == (architecture, uses_scratch)
                };
                match OBJECT_PTX.with(&linked.object, |all| all.iter().find(fits).cloned()) {
                    Some(ptx) => _ = objects.0.insert(address(linked), ptx),
                    None => new.push((code, linked)),
                }
            }
        }
        while !new.is_empty() {
            let mut ready = Vec::new();
            new.retain(|&(code, linked)| {
                let ptx = |&at: &usize| objects.get(code.routines[at].linked.as_ref()?).cloned();
                let callees = linked.callees.iter().map(ptx).collect::<Option<Vec<_>>>();
                callees.map(|callees| ready.push((linked, callees))).is_none()
            });
            let write = |(linked, callees): (&'_ Linked, _)| {
                let mut emitter = Emitter::new(plan, stage, architecture);
                let ptx = Arc::new(emitter.write_object(&linked.object, callees));
                OBJECT_PTX.with(&linked.object, |all| all.push(ptx.clone()));
                (address(linked), ptx)
            };
            objects.0.extend(parallel::compile(ready, write));
        }
        objects
    }

    fn get(&self, linked: &Linked) -> Option<&Arc<ObjectPtx>> {
        self.0.get(&address(linked))
    }

    /// The registers that a thread must be allowed.
    pub fn registers(&self) -> u32 {
        self.0.values().map(|ptx| ptx.source.registers).max().unwrap_or(0)
    }

    /// The objects' sources, sorted by name. Functions with the same code are one object.
    pub fn sources(&self) -> Vec<Arc<ObjectSource>> {
        let mut sources: Vec<_> = self.0.values().map(|ptx| ptx.source.clone()).collect();
        sources.sort_by(|a, b| a.name.cmp(&b.name));
        sources.dedup_by(|a, b| a.name == b.name);
        sources
    }

    /// The PTX of the objects that no cache has been seen to hold.
    pub fn uncompiled(&self) -> impl Iterator<Item = &str> {
        let missing = self.0.values().filter(|ptx| !ptx.is_compiled.load(Relaxed));
        missing.map(|ptx| &*ptx.source.ptx)
    }

    /// Records which of the objects `cache` holds, for [`traits_to_compile`].
    pub fn note_cached(&self, cache: &Cache) {
        for ptx in self.0.values().filter(|ptx| !ptx.is_compiled.load(Relaxed)) {
            ptx.is_compiled.store(cache.holds_object(&ptx.source), Relaxed);
        }
    }
}

/// A stage's traits, without the steps of library functions that are known to be compiled.
pub fn traits_to_compile(plan: &Plan, stage: &Stage) -> Traits {
    let mut traits = plan.traits(&stage.code);
    for linked in linked_in(&stage.code) {
        if OBJECT_PTX.with(&linked.object, |all| all.iter().any(|it| it.is_compiled.load(Relaxed)))
        {
            traits.steps -= linked.object.code().traits.steps;
            traits.heavy_steps -= linked.object.code().traits.heavy_steps;
        }
    }
    traits
}

/// What an emitter knows of objects.
#[derive(Default)]
pub struct Links {
    pub objects: Objects,
    /// For each routine of the current code that is an object: its PTX, and where its block is. In
    /// a kernel that is an offset from `%frame`. In an object it is the offset from `%links` of the
    /// word that holds such an offset.
    callees: FxHashMap<usize, (Arc<ObjectPtx>, usize)>,
    declared: FxHashSet<String>,
    /// While an object is being written, whether it has links.
    pub inside: Option<bool>,
}

impl Links {
    pub fn forget_callees(&mut self) {
        self.callees.clear();
    }

    /// The address at which an object finds the word for `array`.
    pub fn address_of(array: ArrayId) -> String {
        format!("%links+{}", 8 * (1 + array.0))
    }
}

impl<'a> Emitter<'a> {
    fn write_object(&mut self, object: &'a Object, callees: Vec<Arc<ObjectPtx>>) -> ObjectPtx {
        let (module, code) = (&object.module, object.code());
        self.switch_to(Part { module, code, first_site: 0 }, String::new());
        let has_links = !module.sites.is_empty()
            || !module.arrays.is_empty()
            || callees.iter().any(|callee| callee.has_links);
        self.links.inside = Some(has_links);
        let mut text = String::from(if module.settings.fast_math { "// fast-math\n" } else { "" });
        for (index, callee) in callees.into_iter().enumerate() {
            text += self.declaration(&callee);
            self.links.callees.insert(index, (callee, 8 * (1 + module.arrays.len() + index)));
        }
        let [results, parameters, body] = self.definition(code.routines.len() - 1);

        let registers = registers_for(code);
        let with_name = |name: &str| {
            let function = format!("{text}.visible .func ({results}) {name}({parameters})\n{body}");
            ptx_library::module(self.architecture, &function)
        };
        let hash = blake3::Hasher::new()
            .update(&registers.to_le_bytes())
            .update(with_name("").as_bytes())
            .finalize();
        let name = format!("object_{}", &hash.to_hex()[..32]);
        ObjectPtx {
            architecture: self.architecture,
            uses_scratch: self.scratch_per_unit > 0,
            declaration: format!(".extern .func ({results}) {name}({parameters});\n"),
            source: Arc::new(ObjectSource { ptx: with_name(&name), name, registers }),
            has_links,
            is_compiled: AtomicBool::new(false),
        }
    }

    /// The `.extern` declaration of `callee`, or nothing if the module has it already.
    fn declaration<'w>(&mut self, callee: &'w ObjectPtx) -> &'w str {
        if self.links.declared.insert(callee.source.name.clone()) {
            &callee.declaration
        } else {
            ""
        }
    }

    /// Declares the object at `index`, and lays out its block. Its callees must be declared
    /// already.
    pub fn declare_object(&mut self, index: usize, linked: &Linked) -> String {
        let ptx = self.links.objects.get(linked).expect("all were ptx").clone();
        let block = size_of::<Frame>() + 8 * self.arguments.list.len();
        if ptx.has_links {
            let site = KernelArg::Constant((self.part.first_site + linked.first_site).into());
            let arrays = linked.arrays.iter().map(|&id| match self.private.0.get(&id) {
                Some(bytes) => KernelArg::Constant(bytes.start.into()),
                None if self.code.arrays.iter().any(|it| it.array == id) => KernelArg::Array(id, 0),
                // The optimiser has removed every access to this array.
                None => KernelArg::Constant(0),
            });
            let block_of = |at| KernelArg::Constant(self.links.callees[at].1 as u64);
            let words = [site].into_iter().chain(arrays).chain(linked.callees.iter().map(block_of));
            self.arguments.list.extend(words);
        }
        let declaration = self.declaration(&ptx).to_owned();
        self.links.callees.insert(index, (ptx, block));
        declaration
    }

    /// If the routine at `index` is an object, its name and the words that its links add to a call.
    pub fn object_call(&mut self, index: usize) -> Option<(String, Vec<CallOperand>)> {
        let (callee, place) = self.links.callees.get(&index).cloned()?;
        let mut words = Vec::new();
        if callee.has_links {
            let (links, is_inside) = (self.temporary(Type::U64), self.links.inside.is_some());
            if is_inside {
                ptx!(self.text, "ld.global.nc.b64 {links}, [%links+{place}]");
                ptx!(self.text, "add.u64 {links}, %frame, {links}");
            } else {
                ptx!(self.text, "add.u64 {links}, %frame, {place}");
            }
            let private = if is_inside || self.private.1 > 0 { "%private" } else { "0" };
            words = vec![("b64", private.into()), ("b64", links.to_string())];
        }
        Some((callee.source.name.clone(), words))
    }
}

/// The register cap at which 32, 16 or 8 warps fit on a multiprocessor.
fn registers_for(code: &Code) -> u32 {
    match live_registers(code) {
        ..=52 => 64,
        53..=110 => 128,
        _ => 255,
    }
}
