//! Lvalues: names, elements, fields and swizzles, resolved to registers or memory but not yet read
//! or written.

use gpuvm_kernel::{Op, Type};
use smallvec::{SmallVec, smallvec};

use super::Result;
use super::builtin::Builtin;
use super::code::{Mark, type_of, whole};
use super::compiler::Compiler;
use super::scope::{Symbol, nearest};
use super::sharing::Action;
use super::syntax::{ExprId, ExprKind, Name, SourceRange};
use super::types::{StructId, Ty};
use super::value::{Lanes, Operands, Value};
use crate::Diagnostic;
use crate::diagnostic::counted;
use crate::program::{ArrayId, Operand, Role};

/// Where a value is stored. An array or a row is an lvalue too, which can be indexed further.
#[derive(Clone, Copy)]
pub struct Lvalue {
    pub ty: Ty,
    pub kind: LvalueKind,
}

#[derive(Clone, Copy)]
pub enum LvalueKind {
    Registers(Lanes),
    /// The component of a vector in registers that a run-time index picks.
    Picked(Lanes, Operand),
    Memory(View),
}

#[derive(Clone, Copy)]
pub struct View {
    /// A struct has an array for each scalar or vector field. This is the first; the rest follow.
    pub first: ArrayId,
    /// The indices given so far.
    pub indices: Lanes,
    /// The axes that have no index yet, not counting a vector's.
    pub rank: u8,
    /// The components chosen from a vector, as indices of its last axis.
    pub components: Option<Lanes>,
}

/// One scalar in memory.
pub struct ElementRef {
    pub array: ArrayId,
    pub indices: Operands,
}

/// What an expression such as `a[i].x` resolves to: storage, or else a computed value.
#[derive(Clone, Copy)]
pub enum Target {
    Lvalue(Lvalue),
    Value(Value),
}

impl Lvalue {
    pub fn whole_array(ty: Ty, first: ArrayId, rank: usize) -> Self {
        let view = View { first, indices: Lanes::default(), rank: rank as u8, components: None };
        Self { ty, kind: LvalueKind::Memory(view) }
    }

    /// The view, if this is an array or a row.
    pub fn array(self) -> Option<View> {
        if let LvalueKind::Memory(view @ View { rank: 1.., .. }) = self.kind {
            Some(view)
        } else {
            None
        }
    }
}

impl ElementRef {
    /// The operands of a `load`, which those of other accesses also hold.
    pub fn operands(&self) -> impl Iterator<Item = Operand> {
        [self.array.into()].into_iter().chain(self.indices.iter().copied())
    }
}

impl<'s> Compiler<'s> {
    pub fn path_value(&mut self, id: ExprId) -> Result<Value> {
        let target = self.target(id)?;
        self.value_of(target, self.tree[id].site)
    }

    pub fn value_of(&mut self, target: Target, site: SourceRange) -> Result<Value> {
        match target {
            Target::Value(value) => Ok(value),
            Target::Lvalue(place @ Lvalue { kind: LvalueKind::Memory(_), .. })
                if self.broadcast.is_some() =>
            {
                self.broadcast_element(place, site)
            }
            Target::Lvalue(place) => self.read(place, site),
        }
    }

    /// Compiles an expression, but does not read the lvalue that it names, if it names one.
    pub fn target(&mut self, id: ExprId) -> Result<Target> {
        let (tree, site) = (self.tree, self.tree[id].site);
        match tree[id].kind {
            ExprKind::Name(text) => self.named(Name { text, site }),
            ExprKind::Field(base, name) if let Some(set) = self.set_named(base) => {
                self.ask_set(set, name, None, site).map(Target::Value)
            }
            ExprKind::Field(base, name @ Name { text: "real" | "imag", .. })
                if self.promotion.is_some() =>
            {
                self.complex_part(base, name, site)
            }
            ExprKind::Field(base, name) => {
                let base = self.place(base)?;
                self.field(base, name).map(Target::Lvalue)
            }
            ExprKind::Index(base, indices) if self.is_slice(&tree[indices]) => {
                self.slice_element(base, &tree[indices], site).map(Target::Value)
            }
            ExprKind::Index(base, indices) => {
                let mut place = self.place(base)?;
                for &index in &tree[indices] {
                    let index = self.expression(index)?;
                    self.code.line = site.line;
                    place = self.index(place, index, tree[base].site)?;
                }
                Ok(Target::Lvalue(place))
            }
            _ => self.expression(id).map(Target::Value),
        }
    }

    pub fn place(&mut self, id: ExprId) -> Result<Lvalue> {
        match self.target(id)? {
            Target::Lvalue(place) => Ok(place),
            Target::Value(value) => {
                let lanes = self.settled(value)?;
                Ok(self.in_registers(self.natural_type(value), &lanes))
            }
        }
    }

    pub fn in_registers(&mut self, ty: Ty, lanes: &[Operand]) -> Lvalue {
        Lvalue { ty, kind: LvalueKind::Registers(self.keep(lanes)) }
    }

    fn named(&mut self, name: Name<'s>) -> Result<Target> {
        let Name { text, site } = name;
        if let Some(element) = self.aliased(name) {
            return element.map(Target::Lvalue);
        }
        Ok(Target::Value(match self.resolve(name)? {
            Symbol::Local(place, _) | Symbol::Stored(place) => return Ok(Target::Lvalue(place)),
            Symbol::Constant(value) => Value { site, ..value },
            Symbol::Size(array, axis) => Value::scalar(self.size(array, axis), site),
            Symbol::Builtin(Builtin::Number(value)) => {
                self.float_literal(value as f32, value, site)
            }
            Symbol::Builtin(Builtin::Truth(value)) => Value::scalar(Operand::constant(value), site),
            Symbol::Primitives(_) => {
                let help = format!("give it to `interpret`, or ask for `{text}.size`");
                return self.fail_with(site, format!("`{text}` is not a value"), help);
            }
            _ => {
                let help = format!("call it: `{text}(…)`");
                return self.fail_with(site, format!("`{text}` is not a value"), help);
            }
        }))
    }

    pub fn index(&mut self, base: Lvalue, index: Value, site: SourceRange) -> Result<Lvalue> {
        let index = self.integer(index, "an index")?;
        if let Some(view) = base.array() {
            let mut indices = self.operands(view.indices);
            indices.push(index);
            let view = View { indices: self.keep(&indices), rank: view.rank - 1, ..view };
            return Ok(Lvalue { kind: LvalueKind::Memory(view), ..base });
        }
        let Ty::Vector(len) = base.ty else {
            let text = self.quote(site);
            return self.fail(
                site,
                match base.kind {
                    LvalueKind::Memory(view) if view.indices.len() > 0 => {
                        let axes = counted(view.indices.len(), "axis", "axes");
                        format!("too many indices for `{text}`, as its array has {axes}")
                    }
                    _ => format!(
                        "`{text}` has no elements: its type is `{}`",
                        self.type_name(base.ty)
                    ),
                },
            );
        };
        let known = index.scalar().and_then(|index| index.as_integer());
        if let Some(component) = known.filter(|index| (0..len.into()).contains(index)) {
            return Ok(self.swizzle(base, &[component as usize]));
        }
        let bound = |this: &mut Self, op, operands| {
            let message = format!("index {{}} is outside a `vec{len}`");
            let is_inside = this.code.op(op, operands);
            this.require(is_inside, &message, Some(index));
        };
        bound(self, Op::Le, [whole(type_of(index), 0), index]);
        bound(self, Op::Lt, [index, whole(type_of(index), len.into())]);
        let kind = match base.kind {
            LvalueKind::Registers(lanes) | LvalueKind::Picked(lanes, _) => {
                LvalueKind::Picked(lanes, index)
            }
            LvalueKind::Memory(view) => {
                let component = view.components.map_or(index, |all| self.pick(all, index));
                LvalueKind::Memory(View { components: Some(self.keep(&[component])), ..view })
            }
        };
        Ok(Lvalue { ty: Ty::Scalar(Type::F32), kind })
    }

    /// The one of `lanes` that `index`, which is in range, stands for.
    fn pick(&mut self, lanes: Lanes, index: Operand) -> Operand {
        let lanes = self.operands(lanes);
        (1..).zip(&lanes[1..]).fold(lanes[0], |rest, (position, &lane)| {
            let is_this = self.code.op(Op::Eq, [index, whole(type_of(index), position)]);
            self.code.op(Op::Select, [is_this, lane, rest])
        })
    }

    pub fn field(&mut self, base: Lvalue, name: Name<'s>) -> Result<Lvalue> {
        let Name { text, site } = name;
        match base.ty {
            _ if base.array().is_some() => self.fail_with(
                site,
                format!("an array has no field `{text}`"),
                "index it first; its sizes have the names that its declaration gives them",
            ),
            Ty::Struct(id) => self.struct_field(base, id, name),
            Ty::Vector(len) => {
                let alphabets = ["xyzw", "rgba"].map(|all| &all[..len.into()]);
                let spell = |all: &str| text.chars().map(|c| all.find(c)).collect();
                match alphabets.into_iter().find_map::<SmallVec<[usize; 4]>, _>(spell) {
                    Some(components) if components.len() <= 4 => {
                        Ok(self.swizzle(base, &components))
                    }
                    _ => self.fail_with(
                        site,
                        format!("`vec{len}` has no component `{text}`"),
                        format!("use up to four of `{}`, or of `{}`", alphabets[0], alphabets[1]),
                    ),
                }
            }
            ty => self.fail(site, format!("`{}` has no field `{text}`", self.type_name(ty))),
        }
    }

    fn struct_field(&mut self, base: Lvalue, id: StructId, name: Name<'s>) -> Result<Lvalue> {
        let position = self.field_position(id, name)?;
        let field = self.structure(id).fields[position];
        let kind = match base.kind {
            LvalueKind::Memory(view) => LvalueKind::Memory(View {
                first: ArrayId(view.first.0 + field.first_leaf as u32),
                ..view
            }),
            LvalueKind::Registers(lanes) | LvalueKind::Picked(lanes, _) => LvalueKind::Registers(
                lanes.slice(field.first_lane, self.lane_types(field.ty).len()),
            ),
        };
        Ok(Lvalue { ty: field.ty, kind })
    }

    pub fn field_position(&mut self, id: StructId, name: Name<'s>) -> Result<usize> {
        let structure = self.structure(id);
        let names = || structure.fields.iter().map(|field| field.name);
        if let Some(position) = names().position(|other| other == name.text) {
            return Ok(position);
        }
        let message = format!("`{}` has no field `{}`", structure.name, name.text);
        let help = nearest(name.text, names())
            .unwrap_or_else(|| format!("it has `{}`", names().collect::<Vec<_>>().join("`, `")));
        self.fail_with(name.site, message, help)
    }

    fn swizzle(&mut self, base: Lvalue, components: &[usize]) -> Lvalue {
        let all = match base.kind {
            LvalueKind::Memory(View { components: None, .. }) => axis_indices(4),
            LvalueKind::Memory(View { components: Some(lanes), .. })
            | LvalueKind::Registers(lanes)
            | LvalueKind::Picked(lanes, _) => self.operands(lanes),
        };
        let chosen: Operands = components.iter().map(|&component| all[component]).collect();
        let lanes = self.keep(&chosen);
        let ty =
            if chosen.len() == 1 { Ty::Scalar(Type::F32) } else { Ty::Vector(chosen.len() as u8) };
        match base.kind {
            LvalueKind::Memory(view) => {
                Lvalue { ty, kind: LvalueKind::Memory(View { components: Some(lanes), ..view }) }
            }
            _ => Lvalue { ty, kind: LvalueKind::Registers(lanes) },
        }
    }

    /// Where each lane of a value in memory is.
    pub fn cells(&self, ty: Ty, view: View) -> SmallVec<[ElementRef; 1]> {
        let cell = |array, last: Option<Operand>| {
            let mut indices = self.operands(view.indices);
            indices.extend(last);
            ElementRef { array, indices }
        };
        if let Some(components) = view.components {
            return self
                .operands(components)
                .iter()
                .map(|&it| cell(view.first, Some(it)))
                .collect();
        }
        let mut cells = smallvec![];
        for (array, leaf) in (view.first.0..).map(ArrayId).zip(self.leaves(ty)) {
            match leaf.components {
                Some(len) => {
                    cells.extend(axis_indices(len).iter().map(|&it| cell(array, Some(it))))
                }
                None => cells.push(cell(array, None)),
            }
        }
        cells
    }

    pub fn read(&mut self, place: Lvalue, site: SourceRange) -> Result<Value> {
        self.code.line = site.line;
        let lanes = match place.kind {
            _ if place.ty == Ty::Rng => {
                let help = "pass it to a function, or make another with `rng(seed, i)`";
                return self.fail_with(site, "an `Rng` cannot be copied", help);
            }
            LvalueKind::Registers(lanes) => {
                self.note_read(lanes, site);
                self.operands(lanes)
            }
            LvalueKind::Picked(lanes, index) => {
                self.note_read(lanes, site);
                smallvec![self.pick(lanes, index)]
            }
            LvalueKind::Memory(view @ View { rank: 0, .. }) => {
                self.cells(place.ty, view).iter().map(|cell| self.load(cell, site)).collect()
            }
            LvalueKind::Memory(view) => return self.is_no_value(view, site),
        };
        Ok(self.assemble(place.ty, &lanes, site))
    }

    pub fn is_no_value<T>(&mut self, view: View, site: SourceRange) -> Result<T> {
        let text = self.quote(site);
        let counters = ["i", "j", "k", "l", "m", "n", "o", "p"];
        let indices = counters[view.indices.len()..][..view.rank.into()].join(", ");
        let error = Diagnostic::error(site.span(), format!("`{text}` is an array, not one value"))
            .with_help(format!("take its elements one by one, in a loop: `{text}[{indices}]`"));
        Err(self.report(error))
    }

    pub fn load(&mut self, cell: &ElementRef, site: SourceRange) -> Operand {
        let array = &self.program[cell.array];
        let ty = array.element.value_type();
        let position =
            cell.indices.iter().zip(&array.sizes).try_fold(0, |position, (index, size)| {
                let index = u32::try_from(index.scalar()?.as_integer()?).ok()?;
                let size = size.fixed().filter(|&size| index < size)?;
                u32::checked_mul(position, size)?.checked_add(index)
            });
        match (array.role, position, &array.values) {
            (Role::Const, Some(position), Some(values)) => values[position as usize].into(),
            (_, Some(position), _) if let Some(values) = self.copied(cell.array) => {
                values[position as usize]
            }
            (Role::Param, Some(position), _) => self.hoisted(Op::Load, ty, cell, position),
            _ => {
                let value = self.code.define(Op::Load, ty, cell.operands());
                self.note_access(cell, Action::Load, site);
                value
            }
        }
    }

    /// The size of `array` along `axis`.
    pub fn size(&mut self, array: ArrayId, axis: u32) -> Operand {
        // An input's new names are used before its array is made.
        let sizes = self.program.arrays.get(array.0 as usize).map(|array| &array.sizes);
        match sizes.and_then(|sizes| sizes[axis as usize].fixed()) {
            Some(size) => whole(Type::I32, size.into()),
            None => {
                let query = ElementRef { array, indices: smallvec![whole(Type::I32, axis.into())] };
                self.hoisted(Op::Dim, Type::I32, &query, axis)
            }
        }
    }

    /// Reads what never changes once, in the prologue, so that all its uses share one register.
    fn hoisted(&mut self, op: Op, ty: Type, cell: &ElementRef, position: u32) -> Operand {
        let key = (op, cell.array, position);
        self.body.hoisted.get(&key).copied().unwrap_or_else(|| {
            let value = self.at(Mark::PROLOGUE, |this| this.code.define(op, ty, cell.operands()));
            self.body.hoisted.insert(key, value);
            value
        })
    }
}

fn axis_indices(len: u8) -> Operands {
    (0..len).map(|index| whole(Type::I32, index.into())).collect()
}
