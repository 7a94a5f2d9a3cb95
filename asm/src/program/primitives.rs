//! What a script's caller must know to write trees for `interpret`. No instruction refers to it.

use gpuvm_kernel::{Element, Type};

use super::Size;

/// A `primitives` declaration, with the layout of the first trees that the script interprets by it.
#[derive(Clone, Debug, PartialEq)]
pub struct PrimitiveSet {
    pub name: String,
    /// The type of the tokens, and the length of a row of them.
    pub code: (Element, Size),
    /// The length of a row of inputs.
    pub inputs: Size,
    /// The type of all a tree's values, and the length of a row of constants.
    pub constants: (Type, Size),
    /// In the order of their tokens.
    pub primitives: Vec<Primitive>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Primitive {
    pub kind: PrimitiveKind,
    /// An operator, or a function's name.
    pub name: String,
    pub arity: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrimitiveKind {
    BuiltIn,
    /// A function of the script that gives a number.
    Function,
    /// One that gives a `bool`.
    Predicate,
}

impl PrimitiveKind {
    /// Every kind, indexed by its code in `.gvm` files.
    pub const ALL: [Self; 3] = [Self::BuiltIn, Self::Function, Self::Predicate];

    /// As in `.gasm` files.
    pub fn keyword(self) -> &'static str {
        ["builtin", "function", "predicate"][self as usize]
    }
}
