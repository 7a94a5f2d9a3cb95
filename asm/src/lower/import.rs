//! Lowers a library's function on its own.

use std::sync::{Arc, OnceLock};

use gpuvm_kernel::Op;

use super::flatten::flatten_object;
use super::{Settings, checked, expand_and_optimise};
use crate::cache::{SideTable, get_or_compute};
use crate::plan::Object;
use crate::program::library::{Import, Library};
use crate::program::{ArrayId, FunctionId, Instr, Operand};
use crate::{Program, link};

/// The object of each of a library's functions, once it has been lowered.
type Objects = Arc<[OnceLock<Arc<Object>>]>;

/// For each library, its objects for the settings that were used last, the latest at the end.
static OBJECTS: SideTable<Library, Vec<(Settings, Objects)>> = SideTable::new();
const CACHED_SETTINGS: usize = 4;

/// The result is cached, so only the first call for a function takes any time.
pub fn lower_import(import: &Import, settings: Settings) -> Arc<Object> {
    // The fuel is passed in, so only its type matters. A library's arrays have fixed sizes.
    let fuel = settings.fuel.map(|fuel| if fuel > u32::MAX.into() { u64::MAX } else { 0 });
    let settings = Settings { fuel, fast_math: settings.fast_math, ..Settings::default() };
    let lower = || {
        let (mut program, arrays) = alone(import);
        // A library was optimised when it was made, so only its accesses have anything to gain.
        if !arrays.is_empty() {
            program = expand_and_optimise(&program, settings);
        }
        Arc::new(Object::new(checked(flatten_object(&program, settings)), arrays, &program.imports))
    };
    get_or_compute(&objects(&import.library, settings)[import.function.0 as usize], lower).clone()
}

fn objects(library: &Arc<Library>, settings: Settings) -> Objects {
    OBJECTS.with(library, |cached| {
        let objects = match cached.iter().position(|(other, _)| *other == settings) {
            Some(at) => cached.remove(at).1,
            None => library.functions.iter().map(|_| OnceLock::new()).collect(),
        };
        if cached.len() == CACHED_SETTINGS {
            cached.remove(0);
        }
        cached.push((settings, objects.clone()));
        objects
    })
}

/// A chunk of just this function, and the library's id for each of its arrays.
fn alone(import: &Import) -> (Program, Vec<ArrayId>) {
    let (mut program, mut arrays) = (Program::default(), Vec::new());
    let mut function = link::copy(import, &mut program, |id| {
        ArrayId(arrays.iter().position(|&other| other == id).unwrap_or_else(|| {
            arrays.push(id);
            arrays.len() - 1
        }) as u32)
    });
    program.arrays = arrays.iter().map(|&id| import.library[id].clone()).collect();
    // An object has no uniforms.
    for instr in function.code.iter_mut().filter(|instr| instr.op == Op::Dim) {
        if let [Operand::Array(id), Operand::Const(axis)] = instr.operands[..] {
            let size = program[id].sizes[axis.bits as usize].fixed().expect("the sizes are fixed");
            *instr = Instr::new(
                Op::Mov,
                [instr.results[0]],
                [Operand::constant(size as i32)],
                instr.line,
            );
        }
    }
    (program.functions, program.exports) = (vec![function], vec![FunctionId(0)]);
    (program, arrays)
}
