//! The types of values. Each is a fixed list of scalars, its *lanes*.

use gpuvm_kernel::{Element, Type};
use smallvec::{SmallVec, smallvec};

use super::Result;
use super::builtin::{self, Builtin};
use super::compiler::Compiler;
use super::random;
use super::scope::Symbol;
use super::syntax::{Name, TypeExpr};

/// The most scalars in a struct. It also bounds how deep structs nest.
const MAX_STRUCT_LANES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ty {
    Scalar(Type),
    /// So many `f32`s, `i32`s or `bool`s.
    Vector(Type, u8),
    /// So many rows of as many `f32`s.
    Matrix(u8),
    Struct(StructId),
    Rng,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StructId(u32);

pub struct Struct<'s> {
    pub name: &'s str,
    pub fields: Vec<Field<'s>>,
    /// The scalars, vectors and matrices in it, at any depth.
    leaves: Vec<Leaf>,
}

#[derive(Clone, Copy)]
pub struct Field<'s> {
    pub name: &'s str,
    pub ty: Ty,
    /// The lanes, and the leaves, of the fields before it.
    pub first_lane: usize,
    pub first_leaf: usize,
}

/// A part of a type that one array holds.
#[derive(Clone)]
pub struct Leaf {
    /// What follows the array's name, such as `.body.mass`.
    pub path: String,
    pub ty: Type,
    /// The sizes of a vector or a matrix, which are the array's last axes.
    pub axes: &'static [u32],
}

/// What an array holds: a value type, stored in a narrow integer or as it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stored {
    pub ty: Ty,
    pub narrow: Option<Element>,
}

impl Ty {
    /// The type of each lane of a scalar, a vector or a matrix.
    pub fn component(self) -> Option<Type> {
        match self {
            Self::Scalar(ty) | Self::Vector(ty, _) => Some(ty),
            Self::Matrix(_) => Some(Type::F32),
            Self::Struct(_) | Self::Rng => None,
        }
    }

    /// The type of this shape whose lanes are `ty`s, if there is one.
    pub fn with_component(self, ty: Type) -> Option<Self> {
        match (self, ty) {
            (Self::Scalar(_), _) => Some(Self::Scalar(ty)),
            (Self::Vector(_, len), Type::F32 | Type::I32 | Type::Bool) => {
                Some(Self::Vector(ty, len))
            }
            (Self::Matrix(_), Type::F32) => Some(self),
            _ => None,
        }
    }

    /// The sizes of a vector or a matrix. Other types have none.
    pub fn axes(self) -> &'static [u32] {
        const SQUARES: [&[u32]; 3] = [&[2, 2], &[3, 3], &[4, 4]];
        match self {
            Self::Vector(_, len) => &SQUARES[usize::from(len) - 2][..1],
            Self::Matrix(side) => SQUARES[usize::from(side) - 2],
            _ => &[],
        }
    }

    /// The type in which operands of these two types are combined. A scalar is broadcast.
    pub fn meet(self, other: Self) -> Option<Self> {
        let Some((a, b)) = self.component().zip(other.component()) else {
            return (self == other).then_some(self);
        };
        let component = [(a, b), (b, a)].into_iter().find(|&(from, to)| widens(from, to))?.1;
        match (self.axes(), other.axes()) {
            ([], _) => other.with_component(component),
            (own, others) if others.is_empty() || own == others => self.with_component(component),
            _ => None,
        }
    }
}

impl Stored {
    pub fn of(element: Element) -> Self {
        Self {
            ty: Ty::Scalar(element.value_type()),
            narrow: element.narrow_range().map(|_| element),
        }
    }
}

/// Whether a `from` becomes a `to` without a cast.
pub fn widens(from: Type, to: Type) -> bool {
    from == to
        || (from.is_integer() && to.is_float())
        || matches!((from, to), (Type::I32 | Type::U32, Type::I64) | (Type::U32, Type::U64))
}

impl<'s> Compiler<'s> {
    pub fn structure(&self, id: StructId) -> &Struct<'s> {
        &self.structs[id.0 as usize]
    }

    pub fn leaves(&self, ty: Ty) -> SmallVec<[Leaf; 1]> {
        let leaf = |component| Leaf { path: String::new(), ty: component, axes: ty.axes() };
        match ty {
            Ty::Scalar(ty) | Ty::Vector(ty, _) => smallvec![leaf(ty)],
            Ty::Matrix(_) => smallvec![leaf(Type::F32)],
            Ty::Struct(id) => self.structure(id).leaves.iter().cloned().collect(),
            Ty::Rng => smallvec![leaf(Type::U32); random::LANES],
        }
    }

    pub fn lane_types(&self, ty: Ty) -> SmallVec<[Type; 8]> {
        let lanes =
            |leaf: Leaf| std::iter::repeat_n(leaf.ty, leaf.axes.iter().product::<u32>() as usize);
        self.leaves(ty).into_iter().flat_map(lanes).collect()
    }

    pub fn type_name(&self, ty: Ty) -> &'s str {
        match ty {
            Ty::Scalar(ty) => ty.name(),
            Ty::Vector(Type::Bool, len) => ["bvec2", "bvec3", "bvec4"][usize::from(len) - 2],
            Ty::Vector(Type::I32, len) => ["ivec2", "ivec3", "ivec4"][usize::from(len) - 2],
            Ty::Vector(_, len) => ["vec2", "vec3", "vec4"][usize::from(len) - 2],
            Ty::Matrix(side) => ["mat2", "mat3", "mat4"][usize::from(side) - 2],
            Ty::Struct(id) => self.structure(id).name,
            Ty::Rng => "Rng",
        }
    }

    pub fn stored_name(&self, stored: Stored) -> &'s str {
        stored.narrow.map_or(self.type_name(stored.ty), |element| element.name())
    }

    fn named_type(&mut self, name: Name<'s>) -> Result<Stored> {
        // Only a struct hides a type, so a script may have functions from `f1` to `f99`.
        let symbol =
            match (self.scope.find(name.text).map(|it| it.symbol), builtin::find(name.text)) {
                (Some(Symbol::Struct(_)), _) | (_, None) => self.resolve(name)?,
                (_, Some(builtin)) => Symbol::Builtin(builtin),
            };
        let ty = match symbol {
            Symbol::Builtin(Builtin::Cast(element)) => return Ok(Stored::of(element)),
            Symbol::Builtin(Builtin::Vector(ty, len)) => Ty::Vector(ty, len),
            Symbol::Builtin(Builtin::Matrix(side)) => Ty::Matrix(side),
            Symbol::Builtin(Builtin::RngType) => Ty::Rng,
            Symbol::Struct(id) => Ty::Struct(id),
            _ => return self.fail(name.site, format!("`{}` is not a type", name.text)),
        };
        Ok(Stored { ty, narrow: None })
    }

    /// The type of an array's elements.
    pub fn stored_type(&mut self, name: Name<'s>) -> Result<Stored> {
        let stored = self.named_type(name)?;
        if stored.ty == Ty::Rng {
            let help = "make one where it is needed: `var r = rng(seed, i)`";
            return self.fail_with(name.site, "an `Rng` cannot be stored", help);
        }
        Ok(stored)
    }

    pub fn value_type(&mut self, written: TypeExpr<'s>) -> Result<Ty> {
        if !self.tree[written.sizes].is_empty() {
            return self.fail(written.site, "an array cannot stand here, only a value");
        }
        match self.named_type(written.name)? {
            Stored { narrow: Some(element), .. } => self.narrow_is_no_value(element, written.name),
            Stored { ty, .. } => Ok(ty),
        }
    }

    pub fn narrow_is_no_value<T>(&mut self, element: Element, name: Name<'s>) -> Result<T> {
        let help = format!("use `i32`, which saturates when it is stored in a `{element}` array");
        self.fail_with(name.site, format!("only arrays hold `{element}`"), help)
    }

    pub fn declare_struct(
        &mut self,
        name: Name<'s>,
        written: &[(Name<'s>, TypeExpr<'s>)],
    ) -> Result<Symbol> {
        let (mut fields, mut leaves, mut lanes) = (Vec::<Field>::new(), Vec::new(), 0);
        for &(field, ty) in written {
            if fields.iter().any(|other| other.name == field.text) {
                return self.fail(field.site, format!("there is already a field `{}`", field.text));
            }
            self.stored_type(ty.name)?;
            let ty = self.value_type(ty)?;
            fields.push(Field {
                name: field.text,
                ty,
                first_lane: lanes,
                first_leaf: leaves.len(),
            });
            let inside =
                |leaf: Leaf| Leaf { path: format!(".{}{}", field.text, leaf.path), ..leaf };
            leaves.extend(self.leaves(ty).into_iter().map(inside));
            lanes += self.lane_types(ty).len();
            let depth = leaves.last().map_or(0, |leaf| leaf.path.matches('.').count());
            if lanes.max(depth) > MAX_STRUCT_LANES {
                let message = format!("a struct may hold at most {MAX_STRUCT_LANES} numbers");
                return self.fail_with(field.site, message, "use an array");
            }
        }
        self.structs.push(Struct { name: name.text, fields, leaves });
        Ok(Symbol::Struct(StructId(self.structs.len() as u32 - 1)))
    }
}
