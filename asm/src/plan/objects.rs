//! Library functions, each lowered once on its own, and copied into the code that reaches it.
//!
//! An object numbers its arrays, trap sites, labels and callees by itself, so it is the same
//! whatever script calls it. Linking copies its steps and renumbers them. Each copy still refers to
//! its object, so that the GPU tiers can translate an object just once.

use std::sync::{Arc, Weak};

use super::{Code, Module};
use crate::program::library::{Import, Library};
use crate::program::{ArrayId, FunctionId};

#[derive(Debug)]
pub struct Object {
    /// Its one body is the function, after a stub routine for each callee.
    pub module: Module,
    /// The library's id for each of the module's arrays.
    pub(crate) arrays: Vec<ArrayId>,
    /// Weak, so that a cached object does not keep its own library alive.
    pub(crate) callees: Vec<(Weak<Library>, FunctionId)>,
}

/// What a routine is a copy of, and what the object's numbers have become in it.
#[derive(Clone, Debug)]
pub struct Linked {
    pub object: Arc<Object>,
    pub first_site: u32,
    /// What has been added to each of the object's labels.
    pub last_label: u32,
    pub arrays: Vec<ArrayId>,
    /// Positions in [`Code::routines`].
    pub callees: Vec<usize>,
}

impl Object {
    pub(crate) fn new(module: Module, arrays: Vec<ArrayId>, callees: &[Import]) -> Self {
        let callees = callees.iter().map(|it| (Arc::downgrade(&it.library), it.function));
        Self { module, arrays, callees: callees.collect() }
    }

    pub fn code(&self) -> &Code {
        &self.module.bodies[0]
    }
}
