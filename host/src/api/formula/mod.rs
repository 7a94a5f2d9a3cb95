//! Formulas: single expressions over named arrays, which broadcast as in NumPy.
//!
//! An [`Evaluator`] serves the command line and Python alike. It decides how a formula is compiled:
//!
//! - A new formula runs as the body of a *wrapper script*, which is shared by all formulas with the
//!   same types. The wrapper is already planned and its kernel is loaded, so this starts soonest.
//! - A formula that keeps coming is compiled whole and cached, so that it can be promoted to a
//!   kernel of its own.

mod variant;

use std::cell::LazyCell;
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use gpuvm_asm::Diagnostic;
use gpuvm_asm::lower::PackedChunk;
use gpuvm_asm::script::formula::{
    self, Body, DEFINITIONS, FreeNames, Input, InputType, NO_CONTEXT,
};
pub use gpuvm_asm::script::formula::{
    Alignment, Axes, Context, Need, Reduction, Split, Step, Typing,
};
pub use gpuvm_asm::script::notation::Notation;
use gpuvm_kernel::Type;
use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::sys::fork::PerProcess;
use crate::sys::lock;
use crate::{Array, Bodies, CompileError, DType, Error, Inputs, Options, Outputs, Result, Tier};
pub use variant::Variant;

/// What messages call a formula's text.
const NAME: &str = "formula";

/// A formula that has been compiled whole takes two entries, so this holds 256 and their wrappers.
const CACHE_ENTRIES: NonZero<usize> = NonZero::new(2 * 256 + 64).unwrap();

/// By this time, compiling a formula's body anew for each run has cost as much as compiling it whole.
const TIME_AS_A_BODY: Duration = Duration::from_micros(500);

/// Compiles formulas and caches them. A binding may keep a `T` with each script.
pub struct Evaluator<T = ()> {
    cache: PerProcess<Mutex<Cache<T>>>,
    /// Whether 64-bit integers trap on overflow, rather than wrap as NumPy's do.
    checks_overflow: bool,
}

type Cache<T> = LruCache<FormulaKey, FormulaEntry<T>, FxBuildHasher>;
type Types = SmallVec<[InputType; 8]>;

/// A formula's [source](Context::source), and its context if it has one.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Source(Arc<str>, Option<Arc<Context>>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum FormulaKey {
    Formula(Source),
    /// A formula, its operands' names with a line each, and their types.
    Whole(Source, String, Types),
    /// The types of the operands and of the result.
    Wrapper(Types, Type),
}

enum FormulaEntry<T> {
    Formula(Arc<History>),
    Variant(Arc<Variant<T>>),
    /// A wrapper that one formula could have used. It is made for the second, since for a single
    /// formula it would be a loss.
    Wanted,
}

/// What is kept of a formula's text.
struct History {
    names: FreeNames,
    nanoseconds_as_a_body: AtomicU64,
}

/// A formula's text, and its free names.
pub struct Formula<'a, T = ()> {
    evaluator: &'a Evaluator<T>,
    text: &'a str,
    context: &'a Context,
    source: Source,
    history: Arc<History>,
    /// The syntax tree, if finding the names took one.
    parsed: Option<formula::Formula<'a>>,
    warnings: OnceLock<Vec<String>>,
}

/// An array that a formula reads, or, if it has no axes, a param.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Operand<'a> {
    pub name: &'a str,
    pub dtype: DType,
    pub typing: Typing,
    pub shape: &'a [usize],
}

/// All that one run of a formula needs besides its operands. Keep it until that run has ended.
pub struct Prepared<T> {
    /// The formula compiled whole, or a wrapper script.
    pub variant: Arc<Variant<T>>,
    body: Option<RunAsBody>,
}

/// A formula as a wrapper's body. When dropped, it charges the formula for the time that it lived.
struct RunAsBody {
    bodies: Bodies,
    history: Arc<History>,
    start: Instant,
}

impl<T> Evaluator<T> {
    /// One with an empty cache.
    pub const fn new() -> Self {
        Self { cache: PerProcess::new(), checks_overflow: false }
    }

    /// Finds the names in `text`, unless it is cached. Its errors point into `text`, and a mistake
    /// in its syntax may not show until [`Formula::prepare`] or [`Formula::check_syntax`].
    pub fn formula<'a>(&'a self, text: &'a str) -> Result<Formula<'a, T>> {
        self.formula_in(text, &NO_CONTEXT)
    }

    /// The same, with a dialect, names for columns, or definitions.
    pub fn formula_in<'a>(&'a self, text: &'a str, context: &'a Context) -> Result<Formula<'a, T>> {
        let special = (*context != NO_CONTEXT).then(|| Arc::new(context.clone()));
        let (source, mut parsed) = (Source(context.source(text).into(), special), None);
        let cached = match self.cache().get(&FormulaKey::Formula(source.clone())) {
            Some(FormulaEntry::Formula(history)) => Some(history.clone()),
            _ => None,
        };
        let history = match cached {
            Some(history) => history,
            None => {
                let names = match FreeNames::scan(text) {
                    _ if !context.definitions.is_empty() => parse(&source.0, context)?.free_names(),
                    Some(names) => names,
                    None => parsed.insert(parse(text, context)?).free_names(),
                };
                let history = Arc::new(History { names, nanoseconds_as_a_body: 0.into() });
                self.insert(
                    FormulaKey::Formula(source.clone()),
                    FormulaEntry::Formula(history.clone()),
                );
                history
            }
        };
        Ok(Formula {
            evaluator: self,
            text,
            context,
            source,
            history,
            parsed,
            warnings: OnceLock::new(),
        })
    }

    fn cache(&self) -> MutexGuard<'_, Cache<T>> {
        lock(self.cache.get_or_init(|| LruCache::with_hasher(CACHE_ENTRIES, FxBuildHasher).into()))
    }

    fn insert(&self, key: FormulaKey, entry: FormulaEntry<T>) {
        // Dropping a script can take a while, so the evicted entry outlives the lock.
        let _evicted = self.cache().push(key, entry);
    }

    /// The wrapper script for these types, unless this is the first formula to ask for it.
    fn wrapper(&self, types: Types, result: Type) -> Option<Arc<Variant<T>>> {
        let key = FormulaKey::Wrapper(types.clone(), result);
        let is_wanted = match self.cache().get(&key) {
            Some(FormulaEntry::Variant(wrapper)) => return Some(wrapper.clone()),
            entry => entry.is_some(),
        };
        if !is_wanted {
            self.insert(key, FormulaEntry::Wanted);
            return None;
        }
        let compiled = formula::wrapper(NAME, &types, result).ok()?;
        let wrapper = Arc::new(Variant::new(compiled, Vec::new()).ok()?);
        self.insert(key, FormulaEntry::Variant(wrapper.clone()));
        Some(wrapper)
    }
}

impl<T> Default for Evaluator<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Formula<'a> {
    /// Parses `text`, for the command's evaluator, under which integers never wrap.
    pub fn parse(text: &'a str) -> Result<Self> {
        Self::parse_in(text, &NO_CONTEXT)
    }

    /// The same, in a `context`.
    pub fn parse_in(text: &'a str, context: &'a Context) -> Result<Self> {
        static SHARED: Evaluator = Evaluator { cache: PerProcess::new(), checks_overflow: true };
        let formula = SHARED.formula_in(text, context)?;
        formula.check_syntax().map(|()| formula)
    }
}

impl<'a, T> Formula<'a, T> {
    /// Refuses a formula that does not parse.
    pub fn check_syntax(&self) -> Result<()> {
        if self.parsed.is_some() { Ok(()) } else { parse(&self.source.0, self.context).map(drop) }
    }

    /// Whether it may have reductions, which only compiling it can make sure of.
    pub fn may_reduce(&self) -> Result<bool> {
        Ok(parse(&self.source.0, self.context)?.may_reduce())
    }

    /// Takes out these of the `reductions` that compiling it has found.
    pub fn split<'r>(&self, reductions: impl Iterator<Item = &'r Reduction>) -> Split {
        Split::new(self.text, reductions)
    }

    /// That which the parts of a [`split`](Self::split) are in too.
    pub fn context(&self) -> &'a Context {
        self.context
    }

    /// Every name that it might read, should the caller have it.
    pub fn candidates(&self) -> impl Iterator<Item = &str> {
        self.history.names.candidates(self.text, self.context)
    }

    /// Those of the names on offer that it reads, sorted, or an error that points at a missing one.
    pub fn needs(&self, offered: &[&str]) -> Result<Vec<Need<'_>>> {
        let needs = self.history.names.needs(self.text, self.context, offered);
        needs.map_err(|errors| refusal(&self.source.0, self.context, errors))
    }

    /// Refuses `operands` of which the matrix does not have a column for each name of an input.
    pub fn check_columns(&self, operands: &[Operand]) -> Result<()> {
        let Context { notation, matrix: Some(matrix), .. } = self.context else { return Ok(()) };
        match operands.iter().find(|it| it.name == matrix) {
            Some(&Operand { shape: &[_, columns], .. }) => notation
                .check_count(columns, format_args!("the rows of `{matrix}` have"))
                .map_err(Error::Input),
            _ => Ok(()),
        }
    }

    /// As [`prepare`](Self::prepare), but only from the cache, and so at once.
    pub fn cached(&self, operands: &[Operand]) -> Option<Prepared<T>> {
        match self.evaluator.cache().get(&self.key(operands))? {
            FormulaEntry::Variant(variant) => {
                Some(Prepared { variant: variant.clone(), body: None })
            }
            _ => None,
        }
    }

    /// Compiles it for a run on `tier`. `operands` are those that it [needs](Self::needs), in order.
    pub fn prepare(&self, operands: &[Operand], needs: &[Need], tier: Tier) -> Result<Prepared<T>> {
        let start = Instant::now();
        let reparsed = LazyCell::new(|| parse(&self.source.0, self.context));
        let parsed = || self.parsed.as_ref().map_or_else(|| reparsed.as_ref(), Ok);
        let inputs: SmallVec<[Input; 8]> =
            operands.iter().map(|it| Input { name: it.name, ty: it.input_type() }).collect();

        let time_as_a_body = Duration::from_nanos(self.history.nanoseconds_as_a_body.load(Relaxed));
        if time_as_a_body < TIME_AS_A_BODY
            && tier != Tier::Jit
            && !self.evaluator.checks_overflow
            && needs.iter().all(|need| need.is_elementwise)
            && operands.iter().any(|operand| !operand.shape.is_empty())
            && let Some(body) = self
                .source
                .1
                .is_none()
                .then(|| Body::of_arithmetic(self.text, &inputs))
                .flatten()
                .or_else(|| parsed().ok()?.compile_body(&inputs))
            && let types = inputs.iter().map(|input| input.ty).collect()
            && let Some(variant) = self.evaluator.wrapper(types, body.result_type())
            && let Some(chunk) = body.into_chunk(variant.script.program())
        {
            let (program, chunks) = (variant.script.program(), vec![PackedChunk::new(chunk)]);
            let (table, chunks) =
                (program[formula::WRAPPED].table, vec![(formula::WRAPPED, chunks)]);
            let bodies = Bodies::new(program, table, 1, chunks, Vec::new(), <_>::default());
            let body = Some(RunAsBody { bodies, history: self.history.clone(), start });
            return Ok(Prepared { variant, body });
        }

        let parsed = parsed().map_err(Error::clone)?;
        let compiled = match self.evaluator.checks_overflow {
            true => parsed.compile_checked(NAME, &inputs),
            false => parsed.compile(NAME, &inputs),
        };
        let (source, context) = (&*self.source.0, self.context);
        let mut compiled = compiled.map_err(|errors| refusal(source, context, errors))?;
        let warnings = placed(source, context, std::mem::take(&mut compiled.warnings));
        let warnings = warnings.map(|(it, name, text)| it.render(name, text)).collect();
        let variant = Arc::new(Variant::new(compiled, warnings)?);
        self.evaluator.insert(self.key(operands), FormulaEntry::Variant(variant.clone()));
        Ok(Prepared { variant, body: None })
    }

    fn key(&self, operands: &[Operand]) -> FormulaKey {
        let names = operands.iter().flat_map(|operand| [operand.name, "\n"]).collect();
        let types = operands.iter().map(Operand::input_type).collect();
        FormulaKey::Whole(self.source.clone(), names, types)
    }

    /// Compiles it for the operands that it [needs](Self::needs), unless it is cached, and checks
    /// their shapes.
    pub fn checked(&self, operands: &[Operand], needs: &[Need], tier: Tier) -> Result<Prepared<T>> {
        self.check_columns(operands)?;
        let prepare = || self.prepare(operands, needs, tier);
        let prepared = self.cached(operands).map_or_else(prepare, Ok)?;
        prepared.variant.check_shapes(operands).map(|()| prepared)
    }

    /// Gives one result, named `result`. An operand that is not needed is ignored. One of 64 bits
    /// with no axes is a plain number, which takes the type of the array beside it.
    pub fn run(&self, operands: &[(&str, &Array)], options: &Options) -> Result<Outputs> {
        self.run_with_totals(operands, &[], options)
    }

    /// The same for a part of a [`Split`]. The `totals` of its steps are never plain numbers.
    pub fn run_with_totals(
        &self,
        operands: &[(&str, &Array)],
        totals: &[(&str, &Array)],
        options: &Options,
    ) -> Result<Outputs> {
        let all = || operands.iter().chain(totals).copied();
        let offered: Vec<&str> = all().map(|(name, _)| name).collect();
        let arrays: FxHashMap<&str, &Array> = all().collect();
        let needs = self.needs(&offered)?;
        let operands = needs.iter().map(|&Need { name, .. }| {
            let operand = Operand::of(name, arrays[name]);
            let is_total = totals.iter().any(|it| it.0 == name);
            if is_total { Operand { typing: Typing::Strong, ..operand } } else { operand }
        });
        let prepared = self.checked(&operands.collect::<Vec<_>>(), &needs, options.tier)?;

        let script = &prepared.variant.script;
        self.warnings.get_or_init(|| script.warnings().to_vec());
        let names = script.program().arrays.iter().map(|array| array.name.as_str());
        let mut inputs: Inputs = names.zip(needs.iter().map(|need| arrays[need.name])).collect();
        if let Some(bodies) = prepared.bodies() {
            inputs = inputs.with_bodies(NAME, bodies);
        }
        script.run(&inputs, options)
    }

    /// The compiler's warnings from the first [`run`](Self::run), each ready to show.
    pub fn warnings(&self) -> &[String] {
        self.warnings.get().map_or(&[], Vec::as_slice)
    }
}

fn parse<'a>(source: &'a str, context: &'a Context) -> Result<formula::Formula<'a>> {
    formula::Formula::parse_in(source, context).map_err(|errors| refusal(source, context, errors))
}

/// Each of the `reports` about `source`, with the name and the text of the part that it points into.
fn placed<'a>(
    source: &'a str,
    context: &'a Context,
    reports: Vec<Diagnostic>,
) -> impl Iterator<Item = (Diagnostic, &'static str, &'a str)> {
    let text = &source[..context.formula_len(source)];
    reports.into_iter().map(move |report| match Context::localise(text, report) {
        (report, false) => (report, NAME, text),
        (report, true) => (report, DEFINITIONS, &*context.definitions),
    })
}

fn refusal(source: &str, context: &Context, errors: Vec<Diagnostic>) -> Error {
    let (shown, data): (Vec<_>, _) = placed(source, context, errors)
        .map(|(it, name, text)| (it.render(name, text), crate::Diagnostic::new(&it, name, text)))
        .unzip();
    Error::Compile(CompileError::new(shown.join("\n\n"), data))
}

impl<'a> Operand<'a> {
    /// `array`, which is a plain number if it has 64 bits and no axes.
    pub fn of(name: &'a str, array: &'a Array) -> Self {
        let (dtype, shape) = (array.dtype(), array.shape());
        let is_number = shape.is_empty() && dtype.size() == 8;
        Self { name, dtype, typing: if is_number { Typing::Weak } else { Typing::Strong }, shape }
    }

    fn input_type(&self) -> InputType {
        InputType::new(self.dtype.element(), self.typing, self.shape)
    }
}

impl<T> Prepared<T> {
    /// What to give for the script's `extern fn`, if it is a wrapper.
    pub fn bodies(&self) -> Option<&Bodies> {
        self.body.as_ref().map(|body| &body.bodies)
    }
}

impl Drop for RunAsBody {
    fn drop(&mut self) {
        let elapsed = self.start.elapsed().min(TIME_AS_A_BODY);
        self.history.nanoseconds_as_a_body.fetch_add(elapsed.as_nanos() as u64, Relaxed);
    }
}

#[cfg(test)]
mod tests;
