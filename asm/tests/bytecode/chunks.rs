//! Chunks of bodies, which are verified against their script.

use gpuvm_asm::assembly::parse;
use gpuvm_asm::optimise::optimise;
use gpuvm_asm::program::{ArrayId, ExternId, FunctionId};
use gpuvm_asm::{Program, verify, verify_bodies};

use crate::assembled;

const ARRAYS: &str = "const unused: i32 = 1\nout y: f32\nprivate mine: f32\ntable t: u32\n";
const BODY: &str = "fn body(x: f32) -> f32";

/// A chunk that exports each function whose name starts with `body`.
fn chunk(text: &str) -> Program {
    let mut chunk = parse("chunk", &format!("{ARRAYS}{text}")).unwrap();
    let bodies = (0..).zip(&chunk.functions).filter(|(_, it)| it.name.starts_with("body"));
    chunk.exports = bodies.map(|(id, _)| FunctionId(id)).collect();
    chunk
}

fn refusal(chunk: Program) -> Option<String> {
    let script = assembled(&format!("{ARRAYS}extern f(f32) -> f32 from t\nfn main()"));
    verify_bodies(&script, ExternId(0), chunk, (0..4).map(ArrayId).collect())
        .err()
        .map(|error| error.message)
}

#[test]
fn a_body_does_only_what_any_item_may() {
    let cases = [
        ("store y, x\nclear own\nstore own, x", None),
        ("i = parallel 0..1\nend", Some("`parallel` cannot stand in a body")),
        ("swap y, y", Some("`swap` cannot stand in a body")),
        ("shape y", Some("`shape` cannot stand in a body")),
        ("print \"\"", Some("`print` cannot stand in a body")),
        ("clear mine", Some("`mine` is private to the script")),
        ("store own, x", Some("this function uses the private array `own` with no `clear`")),
        ("store y, 1\nbreak", Some("`break` needs a loop around it")),
    ];
    for (code, expected) in cases {
        let chunk = chunk(&format!("private own: f32\n{BODY}\n{code}\nreturn x"));
        assert_eq!(refusal(chunk).as_deref(), expected, "{code}");
    }
}

#[test]
fn a_chunk_must_fit_its_script() {
    let good = || chunk(&format!("{BODY}\nreturn x"));
    let changed = |change: fn(&mut Program)| {
        let mut chunk = good();
        change(&mut chunk);
        chunk
    };
    let cases = [
        (changed(|it| it.exports.clear()), "a chunk must have a body"),
        (changed(|it| it.exports[0].0 = 1), "there is no function 1"),
        (changed(|it| it.arrays.swap(0, 1)), "a chunk's arrays must start with the script's"),
        (chunk("scratch s: f32\nfn body()"), "a chunk's own arrays must be private"),
        (chunk("extern f() from t\nfn body()"), "a chunk can have no externs"),
        (chunk("private p: f32[n]\nfn body()"), "the sizes of a `private` array must be fixed"),
        (chunk("fn body() -> f32"), "its params and results are not those of the extern `f`"),
        (chunk("fn body(x: f32)"), "its params and results are not those of the extern `f`"),
    ];
    for (chunk, expected) in cases {
        assert_eq!(refusal(chunk).as_deref(), Some(expected));
    }
    assert_eq!(verify(good()).unwrap_err().message, "a script can have no exports");
}

/// It could reach itself that way.
#[test]
fn a_body_invokes_nothing() {
    let mut chunk = chunk(&format!("extern g() from t\n{BODY}\ninvoke g, 0\nreturn x"));
    chunk.externs.clear();
    assert_eq!(refusal(chunk).as_deref(), Some("`invoke` cannot stand in a body"));
}

#[test]
fn the_optimiser_keeps_exports_and_arrays() {
    let mut chunk = chunk(&format!(
        "fn half(x: f32) -> f32\nx = mul x, 0.5\nreturn x\n\
         {BODY}\nx = call half(x)\nreturn x\nfn idle()\nfn body2(x: f32) -> f32\nreturn 2"
    ));
    optimise(&mut chunk);
    let names: Vec<_> = chunk.exports.iter().map(|&id| chunk[id].name.as_str()).collect();
    assert_eq!((names, chunk.functions.len()), (vec!["body", "body2"], 2));
    assert_eq!(refusal(chunk), None);
}

#[test]
fn the_optimiser_takes_an_invoke_to_touch_any_array() {
    let code = "store y, 1\nunread = invoke f, 0\nv = load y\nv = add v, 1\nstore y, v";
    let script = assembled(&format!("{ARRAYS}extern f() -> f32 from t\nfn main()\n{code}"));
    let mut optimised = Program::clone(&script);
    optimise(&mut optimised);
    let ops: Vec<_> = optimised.functions[0].code.iter().map(|it| it.op.mnemonic()).collect();
    assert_eq!(ops, ["store", "invoke", "load", "add", "store"]);
    assert_eq!(optimised.arrays, script.arrays);
}
