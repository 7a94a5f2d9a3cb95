//! Stages, and the rules that keep their items from racing.

use gpuvm_kernel::{Op, Scalar, Type};

use super::super::tree::{Action, Block, Ty};
use super::code::Code;
use super::lists::List;
use super::{Access, Extent, Name, Scope, Writer};

impl Writer {
    pub(super) fn stage(&mut self, block: &mut Block) {
        let is_target =
            |name: &Name| matches!(name.access, Access::Write) && !name.extents.is_empty();
        let axes = match (self.name_where(is_target), self.random.u32(..10)) {
            (Some(array), 0..6) => {
                array.extents.into_iter().filter(|axis| !axis.is_fixed()).collect()
            }
            (_, 0..9) => self.axes(),
            _ => Vec::new(),
        };
        self.stage_over(&axes, block);
    }

    /// With no `axes`, it has any ranges.
    pub(super) fn stage_over(&mut self, axes: &[Extent], block: &mut Block) {
        let outer = self.scope.clone();
        // The bounds must not read what the stage reduces into.
        self.scope.names.retain(|name| matches!(name.access, Access::Read));
        let counters: Vec<_> = match (axes.len(), self.random.u32(..3)) {
            (0, 0) => vec![self.free_counter(9), self.free_counter(9)],
            (0, _) => vec![self.free_counter(90)],
            _ => axes.iter().map(|extent| self.counter_within(extent)).collect(),
        };
        self.scope = outer;
        let heads: Vec<&str> = counters.iter().map(|(text, ..)| text.as_str()).collect();
        let start = self.line(format!("parallel {} {{", heads.join(", ")));
        let names: Vec<Name> = counters.iter().map(|(_, name, _)| name.clone()).collect();
        let unstepped = counters.iter().take_while(|(.., counter)| counter.step.is_none()).count();
        let body = self.nested(|writer| writer.item(axes, &names, unstepped));
        self.line("}");
        self.close(
            start,
            Action::Stage(counters.into_iter().map(|(.., counter)| counter).collect(), body),
            block,
        );
    }

    /// A top-level loop around a stage, a swap and more.
    pub(super) fn repeated_stage(&mut self, block: &mut Block) {
        let range = self.free_counter(3);
        self.loop_over(vec![range], block, |writer, body| {
            writer.stage(body);
            writer.swap(body);
        });
    }

    /// The axes of an array or a stage. They are few, so that arrays and stages often agree.
    pub(super) fn axes(&mut self) -> Vec<Extent> {
        let range = self.one_of(&[0..1, 0..1, 0..1, 0..2, 0..2, 0..2, 0..3, 1..2]);
        self.dims[range].to_vec()
    }

    /// Only the first `unstepped` counters may index the target of a reduction.
    fn item(&mut self, axes: &[Extent], counters: &[Name], unstepped: usize) -> Block {
        let indices: Vec<Code> = counters.iter().map(Name::variable).collect();
        let outer = std::mem::take(&mut self.scope);
        let lists = outer.lists.into_iter().map(List::kept).collect();
        self.scope = Scope { lists, is_item: true, may_continue: true, ..Scope::default() };
        for mut name in outer.names.into_iter().filter(|name| !matches!(name.access, Access::Drawn))
        {
            if matches!(name.access, Access::Write) {
                name.access = self.share(&name, axes, &indices, unstepped);
            }
            self.scope.names.push(name);
        }
        let targets: Vec<Name> = self
            .scope
            .names
            .iter()
            .filter(|name| !matches!(name.access, Access::Read))
            .cloned()
            .collect();
        self.scope.names.extend_from_slice(counters);

        let (mut body, room) = (Block::new(), self.room);
        let items: usize = axes.iter().map(|axis| axis.size).product();
        self.room = if items > 500 { 3 } else { self.length.item_statements };
        let digest = self.digest(&mut body);
        if self.interpretations > 0 && self.random.bool() {
            let known = self.scope.names.len();
            self.interpretation(&mut body);
            self.observe(known, &mut body);
        }
        body.extend(self.statements(6));
        self.room = 0;
        self.last_pushes(&mut body);
        for target in &targets {
            self.assignment(target, &mut body);
        }
        self.room = room;
        // A product, so that the wrong values of two items do not cancel.
        let digests = self.length.always_digests || targets.is_empty() || self.random.bool();
        if let Some(mut total) = outer.digest.filter(|_| digests) {
            let odd = counters[counters.len() - 1]
                .variable()
                .cast(Type::U32)
                .binary(Op::Or, Code::number(Type::U32, 1));
            let value = digest.variable().binary(Op::Mul, odd);
            total.access = Access::Reduced(Op::Add, Vec::new());
            let (text, place) = self.place(&total, 0, 0);
            let action =
                Action::Reduce { place, parts: vec![0], op: Op::Add, value: value.expr, kept: 0 };
            self.simple(format!("{text} += {}", value.text), action, &mut body);
        }
        body
    }

    /// Declares the digest of an item or a function. Only [`Self::observe`] changes it.
    pub(super) fn digest(&mut self, block: &mut Block) -> Name {
        let name = self.cell("digest", Ty::U32, Vec::new(), Access::Write);
        self.set(format!("var {}", name.text), &name, Code::typed(Scalar::new(1u32)), block);
        self.scope.digest = Some(name.clone());
        name
    }

    /// How the items of a stage over `axes` may use the writable `name`.
    fn share(
        &mut self,
        name: &Name,
        axes: &[Extent],
        counters: &[Code],
        unstepped: usize,
    ) -> Access {
        let agree =
            name.extents.iter().zip(axes).take_while(|(a, b)| a.code.text == b.code.text).count();
        let (number, is_narrow) = (name.ty.parts()[0], self.is_narrow(name));
        let rest_is_fixed = name.extents[agree..].iter().all(|axis| axis.is_fixed());
        let reduces_with = self.reducer_op(name).unwrap_or_else(|| self.combiner(number));
        match self.random.u32(..10) {
            0..8 if agree == counters.len() => Access::Owned(counters.to_vec()),
            _ if is_narrow => Access::Read,
            0..5 if name.extents.is_empty() => Access::Reduced(reduces_with, Vec::new()),
            0..7 if agree < counters.len()
                && agree <= unstepped
                && rest_is_fixed
                && !name.extents.is_empty() =>
            {
                Access::Reduced(reduces_with, counters[..agree].to_vec())
            }
            _ if name.extents.is_empty() || number == Type::Bool || self.random.bool() => {
                Access::Read
            }
            _ if number.is_float() && self.chance(70) => Access::Scattered(counters[0].clone()),
            _ if number.is_float() => Access::Atomic(self.one_of(&[Op::Min, Op::Max])),
            _ => Access::Atomic(self.combiner(number)),
        }
    }
}
