//! One body of an `extern fn`.
//!
//! A short array argument arrives as params, one for each element. The chunk has a private array
//! for it, but that is filled only if the body needs it: a read at a constant index uses the param.

use std::ops::Range;

use gpuvm_kernel::{Op, Type};
use smallvec::SmallVec;

use super::adopt::Frame;
use crate::Diagnostic;
use crate::program::{Array, ArrayId, FunctionId, Operand, Reg, Size};
use crate::script::Result;
use crate::script::code::Mark;
use crate::script::compiler::{Compiler, FunctionState};
use crate::script::external::elements;
use crate::script::function::{Declared, Instance, Param};
use crate::script::lvalue::ElementRef;
use crate::script::races::ItemCode;
use crate::script::sharing::SharedStage;
use crate::script::syntax::{ExprId, Supplied};
use crate::script::types::{Stored, Ty};
use crate::script::value::Operands;
use crate::script::writes::Writes;

/// What is known of the body being compiled.
pub struct Supply {
    /// The position of its `extern fn` among the declared functions.
    pub function: usize,
    pub is_formula: bool,
    copies: Vec<Copied>,
    /// Whether it gives an array to a function.
    pub lends_arrays: bool,
}

struct Copied {
    array: ArrayId,
    /// The params that it starts with, in row-major order.
    values: Operands,
    /// Whether the body might write it.
    may_change: bool,
}

pub(super) struct Compiled {
    pub instance: FunctionId,
    /// The positions of the arrays that it declares.
    pub arrays: Range<usize>,
}

/// Every element of an array whose sizes are fixed.
pub(super) fn all_elements(id: ArrayId, array: &Array) -> Vec<ElementRef> {
    let sizes: SmallVec<[u32; 4]> = array.sizes.iter().filter_map(Size::fixed).collect();
    elements(id, &[], &sizes)
}

impl<'s> Compiler<'s> {
    /// Compiles a body, and gives its warnings or else its errors.
    pub(super) fn supply(
        &mut self,
        frame: &Frame,
        supplied: &'s Supplied<'s>,
    ) -> Result<(Compiled, Vec<Diagnostic>), Vec<Diagnostic>> {
        let (instance, first_array) =
            (self.functions.add(Instance::default()), self.program.arrays.len());
        let is_formula = matches!(supplied, Supplied::Formula(_));
        let body = self.supplied_body(frame, frame.is_called.then_some(instance), is_formula);
        let assigned = match supplied {
            Supplied::Formula(_) => &Default::default(),
            Supplied::Block(definition) => &self.assigned_in(definition),
        };
        self.storage.reset_limits();
        let (compiled, body) = self.in_function(&frame.key, body, assigned, |this, declared, _| {
            let types = match supplied {
                Supplied::Formula(root) => this.formula_body(declared, *root),
                Supplied::Block(definition) => this.define(declared, definition),
            };
            this.fill_copies();
            types
        });
        self.functions.instances[instance.0 as usize] = compiled;
        let arrays = first_array..self.program.arrays.len();
        self.compile_instances();
        // Every item of a stage may run the body, so it is checked for races as a stage is.
        if self.errors.list.is_empty() && self.lints.stored.end < self.source.len() {
            let (uses, code) = (body.uses, ItemCode::Body(instance));
            self.stages.push(SharedStage { uses, code, is_checked: true });
            self.check_sharing();
        }
        let warnings = std::mem::take(&mut self.warnings).finish(&self.libraries);
        if self.errors.list.is_empty() {
            return Ok((Compiled { instance, arrays }, warnings));
        }
        // The next body that needs a bad instance must hear of it too.
        self.functions.forget_instances();
        Err(std::mem::take(&mut self.errors).finish(&self.libraries))
    }

    pub(super) fn supplied_body(
        &self,
        frame: &Frame,
        instance: Option<FunctionId>,
        is_formula: bool,
    ) -> FunctionState {
        let copy = |&array: &ArrayId| {
            // A formula assigns to nothing, though a function that it calls might.
            let mut params = self
                .functions
                .declared
                .iter()
                .filter(|it| it.table.is_none())
                .flat_map(|it| &it.params);
            let may_change = self.program[array].role.is_writable()
                && (!is_formula || params.any(|param| matches!(param, Param::Array(..))));
            Copied { array, values: Operands::new(), may_change }
        };
        let copies = frame.copies.iter().map(copy).collect();
        let function = frame.key.function;
        let supply = Some(Supply { function, is_formula, copies, lends_arrays: false });
        let writes = Writes::new(frame.is_tried);
        FunctionState { instance, supply, writes, ..FunctionState::default() }
    }

    fn formula_body(&mut self, declared: &Declared<'s>, root: ExprId) -> Vec<Type> {
        let site = self.tree[root].site;
        (self.code.line, self.body.depth) = (site.line, 1);
        let defaults = self.defaults;
        if declared.result == Some(Ty::Scalar(Type::F64)) {
            self.defaults.float = Type::F64;
        }
        let _: Result<()> = match declared.result {
            Some(_) => self.leave(Some(root), site),
            None => self.effect(root).and_then(|()| self.leave(None, site)),
        };
        self.defaults = defaults;
        self.result_types()
    }

    /// Takes the params that hold the elements of the array parameter at `first`, if it is copied.
    pub(in crate::script) fn receive_copy(
        &mut self,
        first: ArrayId,
        stored: Stored,
        params: &mut Vec<Reg>,
    ) {
        let Some(mut supply) = self.body.supply.take() else { return };
        let copies = supply.copies.iter_mut().skip_while(|copy| copy.array != first);
        for (copy, leaf) in copies.zip(self.leaves(stored.ty)) {
            let array = &self.program[copy.array];
            if let Some(returns) = self.body.returns.as_mut().filter(|_| array.role.is_writable()) {
                returns.copies.extend(all_elements(copy.array, array));
            }
            let len = array.fixed_len().expect("a copy has fixed sizes");
            copy.values = self.receive(&vec![leaf.ty; len as usize], params);
        }
        self.body.supply = Some(supply);
    }

    /// The params that the elements of a copied array are sure to equal.
    pub(in crate::script) fn copied(&self, array: ArrayId) -> Option<&[Operand]> {
        let copy = self.body.supply.as_ref()?.copies.iter().find(|copy| copy.array == array)?;
        (!copy.may_change).then(|| &copy.values[..])
    }

    /// Stores the copied arrays that the body's code turns out to need.
    fn fill_copies(&mut self) {
        let Some(Supply { copies, lends_arrays, .. }) = self.body.supply.take() else { return };
        for Copied { array, values, .. } in copies {
            if lends_arrays || self.code.since(Mark::PROLOGUE).any(|it| it.array() == Some(array)) {
                self.at(Mark::PROLOGUE, |this| {
                    this.code.emit(Op::Clear, [array.into()]);
                    for (cell, value) in
                        all_elements(array, &this.program[array]).iter().zip(values)
                    {
                        this.store(cell, value);
                    }
                });
            }
        }
    }
}
