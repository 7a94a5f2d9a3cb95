//! Encodes routines one by one, callees first, and links them.
//!
//! A routine's frame lies above those of all that it calls, and it names whatever else is outside
//! it by a [`LinkSymbol`]. So its code does not depend on its callers, and a library's function is
//! encoded once for all the scripts that use it.

use std::num::NonZero;
use std::sync::{Arc, Mutex};

use gpuvm_asm::cache::SideTable;
use gpuvm_asm::plan::{Linked, Object, Part, Plan, Routine, Stage, Step, Value};
use gpuvm_asm::program::{ArrayId, ExternId};
use gpuvm_kernel::encoding::Instruction;
use lru::LruCache;

use super::allocate::{CallFrame, RegisterAllocation, VRegLocation, Window};
use super::analysis::RoutineAnalysis;
use super::assemble::{assemble, distance};
use super::machine_ir::{LinkSymbol, VReg};
use super::select::{RoutineKind, Selector};
use crate::backend::{KernelArg, KernelArgs};
use crate::sys::{lock, parallel};

/// Code with fewer steps is not worth encoding in parallel.
const MANY_STEPS: usize = 8192;

/// Each library function's code, for the windows that it was last encoded for.
static ENCODED_OBJECTS: SideTable<Object, Option<LruCache<Window, Arc<Encoded>>>> =
    SideTable::new();
const CACHED_WINDOWS: NonZero<usize> = NonZero::new(8).unwrap();

/// One routine's relocatable code.
pub struct Encoded {
    window: Window,
    pub frame: CallFrame,
    /// Where its callers put its params, and find its results.
    pub params: Vec<Option<VRegLocation>>,
    pub results: Vec<(Value, Option<VRegLocation>)>,
    instructions: Vec<Instruction>,
    /// The relocations: the position of each operand that is not yet set, and its symbol.
    symbols: Vec<(usize, LinkSymbol)>,
    sites: Vec<InvokeSite>,
    after_prelude: usize,
    ending: (usize, usize),
}

/// A call site of an `extern fn`. Each site gets its own copy of the bodies. A body then reads its
/// arguments in place, and jumps straight back with its last result in the accumulator.
#[derive(Clone)]
pub struct InvokeSite {
    pub table: ExternId,
    /// The axis whose counter picks the body, if one does.
    pub axis: Option<usize>,
    /// The position of the `INVOKE`'s last operand.
    pub invoke: usize,
    pub params: Vec<VRegLocation>,
    /// All results but the last.
    pub results: Vec<VRegLocation>,
}

/// Describes code that has been appended to the output. Positions count from the output's start.
pub struct Appended {
    /// The first instruction after a stage's prelude.
    pub after_prelude: usize,
    /// The first instruction that reduces a total, and the operand of a body's jump back.
    pub totals: usize,
    pub back: usize,
    pub sites: Vec<InvokeSite>,
    /// How many slots of its window the code uses.
    pub slots: u32,
    /// The row after the last that the code uses.
    pub end_row: u32,
}

/// Encodes a stage's own code, or one of its bodies.
pub struct CodeEncoder<'a> {
    pub plan: &'a Plan,
    pub stage: &'a Stage,
    pub part: Part<'a>,
    /// Bodies are encoded on many threads, and seldom need an argument.
    pub arguments: &'a Mutex<KernelArgs>,
}

impl CodeEncoder<'_> {
    /// Appends the entry routine, and then all the others. Their private arrays take the window's
    /// first rows, and a stage's stacks the next.
    pub fn append(
        &self,
        kind: RoutineKind,
        window: Window,
        output: &mut Vec<Instruction>,
    ) -> Appended {
        let Part { module, code, first_site } = self.part;
        let (private, private_rows) = module.private_layout(code);
        let (first_private, first_stack) = (window.first_row, window.first_row + private_rows);
        let first_row = first_stack + kind.stack_rows();
        let (entry, callees) = self.encode(kind, Window { first_row, ..window });

        let (start, mut starts) = (output.len(), Vec::with_capacity(callees.len()));
        output.extend_from_slice(&entry.instructions);
        for callee in &callees {
            starts.push(output.len());
            output.extend_from_slice(&callee.instructions);
        }
        let mut sites = Vec::new();
        let callees = callees.iter().map(|callee| &**callee).zip(starts.iter().copied());
        for ((encoded, start), routine) in callees.chain([(&entry, start)]).zip(&code.routines) {
            for &(at, symbol) in &encoded.symbols {
                let symbol = routine.linked.as_ref().map_or(symbol, |it| renumber(symbol, it));
                let Instruction { head, b } = &mut output[start + at];
                *(if let LinkSymbol::Label(_) = symbol { head } else { b }) = match symbol {
                    LinkSymbol::Argument(argument) => lock(self.arguments).number(argument),
                    LinkSymbol::Private(array, offset) => {
                        (first_private + private[&array].start).wrapping_add(offset)
                    }
                    LinkSymbol::Stack(row) => first_stack + row,
                    LinkSymbol::InvokeSite(site) => first_site + site,
                    LinkSymbol::Label(label) => label,
                    LinkSymbol::Routine(callee) => distance(start + at, starts[callee]),
                };
            }
            let placed =
                |site: &InvokeSite| InvokeSite { invoke: start + site.invoke, ..site.clone() };
            sites.extend(encoded.sites.iter().map(placed));
        }
        Appended {
            after_prelude: start + entry.after_prelude,
            totals: start + entry.ending.0,
            back: start + entry.ending.1,
            sites,
            slots: entry.window.spares + entry.frame.slots,
            end_row: first_row + entry.frame.rows,
        }
    }

    /// Encodes the entry routine and its callees. The window that they need is known only once all
    /// are encoded, so this starts with no spare slots and iterates.
    fn encode(&self, kind: RoutineKind, mut window: Window) -> (Encoded, Vec<Arc<Encoded>>) {
        loop {
            let callees = self.callees(window);
            let analysis = self.analyse(self.part.code.entry());
            let entry = Encoded::new(&analysis, kind, window, &|at| &callees[at]);
            match window.corrected(entry.frame) {
                better if better == window => return (entry, callees),
                better => window = better,
            }
        }
    }

    /// Encodes all routines but the entry. Those at one height of the call graph do not call each
    /// other, so they can be encoded in parallel.
    fn callees(&self, window: Window) -> Vec<Arc<Encoded>> {
        let code = self.part.code;
        let routines = &code.routines[..code.routines.len() - 1];
        let mut heights = Vec::with_capacity(routines.len());
        routines.iter().for_each(|routine| heights.push(height(routine, &heights)));

        let mut done: Vec<Option<Arc<Encoded>>> = vec![None; routines.len()];
        for height in 0..heights.iter().max().map_or(0, |highest| highest + 1) {
            let wave = (0..routines.len()).filter(|&at| heights[at] == height);
            let callee = |at: usize| done[at].as_deref().expect("it is lower");
            let encode = |at: usize| (at, self.callee(&routines[at], window, &callee));
            let encoded = match code.traits.steps >= MANY_STEPS {
                true => parallel::compile(wave, encode),
                false => wave.map(encode).collect(),
            };
            encoded.into_iter().for_each(|(at, encoded)| done[at] = Some(encoded));
        }
        done.into_iter().flatten().collect()
    }

    fn callee<'e>(
        &self,
        routine: &Routine,
        window: Window,
        callee: &dyn Fn(usize) -> &'e Encoded,
    ) -> Arc<Encoded> {
        let Some(Linked { object, callees, .. }) = &routine.linked else {
            return Arc::new(Encoded::new(
                &self.analyse(routine),
                RoutineKind::Callee,
                window,
                callee,
            ));
        };
        let encode = || {
            let analysis =
                RoutineAnalysis::of(&object.module, object.code(), object.code().entry(), None);
            Encoded::new(&analysis, RoutineKind::Callee, window, &|at| callee(callees[at]))
        };
        // Code with no spare slot spills nothing, so it is valid wherever its rows would start.
        let key = if window.spares == 0 { Window { first_row: 0, ..window } } else { window };
        ENCODED_OBJECTS.with(object, |all| all.as_mut()?.get(&key).cloned()).unwrap_or_else(|| {
            let (encoded, new) = (Arc::new(encode()), || LruCache::new(CACHED_WINDOWS));
            ENCODED_OBJECTS
                .with(object, |all| all.get_or_insert_with(new).put(key, encoded.clone()));
            encoded
        })
    }

    fn analyse<'r>(&'r self, routine: &'r Routine) -> RoutineAnalysis<'r> {
        RoutineAnalysis::of(
            self.part.module,
            self.part.code,
            routine,
            Some((self.plan, self.stage)),
        )
    }
}

impl Encoded {
    fn new<'e>(
        analysis: &RoutineAnalysis,
        kind: RoutineKind,
        window: Window,
        callee: &dyn Fn(usize) -> &'e Encoded,
    ) -> Self {
        let mut selected = Selector::new(analysis, &|at| callee(at)).select(kind);
        let allocation = RegisterAllocation::new(analysis, &mut selected, window);
        let (instructions, positions) = assemble(&selected, &allocation);

        let (params, results): (&[_], &[_]) = match kind {
            RoutineKind::Callee => (&analysis.routine.params, &analysis.routine.results),
            _ => (&[], &[]),
        };
        let location = |value: Value| allocation.of(VReg::of(value.var()?));
        let locate =
            |vregs: &[VReg]| vregs.iter().filter_map(|&vreg| allocation.of(vreg)).collect();
        let sites = selected.invokes.iter().map(|invoke| InvokeSite {
            table: invoke.table,
            axis: invoke.axis,
            invoke: positions[invoke.instr].1,
            params: locate(&invoke.arguments),
            results: locate(&invoke.results),
        });
        Self {
            window,
            frame: allocation.frame,
            params: params.iter().map(|&param| location(param.into())).collect(),
            results: results.iter().map(|&result| (result, location(result))).collect(),
            instructions,
            symbols: selected.place_symbols(&positions),
            sites: sites.collect(),
            after_prelude: positions[selected.after_prelude].0,
            ending: positions[selected.ending],
        }
    }
}

/// The height of `routine` in the call graph, given those of the routines before it.
fn height(routine: &Routine, heights: &[usize]) -> usize {
    let callee = |step: &Step| if let Step::Call(call) = step { Some(call.routine) } else { None };
    let above = |callee: usize| heights[callee] + 1;
    let highest = match &routine.linked {
        Some(linked) => linked.callees.iter().copied().map(above).max(),
        None => routine.steps.iter().filter_map(callee).map(above).max(),
    };
    highest.unwrap_or(0)
}

/// Translates a symbol from an object's own numbering to that of the code which links it.
fn renumber(symbol: LinkSymbol, linked: &Linked) -> LinkSymbol {
    let array = |id: ArrayId| linked.arrays[id.0 as usize];
    match symbol {
        LinkSymbol::Argument(KernelArg::Array(id, bytes)) => {
            LinkSymbol::Argument(KernelArg::Array(array(id), bytes))
        }
        LinkSymbol::Private(id, offset) => LinkSymbol::Private(array(id), offset),
        LinkSymbol::InvokeSite(site) => LinkSymbol::InvokeSite(linked.first_site + site),
        LinkSymbol::Label(label) => LinkSymbol::Label(linked.last_label + label),
        LinkSymbol::Routine(callee) => LinkSymbol::Routine(linked.callees[callee]),
        LinkSymbol::Argument(_) | LinkSymbol::Stack(_) => symbol,
    }
}
