//! Libraries: functions that are compiled and verified once, for any number of programs to call.
//!
//! A library is a [`Program`] with no `main`. Its [`scope`](Program::scope) is its **interface**:
//! the source of its constants, structs and signatures. Bytecode passes no arrays, so a function
//! that takes one stays in the interface whole, and is compiled for each set that it is given.
//!
//! A program calls a library's function through an [`Import`], and shares its code. So loading a
//! script takes no time in proportion to its libraries until its stages are lowered, and then only
//! that of copying the functions that they reach.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{Function, FunctionId, Operand, Program};
use crate::cache::get_or_compute;
use crate::stack;

/// A library that has passed [`verify_library`](crate::verify_library), which alone makes one. Two
/// are equal if they were made from the same text in files of one name, wherever those were.
pub struct Library {
    program: Program,
    summaries: Vec<CallSummary>,
    /// [`Program::run_lengths`], which only a run with fuel needs.
    run_lengths: OnceLock<Vec<u64>>,
    by_name: FxHashMap<String, FunctionId>,
    /// For each function, the functions and imports that it calls.
    callees: Vec<Vec<Operand>>,
    needs: Vec<Arc<Library>>,
    /// A hash of its name and interface, which tells nearly any two libraries apart.
    label: u64,
    fingerprint: OnceLock<blake3::Hash>,
    /// Whether this process compiled it. Otherwise its interface is stored text, which some release
    /// accepted, and which lints leave alone.
    pub is_from_source: bool,
}

/// What the verifier found out about a library's function, so that it can verify a call without
/// reading the function again.
#[derive(Clone, Copy)]
pub(crate) struct CallSummary {
    /// The most blocks and calls, and the most calls alone, that are open at once inside it.
    pub nesting: usize,
    pub call_depth: usize,
    /// Whether it clears each private array itself before using it.
    pub is_self_contained: bool,
}

/// A function of a library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Import {
    pub library: Arc<Library>,
    pub function: FunctionId,
}

impl Library {
    /// `program` must have been verified, which gave the `summaries` of its functions.
    pub(crate) fn from_verified(program: Program, summaries: Vec<CallSummary>) -> Self {
        let names = program.functions.iter().map(|function| function.name.clone());
        Self {
            summaries,
            run_lengths: OnceLock::new(),
            by_name: names.zip((0..).map(FunctionId)).collect(),
            callees: program.functions.iter().map(callees).collect(),
            needs: program.libraries(),
            label: FxBuildHasher.hash_one((stem(&program), &program.scope)),
            fingerprint: OnceLock::new(),
            is_from_source: false,
            program,
        }
    }

    pub fn find(&self, name: &str) -> Option<FunctionId> {
        self.by_name.get(name).copied()
    }

    /// The libraries that it reaches, each after those that it reaches itself.
    pub fn needs(&self) -> &[Arc<Library>] {
        &self.needs
    }

    /// A digest of everything but its folder and its line numbers.
    fn fingerprint(&self) -> &blake3::Hash {
        get_or_compute(&self.fingerprint, || {
            let mut bytes = HashedBytes::default();
            (stem(self), &self.scope, &self.arrays, &self.texts).hash(&mut bytes);
            (self.functions.len(), self.uses.len(), self.imports.len()).hash(&mut bytes);
            for Function { name, params, results, code, .. } in &self.functions {
                (name, params, results, code.len()).hash(&mut bytes);
                code.iter().for_each(|it| (it.op, &it.results, &it.operands).hash(&mut bytes));
            }
            self.imports.iter().for_each(|import| import.function.hash(&mut bytes));
            for library in self.uses.iter().chain(self.imports.iter().map(|it| &it.library)) {
                bytes.write(stack::ensure_sufficient(|| library.fingerprint()).as_bytes());
            }
            blake3::hash(&bytes.0)
        })
    }
}

/// Collects what [`Hash`] writes, for a digest that is longer than [`Hasher::finish`] can give.
#[derive(Default)]
struct HashedBytes(Vec<u8>);

impl Hasher for HashedBytes {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        FxBuildHasher.hash_one(&self.0)
    }
}

fn stem(library: &Program) -> &str {
    Path::new(&library.source_name).file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

fn callees(function: &Function) -> Vec<Operand> {
    let mut seen = FxHashSet::default();
    let callees = function.code.iter().filter_map(|instr| instr.callee());
    callees.filter(|&callee| seen.insert(callee)).collect()
}

impl std::ops::Deref for Library {
    type Target = Program;
    fn deref(&self) -> &Program {
        &self.program
    }
}

impl PartialEq for Library {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.label == other.label && self.fingerprint() == other.fingerprint())
    }
}

impl Eq for Library {}

impl Hash for Library {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.label.hash(state);
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Library").field(&self.source_name).finish()
    }
}

impl Import {
    pub fn definition(&self) -> &Function {
        &self.library[self.function]
    }

    pub(crate) fn summary(&self) -> CallSummary {
        self.library.summaries[self.function.0 as usize]
    }

    pub(crate) fn run_length(&self) -> u64 {
        let measure = || stack::ensure_sufficient(|| self.library.run_lengths());
        get_or_compute(&self.library.run_lengths, measure)[self.function.0 as usize]
    }

    /// What a `call` in this function names.
    pub(crate) fn resolve(&self, callee: Operand) -> Self {
        match callee {
            Operand::Import(id) => self.library[id].clone(),
            Operand::Function(function) => Self { library: self.library.clone(), function },
            _ => unreachable!("a call names a function or an import"),
        }
    }
}

/// The functions `from`, and all that they reach.
pub fn reached<'a>(from: impl IntoIterator<Item = &'a Import>) -> Vec<Import> {
    let (mut pending, mut all) = (Vec::from_iter(from.into_iter().cloned()), Vec::new());
    let mut seen = FxHashSet::default();
    while let Some(import) = pending.pop() {
        if seen.insert((Arc::as_ptr(&import.library), import.function)) {
            let callees = &import.library.callees[import.function.0 as usize];
            pending.extend(callees.iter().map(|&callee| import.resolve(callee)));
            all.push(import);
        }
    }
    all
}

/// These libraries and all that they need, once each, and each after those that it needs.
pub fn with_needs<'a>(libraries: impl IntoIterator<Item = &'a Arc<Library>>) -> Vec<Arc<Library>> {
    let mut all: Vec<Arc<Library>> = Vec::new();
    for library in libraries {
        if !all.contains(library) {
            #[expect(
                clippy::mutable_key_type,
                reason = "a library's hash does not depend on its caches"
            )]
            let known: FxHashSet<&Library> = all.iter().map(|it| &**it).collect();
            let new: Vec<_> =
                library.needs.iter().filter(|&it| !known.contains(&**it)).cloned().collect();
            all.extend(new.into_iter().chain([library.clone()]));
        }
    }
    all
}

/// Where `library` stands in a list that [`with_needs`] has made.
pub(crate) fn position(all: &[Arc<Library>], library: &Arc<Library>) -> usize {
    all.iter().position(|other| other == library).expect("the list has all that is reached")
}
