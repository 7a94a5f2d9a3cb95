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
    /// So many `f32`s.
    Vector(u8),
    Struct(StructId),
    Rng,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StructId(u32);

pub struct Struct<'s> {
    pub name: &'s str,
    pub fields: Vec<Field<'s>>,
    /// The scalars and vectors in it, at any depth.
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
    /// The length of a vector, which is the array's last axis.
    pub components: Option<u8>,
}

/// What an array holds: a value type, stored in a narrow integer or as it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stored {
    pub ty: Ty,
    pub narrow: Option<Element>,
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
        let leaf = |ty, components| Leaf { path: String::new(), ty, components };
        match ty {
            Ty::Scalar(ty) => smallvec![leaf(ty, None)],
            Ty::Vector(len) => smallvec![leaf(Type::F32, Some(len))],
            Ty::Struct(id) => self.structure(id).leaves.iter().cloned().collect(),
            Ty::Rng => smallvec![leaf(Type::U32, None); random::LANES],
        }
    }

    pub fn lane_types(&self, ty: Ty) -> SmallVec<[Type; 8]> {
        let lanes = |leaf: Leaf| std::iter::repeat_n(leaf.ty, leaf.components.unwrap_or(1).into());
        self.leaves(ty).into_iter().flat_map(lanes).collect()
    }

    pub fn type_name(&self, ty: Ty) -> &'s str {
        match ty {
            Ty::Scalar(ty) => ty.name(),
            Ty::Vector(len) => ["vec2", "vec3", "vec4"][usize::from(len) - 2],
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
            Symbol::Builtin(Builtin::Vector(len)) => Ty::Vector(len),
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
