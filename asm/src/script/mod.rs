//! The script compiler.
//!
//! [`syntax`] turns the text into a tree. One walk over that tree then checks types and emits
//! code, plainly, leaving all cleverness to the optimiser. [`compiler`] holds that walk's state,
//! and each other module is a part of it. Three things keep it to one walk:
//!
//! - [`code`] lets instructions be put in at an earlier place.
//! - A value whose type comes from its context, such as `i / n`, stays [`open`] until it is used.
//! - A [`function`] is checked where it stands, and compiled later for each way it is called,
//!   which also settles its [`generics`].
//!
//! When all the code is there, [`sharing`] checks how the items of each stage combine into shared
//! arrays, and [`races`] checks their plain loads and stores. Then [`link`] puts the program
//! together, with the [`totals`] that go through calls or [`tallies`], and the overflow checks of its
//! [`bounds`].
//! [`lints`] refuse likely mistakes along the way.
//!
//! `try` is an [`attempt`], `grad` asks for a [`gradient`], and `interpret` walks [`trees`]. Whole arrays have [`collective`]
//! operations. A loop around [`atomics`] is refused if it is [`waiting`] for another item.
//!
//! An `extern fn` is called as [`external`] says, and its [`bodies`] are compiled later. A
//! `use` declares the interface of one of the [`libraries`]. Both compile only a [`selection`] of
//! the declarations around them.
//!
//! Bodies and the [`formula`]s of `eval` may also use the names in the [`prelude`], and a caller's
//! [`notation`].

mod arithmetic;
mod assign;
mod atomics;
mod attempt;
pub mod bodies;
mod bounds;
mod builtin;
mod call;
mod choice;
mod code;
mod collective;
mod compiler;
mod constant;
mod declare;
mod derived;
mod effects;
mod expression;
mod external;
pub mod formula;
mod function;
mod generics;
mod geometry;
mod gradient;
mod hints;
mod libraries;
mod link;
mod lints;
mod lists;
mod lvalue;
mod masks;
mod matrix;
pub mod notation;
mod open;
mod operator;
mod overflow;
mod parameters;
mod prelude;
mod print;
mod races;
mod random;
mod ranges;
mod sampling;
mod scope;
mod selection;
mod sharing;
mod stage;
mod standard;
mod statement;
mod storage;
mod syntax;
mod tallies;
#[cfg(test)]
mod tests;
mod totals;
pub mod trees;
mod types;
mod value;
mod waiting;
mod writes;

use std::sync::Arc;

use compiler::{Compiler, DefaultTypes};
pub use libraries::Resolver;
use libraries::{Appendix, interface};
use selection::Selection;
pub use syntax::spelled;
use syntax::{Parts, SourceRange, Stmt};

use crate::optimise::optimise;
use crate::program::library::Library;
use crate::{Diagnostic, Program, stack};

/// The longest text that is compiled. Places in it are 32-bit numbers.
const MAX_SOURCE_BYTES: usize = 64 << 20;

/// The most errors, and the most warnings, that one text gets.
const MAX_ERRORS: usize = 20;

/// Says that an error has been recorded.
#[derive(Clone, Copy, Debug)]
struct Failed;

type Result<T, E = Failed> = std::result::Result<T, E>;

/// A script as bytecode, not yet optimised.
#[derive(Debug)]
pub struct Compiled {
    pub program: Program,
    pub warnings: Vec<Diagnostic>,
}

/// Compiles `source`, the text of the file `name`, which may `use` nothing.
pub fn compile(name: &str, source: &str) -> Result<Compiled, Vec<Diagnostic>> {
    compile_with(name, source, &mut |_| {
        let error = Diagnostic::error(0..0, "`use` needs a folder to find its library from");
        Err(vec![error.with_help("load the script from a file, or give a folder to compile it in")])
    })
}

/// As [`compile`], with the libraries that `resolver` gives. A text that only declares functions,
/// constants and structs becomes a library itself.
pub fn compile_with(
    name: &str,
    source: &str,
    resolver: &mut Resolver,
) -> Result<Compiled, Vec<Diagnostic>> {
    compile_file(name, source, resolver, |statements| Ok(interface::is_library(statements)))
}

/// Compiles and optimises a text that must be a library.
pub fn compile_library(
    name: &str,
    source: &str,
    resolver: &mut Resolver,
) -> Result<Program, Vec<Diagnostic>> {
    let is_library = |statements: &[Stmt]| interface::check(statements).map(|()| true);
    let mut program = compile_file(name, source, resolver, is_library)?.program;
    optimise(&mut program);
    Ok(program)
}

fn compile_file(
    name: &str,
    source: &str,
    resolver: &mut Resolver,
    is_library: fn(&[Stmt]) -> Result<bool, Vec<Diagnostic>>,
) -> Result<Compiled, Vec<Diagnostic>> {
    stack::ensure_sufficient(|| {
        let (tree, script) = syntax::parse_script(source)?;
        let uses = libraries::resolve(&script, resolver)?;
        let file = File { name, source, is_library: is_library(&script)?, uses: &uses };
        if uses.is_empty() {
            let (bodies, interfaces) = Default::default();
            return file.compile(
                source,
                &Parts { tree, script, bodies, interfaces },
                &<_>::default(),
            );
        }
        let compile = |selection| {
            let mut text = source.to_owned();
            let appendix = Appendix::new(&mut text, selection);
            let parts =
                syntax::parse_parts(&text, &[SourceRange::whole(source)], &[], &appendix.pieces)?;
            file.compile(&text, &parts, &appendix)
        };
        // The bodies of an `extern fn` may name anything, so its script declares everything.
        let selection =
            (!external::is_declared_in(&script)).then(|| Selection::for_file(source, &uses));
        match selection.flatten().map(compile) {
            Some(Ok(compiled)) if compiled.warnings.is_empty() => Ok(compiled),
            _ => compile(Selection::everything("", &uses)),
        }
    })
}

struct File<'a> {
    name: &'a str,
    source: &'a str,
    is_library: bool,
    uses: &'a [Arc<Library>],
}

impl File<'_> {
    /// `text` is the source with its `appendix`.
    fn compile(
        &self,
        text: &str,
        parts: &Parts,
        appendix: &Appendix,
    ) -> Result<Compiled, Vec<Diagnostic>> {
        let mut compiler = Compiler::new(self.name, text, &parts.tree, DefaultTypes::SCRIPT);
        compiler.offer(self.uses, appendix, &parts.interfaces);
        compiler.top_level = &parts.script;
        compiler.statements(&parts.script);
        if self.is_library {
            compiler.program.uses = self.uses.to_vec();
            compiler.export(self.source.len());
        } else {
            let (scope, uses) = external::scope(self.source, &parts.script);
            (compiler.program.scope, compiler.program.uses) = (scope, self.uses[..uses].to_vec());
            libraries::adopt_tables(&mut compiler.program);
        }
        compiler.link()
    }
}
