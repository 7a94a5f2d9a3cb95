//! The rules for libraries and imports that no text can break.

use std::sync::Arc;

use gpuvm_asm::assembly::parse;
use gpuvm_asm::program::library::{Import, Library};
use gpuvm_asm::program::limits::MAX_LIBRARIES;
use gpuvm_asm::program::{ArrayId, ExternId, FunctionId, ImportId};
use gpuvm_asm::{Program, verify, verify_bodies};

use crate::assembled;

const LIBRARY: &str = ".library\nconst c: i32 = 1\nexport fn f()\nx = load c\nexport fn g()\n";
const SCRIPT: &str = "table t: u32\nextern e() from t\nfn main()";

fn program(source: &str) -> Program {
    Program::clone(&assembled(source))
}

fn library(name: &str) -> Arc<Library> {
    gpuvm_asm::verify_library(Program { source_name: name.into(), ..program(LIBRARY) }).unwrap()
}

#[test]
fn a_library_offers_its_own_functions_and_nothing_else() {
    let refusal = |change: fn(&mut Program)| {
        let mut library = program(LIBRARY);
        change(&mut library);
        gpuvm_asm::verify_library(library).err().unwrap().message
    };
    assert_eq!(refusal(|it| it.is_library = false), "this is a script, not a library");
    assert_eq!(refusal(|it| it.externs = program(SCRIPT).externs), "a library can have no externs");
    let disorder = "a library's exports must be its functions, in order";
    assert_eq!(refusal(|it| it.exports.reverse()), disorder);
    assert_eq!(refusal(|it| it.exports.push(FunctionId(2))), disorder);
}

#[test]
fn an_import_must_exist() {
    let refusal = |change: fn(&mut Program)| {
        let mut script = program(&format!("{LIBRARY}.end\nimport f from 0\nfn main()\ncall f()"));
        change(&mut script);
        verify(script).unwrap_err().message
    };
    let unknown = refusal(|it| it.imports[0].function = FunctionId(2));
    assert_eq!(unknown, "the library test.gasm has no function 2");
    let unlisted = refusal(|it| it.functions[0].code[0].operands[0] = ImportId(1).into());
    assert_eq!(unlisted, "there is no import 1");
}

#[test]
fn libraries_are_counted() {
    let using = |count: usize| {
        let uses = (0..count).map(|number| library(&format!("l{number}.gs"))).collect();
        verify(Program { uses, ..program(SCRIPT) }).map(drop).map_err(|error| error.message)
    };
    assert_eq!(using(MAX_LIBRARIES), Ok(()));
    assert_eq!(using(MAX_LIBRARIES + 1).unwrap_err(), "a program may reach at most 256 libraries");
}

#[test]
fn a_body_brings_no_table_of_its_own() {
    let mut chunk = parse("chunk", "table t: u32\nfn body()").unwrap();
    chunk.exports = vec![FunctionId(0)];
    chunk.imports = vec![Import { library: library("l.gs"), function: FunctionId(0) }];
    let error =
        verify_bodies(&assembled(SCRIPT), ExternId(0), chunk, vec![ArrayId(0)]).unwrap_err();
    assert_eq!(error.message, "the script lacks the table `c` of l.gs");
}
