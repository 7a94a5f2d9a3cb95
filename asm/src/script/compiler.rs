//! The state of one compilation.

use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::bodies::Supply;
use super::code::{CodeBuffer, Mark};
use super::derived::{Derived, DerivedRegisters};
use super::effects::Effects;
use super::formula::{Broadcast, Promotion};
use super::function::{Functions, Returns};
use super::generics::Variant;
use super::gradient::Substitution;
use super::libraries::Libraries;
use super::lints::Lints;
use super::notation::{Notation, STANDARD};
use super::open::Open;
use super::scope::Scope;
use super::sharing::{SharedStage, Uses};
use super::stage::Stage;
use super::storage::Storage;
use super::syntax::{SourceRange, Stmt, Tree};
use super::tallies::Tally;
use super::trees::Trees;
use super::types::Struct;
use super::writes::Writes;
use super::{Failed, MAX_ERRORS, Result};
use crate::program::{Array, ArrayId, FunctionId, Operand, Reg, TextId};
use crate::{Diagnostic, Program};

/// The types that numbers have when nothing says otherwise.
#[derive(Clone, Copy)]
pub struct DefaultTypes {
    pub integer: Type,
    pub float: Type,
}

impl DefaultTypes {
    pub const SCRIPT: Self = Self { integer: Type::I32, float: Type::F32 };
}

pub struct Compiler<'s> {
    pub source: &'s str,
    pub tree: &'s Tree<'s>,
    /// A script's outermost statements.
    pub top_level: &'s [Stmt<'s>],
    pub defaults: DefaultTypes,
    /// Its arrays and texts; the functions are added when it is linked.
    pub program: Program,
    text_ids: FxHashMap<String, TextId>,
    pub storage: Storage,
    pub scope: Scope<'s>,
    pub libraries: Libraries<'s>,
    pub structs: Vec<Struct<'s>>,
    pub functions: Functions<'s>,
    pub trees: Trees,
    pub derived: Derived,
    /// What each finished stage does to shared arrays.
    pub stages: Vec<SharedStage>,
    /// By their private arrays.
    pub tallies: FxHashMap<ArrayId, Tally>,
    /// The store that each [`Lanes`](super::value::Lanes) points into.
    pub lanes: Vec<Operand>,
    pub opens: Vec<Open>,
    /// The function being compiled, and its code.
    pub body: FunctionState,
    pub code: CodeBuffer,
    /// Set while a formula over whole arrays is compiled.
    pub broadcast: Option<Broadcast>,
    pub lints: Lints<'s>,
    /// Set while a formula of `eval` is compiled, whose types follow NumPy's rules.
    pub promotion: Option<Promotion>,
    /// Set if that formula comes with definitions.
    pub has_definitions: bool,
    /// That of the formula or the bodies.
    pub notation: &'s Notation,
    pub errors: DiagnosticList,
    pub warnings: DiagnosticList,
}

/// The state of the function being compiled, or of the top-level code.
#[derive(Default)]
pub struct FunctionState {
    /// `None` for top-level code.
    pub returns: Option<Returns>,
    /// `None` for top-level code, and while a function is only being checked.
    pub instance: Option<FunctionId>,
    /// The call for which this instance was made.
    pub caller: Option<SourceRange>,
    pub variant: Variant,
    /// How many blocks are open; 0 at the top level.
    pub depth: u32,
    /// Whether the innermost loop has a `break`; `None` if this stage or function has none open.
    pub has_break: Option<bool>,
    /// Whether that loop has several ranges, so that `break` must leave them all.
    pub is_in_nest: bool,
    pub stage: Option<Stage>,
    /// What the open stage, or else the function, does to shared arrays.
    pub uses: Uses,
    /// The sizes and params that the prologue has read, by instruction, array and position.
    pub hoisted: FxHashMap<(Op, ArrayId, u32), Operand>,
    /// The values of the registers that a `let` gave a constant, and of arithmetic on those.
    pub known: FxHashMap<Reg, Scalar>,
    /// Whether the sizes of an array are being compiled, which may name no variable.
    pub is_sizing: bool,
    /// A `parallel` or `swap` that the function reaches.
    pub sequential: Option<&'static str>,
    /// Whether the function, or one that it calls, names a writable array from outside it.
    pub touches_shared: bool,
    /// Whether the function, or one that it calls, updates an array that may be shared with `+=` or
    /// the like, and the registers that index those updates.
    pub combines: bool,
    pub target_indices: FxHashSet<Operand>,
    /// Something that the function reaches, and that the body of an `extern fn` may not.
    pub barred: Option<&'static str>,
    /// Whether it reaches a `try`, which a library's bytecode may not hold.
    pub has_try: bool,
    /// The targets of the compound assignments whose right sides are being compiled.
    pub updated: Vec<super::lvalue::Lvalue>,
    pub derived: DerivedRegisters,
    /// The first size of an array that it declares which is not constant.
    pub run_time_size: Option<SourceRange>,
    pub effects: Effects,
    pub writes: Writes,
    /// Set in the body of an `extern fn`.
    pub supply: Option<Supply>,
    /// One for each `grad` that is open.
    pub substitutions: Vec<Substitution>,
}

/// Diagnostics, at most one for each place, since a function may be compiled many times.
#[derive(Default)]
pub struct DiagnosticList {
    pub list: Vec<Diagnostic>,
    places: FxHashSet<(usize, usize)>,
}

impl DiagnosticList {
    pub fn add(&mut self, report: Diagnostic) -> Failed {
        if !self.is_full() && self.places.insert((report.span.start, report.span.end)) {
            self.list.push(report);
        }
        Failed
    }

    pub fn is_full(&self) -> bool {
        self.list.len() >= MAX_ERRORS
    }

    /// In order, and all pointing into the user's own text.
    pub fn finish(self, libraries: &Libraries) -> Vec<Diagnostic> {
        let mut list: Vec<_> = self.list.into_iter().map(|it| libraries.attribute(it)).collect();
        list.sort_by_key(|report| report.span.start);
        list
    }
}

impl<'s> Compiler<'s> {
    pub fn new(name: &str, source: &'s str, tree: &'s Tree<'s>, defaults: DefaultTypes) -> Self {
        Self {
            source,
            tree,
            top_level: &[],
            defaults,
            program: Program { source_name: name.into(), ..Program::default() },
            text_ids: FxHashMap::default(),
            storage: Storage::default(),
            scope: Scope::default(),
            libraries: Libraries::default(),
            structs: Vec::new(),
            functions: Functions::new(source),
            trees: Trees::default(),
            derived: Derived::default(),
            stages: Vec::new(),
            tallies: FxHashMap::default(),
            lanes: Vec::new(),
            opens: Vec::with_capacity(tree.exprs.len() / 4),
            body: FunctionState::default(),
            code: CodeBuffer::with_capacity(tree.exprs.len()),
            broadcast: None,
            lints: Lints::default(),
            promotion: None,
            has_definitions: false,
            notation: &STANDARD,
            errors: DiagnosticList::default(),
            warnings: DiagnosticList::default(),
        }
    }

    /// Runs `emit` with the cursor at `mark`.
    pub fn at<T>(&mut self, mark: Mark, emit: impl FnOnce(&mut Self) -> T) -> T {
        let (cursor, line) = (std::mem::replace(&mut self.code.cursor, mark), self.code.line);
        let result = emit(self);
        (self.code.cursor, self.code.line) = (cursor, line);
        result
    }

    /// The code of an instance, or with `None`, the top-level code.
    pub fn code_of(&mut self, function: Option<FunctionId>) -> &mut CodeBuffer {
        function.map_or(&mut self.code, |id| self.functions.code_mut(id))
    }

    pub fn add_array(&mut self, array: Array) -> ArrayId {
        self.program.arrays.push(array);
        ArrayId(self.program.arrays.len() as u32 - 1)
    }

    pub fn text_id(&mut self, text: &str) -> TextId {
        self.text_ids.get(text).copied().unwrap_or_else(|| {
            let id = TextId(self.program.texts.len() as u32);
            self.program.texts.push(text.into());
            self.text_ids.insert(text.into(), id);
            id
        })
    }

    /// Traps unless `condition` holds, with one of `values` for each `{}` in `message`.
    pub fn require(
        &mut self,
        condition: Operand,
        message: &str,
        values: impl IntoIterator<Item = Operand>,
    ) {
        if condition != Operand::constant(true) {
            let message = self.text_id(message).into();
            self.code.emit(Op::Assert, [condition, message].into_iter().chain(values));
        }
    }

    /// The source at `site` for use in a message, or `…` if it would not fit one.
    pub fn quote(&self, site: SourceRange) -> &'s str {
        let text = &self.source[site.span()];
        if text.len() > 40 || text.contains('\n') { "…" } else { text }
    }

    pub fn report(&mut self, error: Diagnostic) -> Failed {
        self.errors.add(match self.body.caller {
            Some(call) => error.with_related(call.span(), "in this call"),
            None => error,
        })
    }

    pub fn fail<T>(&mut self, site: SourceRange, message: impl Into<String>) -> Result<T> {
        Err(self.report(Diagnostic::error(site.span(), message)))
    }

    pub fn fail_with<T>(
        &mut self,
        site: SourceRange,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Result<T> {
        Err(self.report(Diagnostic::error(site.span(), message).with_help(help)))
    }
}
