//! Values that follow from constants, params and the sizes of arrays alone, such as `let dx = 1 / n`.
//!
//! Such a value never changes in a run, so any prologue can work it out again. That lets a function
//! see a top-level `let`, a size name one, and `main` size the scratch arrays of its callees.

use gpuvm_kernel::{Op, Type};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::arithmetic::Rule;
use super::code::Mark;
use super::compiler::Compiler;
use super::lvalue::ElementRef;
use super::syntax::{Name, SourceRange};
use super::value::Operands;
use crate::program::{ArrayId, Instr, Operand, Reg, Role};
use crate::stack;

/// An operand that belongs to no function.
#[derive(Clone, Copy)]
pub enum Term {
    /// A constant or an array.
    Fixed(Operand),
    /// A position in [`Derived::nodes`].
    Node(u32),
}

pub type Terms = SmallVec<[Term; 3]>;

#[derive(Clone)]
struct Node {
    op: Op,
    ty: Type,
    operands: Terms,
    line: u32,
    /// Whether it follows from constants and the sizes of arrays that stand in for arguments.
    is_of_stand_ins: bool,
}

#[derive(Default)]
pub struct Derived {
    nodes: Vec<Node>,
    /// The lanes of each such `let` or size, by where it is declared.
    bindings: FxHashMap<SourceRange, Terms>,
    /// The scratch arrays of functions, with their sizes.
    shapes: Vec<(ArrayId, Terms, u32)>,
}

/// How one function's registers and the nodes correspond.
#[derive(Default)]
pub struct DerivedRegisters {
    nodes: FxHashMap<Reg, u32>,
    in_prologue: FxHashMap<u32, Operand>,
}

impl<'s> Compiler<'s> {
    /// Notes each derived value that the code after `start` works out.
    pub fn derive_since(&mut self, start: Mark) {
        let code: Vec<&Instr> = self.code.since(start).collect();
        // With a branch, a register may be written twice.
        if code.iter().any(|instr| instr.opens_block()) {
            return;
        }
        for instr in code.into_iter().rev() {
            let (&[result], true) = (&instr.results[..], self.suits_prologue(instr)) else {
                continue;
            };
            if let Some(operands) = self.terms(&instr.operands) {
                let is_of_stand_ins = self.is_only_checking()
                    && instr.operands.iter().all(|&operand| match operand {
                        Operand::Array(id) => self.program[id].role == Role::Scratch,
                        _ => self.follows_from_stand_ins(operand),
                    });
                self.body.derived.nodes.insert(result, self.derived.nodes.len() as u32);
                self.derived.nodes.push(Node {
                    op: instr.op,
                    ty: result.ty,
                    operands,
                    line: instr.line,
                    is_of_stand_ins,
                });
            }
        }
    }

    /// Adds an instruction to the prologue that reads a param or a size.
    pub fn hoist(
        &mut self,
        op: Op,
        ty: Type,
        operands: impl IntoIterator<Item = Operand>,
    ) -> Operand {
        self.at(Mark::PROLOGUE, |this| {
            let (start, value) = (this.code.mark(), this.code.define(op, ty, operands));
            this.derive_since(start);
            value
        })
    }

    /// Whether `value`, in a function that is being checked, is a constant wherever the sizes of the
    /// arguments are.
    pub fn follows_from_stand_ins(&self, value: Operand) -> bool {
        let node = |register| self.body.derived.nodes.get(&register);
        value.reg().is_none_or(|register| {
            self.code.interval(value).is_some()
                || node(register).is_some_and(|&id| self.derived.nodes[id as usize].is_of_stand_ins)
        })
    }

    /// An array from whose size a derived `value` follows.
    pub fn measured_array(&self, value: Operand) -> Option<ArrayId> {
        let (mut pending, mut seen) = (self.terms(&[value])?, FxHashSet::default());
        while let Some(term) = pending.pop() {
            match term {
                Term::Fixed(Operand::Array(array)) => return Some(array),
                Term::Node(id) if seen.insert(id) => {
                    pending.extend_from_slice(&self.derived.nodes[id as usize].operands)
                }
                _ => {}
            }
        }
        None
    }

    /// `None` unless all the operands are derived.
    pub fn terms(&self, operands: &[Operand]) -> Option<Terms> {
        let term = |&operand: &Operand| match operand.reg() {
            Some(register) => self.body.derived.nodes.get(&register).copied().map(Term::Node),
            None => Some(Term::Fixed(operand)),
        };
        operands.iter().map(term).collect()
    }

    /// Notes that `name` stands for `lanes`, which the code after `start` has worked out.
    pub fn derive_binding(&mut self, name: Name, start: Mark, lanes: &[Operand]) {
        self.derive_since(start);
        match self.terms(lanes) {
            Some(terms) => self.derived.bindings.insert(name.site, terms),
            None => self.derived.bindings.remove(&name.site),
        };
    }

    /// The lanes of the binding `name` in the prologue, if it is derived.
    pub fn derived_lanes(&mut self, name: Name) -> Option<Operands> {
        let terms = self.derived.bindings.get(&name.site)?.clone();
        Some(terms.into_iter().map(|term| self.materialise(term)).collect())
    }

    fn materialise(&mut self, term: Term) -> Operand {
        let id = match term {
            Term::Fixed(operand) => return operand,
            Term::Node(id) => id,
        };
        if let Some(&known) = self.body.derived.in_prologue.get(&id) {
            return known;
        }
        let Node { op, ty, operands, line, .. } = self.derived.nodes[id as usize].clone();
        let operands: Operands = stack::ensure_sufficient(|| {
            operands.into_iter().map(|it| self.materialise(it)).collect()
        });
        let value = self.at(Mark::PROLOGUE, |this| {
            this.code.line = line;
            match (op, &operands[..]) {
                (Op::Dim, &[Operand::Array(array), Operand::Const(axis)]) => {
                    this.size(array, axis.get())
                }
                (Op::Load, &[Operand::Array(array), ref indices @ ..]) => this
                    .load(&ElementRef { array, indices: indices.into() }, SourceRange::default()),
                (Op::FloorDiv | Op::Mod, _) => this.expand(Rule::Op(op), ty, &operands),
                _ => this.code.define(op, ty, operands.iter().copied()),
            }
        });
        self.body.derived.in_prologue.insert(id, value);
        self.body.derived.nodes.extend(value.reg().map(|register| (register, id)));
        value
    }

    /// Leaves a function's scratch array for `main` to size.
    pub fn defer_shape(&mut self, array: ArrayId, sizes: &[Operand]) {
        let sizes = self.terms(sizes).expect("a size names only what is derived");
        self.derived.shapes.push((array, sizes, self.code.line));
    }

    /// A caller's arrays come before its callee's, whose sizes may follow from theirs.
    pub fn shape_deferred(&mut self) {
        for (array, sizes, line) in std::mem::take(&mut self.derived.shapes) {
            let sizes: Operands = sizes.into_iter().map(|size| self.materialise(size)).collect();
            self.code.line = line;
            self.shape(array, &sizes);
        }
    }
}
