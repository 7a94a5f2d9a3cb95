//! Library functions, each lowered once on its own, and copied into the code that reaches it.
//!
//! An object numbers its arrays, sites, labels and callees by itself, so it is the same whatever
//! script calls it. Linking copies its steps with the numbers of their new home. The GPU tiers
//! look behind the copy, to translate each object just once.

use std::any::Any;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use rustc_hash::FxHashMap;

use super::flatten::Flattener;
use super::{Code, Fault, Label, Module, Routine, Site, Step};
use crate::Program;
use crate::library::{Import, Library};
use crate::lower::{Settings, lower_import};
use crate::program::{Array, ArrayId, FunctionId, TextId};
use crate::{source, stack};

/// The settings for which a library keeps its objects.
const KEPT_SETTINGS: usize = 4;
const KEPT_TRANSLATIONS: usize = 8;

#[derive(Debug)]
pub struct Object {
    /// Its one body is the function, after an empty routine for each callee.
    pub module: Module,
    /// The library's id for each of the module's arrays.
    arrays: Vec<ArrayId>,
    /// Weak, since a callee is often in the library that keeps this.
    callees: Vec<(Weak<Library>, FunctionId)>,
    /// The newest comes first.
    translations: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

/// What a routine is a copy of, and what the object's numbers have become in it.
#[derive(Clone, Debug)]
pub struct Linked {
    pub object: Arc<Object>,
    pub first_site: u32,
    /// The label before its first.
    pub last_label: u32,
    pub arrays: Vec<ArrayId>,
    /// Positions in [`Code::routines`].
    pub callees: Vec<usize>,
}

impl Object {
    pub(crate) fn new(module: Module, arrays: Vec<ArrayId>, callees: &[Import]) -> Self {
        let callees = callees.iter().map(|it| (Arc::downgrade(&it.library), it.function));
        Self { module, arrays, callees: callees.collect(), translations: Mutex::default() }
    }

    /// What a tier has made of it that `fits`, or else makes now.
    pub fn translation<T: Any + Send + Sync>(
        &self,
        fits: impl Fn(&T) -> bool,
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        let kept = || self.translations.lock().unwrap_or_else(PoisonError::into_inner);
        let known = kept().iter().filter_map(|it| it.clone().downcast().ok()).find(|it| fits(it));
        known.unwrap_or_else(|| {
            let (made, mut kept) = (Arc::new(make()), kept());
            kept.truncate(KEPT_TRANSLATIONS - 1);
            kept.insert(0, made.clone());
            made
        })
    }

    pub fn code(&self) -> &Code {
        &self.module.bodies[0]
    }
}

type Shelf = Arc<[OnceLock<Arc<Object>>]>;

/// A library's objects, by settings and function. The settings used last come last.
#[derive(Default)]
pub struct Objects(Mutex<Vec<(Settings, Shelf)>>);

impl Import {
    /// The function's object, which is made if it is new.
    pub(crate) fn object(&self, settings: Settings, make: impl FnOnce() -> Object) -> Arc<Object> {
        let mut kept = self.library.objects.0.lock().unwrap_or_else(PoisonError::into_inner);
        let shelf = match kept.iter().position(|(other, _)| *other == settings) {
            Some(at) => kept.remove(at).1,
            None => self.library.functions.iter().map(|_| OnceLock::new()).collect(),
        };
        if kept.len() == KEPT_SETTINGS {
            kept.remove(0);
        }
        kept.push((settings, shelf.clone()));
        drop(kept);
        shelf[self.function.0 as usize].get_or_init(|| Arc::new(make())).clone()
    }
}

/// What a module has beyond its program's own arrays, texts and sources.
#[derive(Default)]
pub(super) struct Additions {
    pub arrays: Vec<Array>,
    pub texts: Vec<String>,
    /// With the program's.
    pub sources: Vec<String>,
    /// One of each that has been met.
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
    pub fn link(&mut self, import: &Import) -> usize {
        let (library, function) = (self.shared.additions.number(&import.library), import.function);
        if let Some(&routine) = self.draft.linked.get(&(library, function)) {
            return routine;
        }
        let import = Import { library: self.shared.additions.libraries[library].clone(), function };
        let object = lower_import(&import, self.shared.settings);
        let callees = object.callees.iter().map(|(library, function)| {
            let library = library.upgrade().expect("a library keeps those that it calls");
            stack::with_room(|| self.link(&Import { library, function: *function }))
        });
        let callees = callees.collect();

        let (program, additions) = (self.shared.program, &mut self.shared.additions);
        let arrays: Vec<_> =
            object.arrays.iter().map(|&id| additions.adopt(program, library, id)).collect();
        for access in &object.code().arrays {
            self.draft.access(arrays[access.array.0 as usize], access.is_written);
        }
        let first_site = self.adopt_sites(&object.module, &arrays);
        let last_label = self.draft.labels;
        self.draft.labels += object.code().entry().labels.keys().map(|it| it.0).max().unwrap_or(0);
        let routine = Linked { object, first_site, last_label, arrays, callees }.copy();
        let routines = &mut self.draft.code.routines;
        routines.push(routine);
        self.draft.linked.insert((library, function), routines.len() - 1);
        routines.len() - 1
    }

    /// Gives the number of the first.
    fn adopt_sites(&mut self, object: &Module, arrays: &[ArrayId]) -> u32 {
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
                Fault::OutOfFuel => Fault::OutOfFuel,
            };
            shared.sites.push(Site { line, body: shared.body, fault, ..site });
        }
        first_site
    }
}

impl Linked {
    /// The object's routine, with its new numbers.
    fn copy(self) -> Routine {
        let (mut routine, base) = (self.object.code().entry().clone(), self.last_label);
        routine.labels = routine.labels.iter().map(|(it, &at)| (Label(base + it.0), at)).collect();
        let array = |id: &mut ArrayId| *id = self.arrays[id.0 as usize];
        for step in &mut routine.steps {
            match step {
                Step::Compute { .. } | Step::Leader { .. } => {}
                Step::Read { place, .. }
                | Step::Write { place, .. }
                | Step::Update { place, .. } => array(&mut place.array),
                Step::Clear(id) => array(id),
                Step::Check { site, .. } | Step::Assert { site, .. } => *site += self.first_site,
                Step::Branch { to: label, .. }
                | Step::Jump(label)
                | Step::Label(label)
                | Step::Head(label, _)
                | Step::Repeat(label) => label.0 += base,
                Step::Call(call) => call.routine = self.callees[call.routine],
                Step::Invoke(_) | Step::Command(_) => unreachable!("a library's code has neither"),
            }
        }
        Routine { linked: Some(self), ..routine }
    }
}
