//! Links the [`Object`](crate::plan::Object) of each library function that some code calls into
//! that code: copies its steps, and renumbers its arrays, trap sites, labels and callees.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::builder::Callee;
use super::flatten::Flattener;
use super::lower_import;
use crate::plan::{Fault, Label, Linked, Module, Routine, Step, TrapSite};
use crate::program::library::{Import, Library};
use crate::program::{Array, ArrayId, TextId, source};
use crate::{Program, stack};

/// What a module has beyond its program's own arrays, texts and sources.
#[derive(Default)]
pub(super) struct Additions {
    pub arrays: Vec<Array>,
    pub texts: Vec<String>,
    /// The names of the source files, starting with the program's own.
    pub sources: Vec<source::Source>,
    /// Each library that has been linked so far, once.
    libraries: Vec<Arc<Library>>,
    ids: FxHashMap<(usize, ArrayId), ArrayId>,
}

impl Additions {
    pub fn new(program: &Program) -> Self {
        Self { sources: program.sources.clone(), ..Self::default() }
    }

    pub fn add_array(&mut self, program: &Program, array: Array) -> ArrayId {
        self.arrays.push(array);
        ArrayId((program.arrays.len() + self.arrays.len() - 1) as u32)
    }

    fn number(&mut self, library: &Arc<Library>) -> usize {
        self.libraries.iter().position(|other| other == library).unwrap_or_else(|| {
            self.libraries.push(library.clone());
            self.libraries.len() - 1
        })
    }

    /// What stands for a library's array: a table that `program` has too, or else a new array.
    fn adopt(&mut self, program: &Program, library: usize, id: ArrayId) -> ArrayId {
        if let Some(&known) = self.ids.get(&(library, id)) {
            return known;
        }
        let array = self.libraries[library][id].clone();
        let own = program.find_table(&array).unwrap_or_else(|| self.add_array(program, array));
        self.ids.insert((library, id), own);
        own
    }
}

impl Flattener<'_, '_> {
    /// The position of a library function's routine, which is added after its callees' if it is new.
    /// Recursion is as deep as calls nest, which the verifier limits.
    pub fn link(&mut self, import: &Import, caller: Option<u32>) -> usize {
        let (library, function) = (self.shared.additions.number(&import.library), import.function);
        let callee = Callee::Import(library, function);
        let caller = match self.builder.find_routine(callee, caller) {
            Ok(routine) => return routine,
            Err(caller) => caller,
        };
        let import = Import { library: self.shared.additions.libraries[library].clone(), function };
        let object = lower_import(&import, self.shared.settings);
        let callees = object.callees.iter().map(|(library, function)| {
            let library = library.upgrade().expect("a library keeps those that it calls");
            stack::ensure_sufficient(|| self.link(&Import { library, function: *function }, caller))
        });
        let callees = callees.collect();

        let (program, additions) = (self.shared.program, &mut self.shared.additions);
        let arrays: Vec<_> =
            object.arrays.iter().map(|&id| additions.adopt(program, library, id)).collect();
        for access in &object.code().arrays {
            self.builder.access(arrays[access.array.0 as usize], access.is_written);
        }
        let first_site = self.adopt_sites(&object.module, &arrays, caller);
        let last_label = self.builder.labels;
        self.builder.labels +=
            object.code().entry().labels.keys().map(|it| it.0).max().unwrap_or(0);
        let routine = Linked { object, first_site, last_label, arrays, callees }.copy();
        self.builder.add_routine(callee, caller, routine)
    }

    /// Adds an object's trap sites to the module, and gives the number of the first.
    fn adopt_sites(&mut self, object: &Module, arrays: &[ArrayId], caller: Option<u32>) -> u32 {
        let shared = &mut *self.shared;
        let (first_site, additions) = (shared.sites.len() as u32, &mut shared.additions);
        let first_text = (shared.program.texts.len() + additions.texts.len()) as u32;
        additions.texts.extend_from_slice(&object.texts);
        for &site in &object.sites {
            let (file, line) = source::locate(&object.sources, site.line);
            let line = line + file.map_or(0, |name| source::offset(&mut additions.sources, name));
            let fault = match site.fault {
                Fault::Index { array, axis } => {
                    Fault::Index { array: arrays[array.0 as usize], axis }
                }
                Fault::Assertion(text) => Fault::Assertion(TextId(first_text + text.0)),
                Fault::Pair { text, is_reversed } => {
                    Fault::Pair { text: TextId(first_text + text.0), is_reversed }
                }
                Fault::OutOfFuel => Fault::OutOfFuel,
            };
            shared.sites.push(TrapSite { line, caller, body: shared.body, fault, ..site });
        }
        first_site
    }
}

impl Linked {
    /// The object's routine, with its new numbers.
    fn copy(self) -> Routine {
        let (mut routine, base) = (self.object.code().entry().clone(), self.last_label);
        routine.labels = routine.labels.iter().map(|(it, &at)| (Label(base + it.0), at)).collect();
        for step in &mut routine.steps {
            step.array_mut().into_iter().for_each(|id| *id = self.arrays[id.0 as usize]);
            match step {
                Step::Check { site, .. } | Step::Assert { site, .. } => *site += self.first_site,
                Step::Branch { to: label, .. }
                | Step::Jump(label)
                | Step::Label(label)
                | Step::Head(label, _)
                | Step::Repeat(label) => label.0 += base,
                Step::Call(call) => call.routine = self.callees[call.routine],
                Step::Invoke(_) | Step::Command(_) => unreachable!("a library's code has neither"),
                _ => {}
            }
        }
        Routine { linked: Some(self), ..routine }
    }
}
