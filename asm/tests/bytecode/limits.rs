//! The limits that take too much text for `cases/`, each from both sides.

use gpuvm_asm::assembly::assemble;
use gpuvm_asm::program::limits::*;

use crate::{assembled, check_round_trips};

/// The instructions of a function that many stages call.
const LONG: usize = 4096;
const TOO_MANY_COPIES: &str =
    "the stages may reach at most 8388608 instructions through calls, each stage counted apart";

fn check(limit: usize, message: &str, source: impl Fn(usize) -> String) {
    check_round_trips(&assembled(&source(limit)));
    assert_eq!(assemble("test.gasm", &source(limit + 1)).unwrap_err().message, message);
}

fn nested(depth: usize, inside: &str) -> String {
    format!("{}{inside}{}", "if true\n".repeat(depth), "end\n".repeat(depth))
}

#[test]
fn blocks_and_calls_are_counted_together() {
    let message = "blocks and calls may nest at most 1024 deep";
    check(MAX_NESTING, message, |depth| format!("fn main()\n{}", nested(depth, "")));
    check(MAX_NESTING, message, |depth| {
        format!("fn f()\n{}fn main()\n{}", nested(depth - 101, ""), nested(100, "call f()\n"))
    });
}

/// Each function calls the one before twice, which would never finish if calls were followed.
#[test]
fn call_depth() {
    check(MAX_CALL_DEPTH, "calls may nest at most 256 deep", |depth| {
        let callers: String =
            (1..depth).map(|n| format!("fn f{n}()\ncall f{0}()\ncall f{0}()\n", n - 1)).collect();
        format!("fn f0()\n{callers}fn main()\ncall f{}()", depth - 1)
    });
}

/// A library whose function `f` has this `code`, and then a `main` that may call it.
fn with_library(declarations: &str, code: &str) -> String {
    format!(".library\n{declarations}export fn f()\n{code}.end\nimport f from 0\n")
}

#[test]
fn a_library_counts_towards_its_caller_s_limits() {
    check(MAX_NESTING, "blocks and calls may nest at most 1024 deep", |depth| {
        with_library("", &nested(depth - 2, "")) + "fn main()\n" + &nested(1, "call f()\n")
    });
    check(MAX_CALL_DEPTH, "calls may nest at most 256 deep", |depth| {
        let chain: String = (2..depth).map(|n| format!("fn g{n}()\ncall g{}()\n", n - 1)).collect();
        let last = format!("call g{}()\n", depth - 1);
        with_library(&format!("fn g1()\n{chain}"), &last) + "fn main()\ncall f()"
    });
    let message = "a program and its libraries may have at most 4096 private arrays, of 262144 \
        bytes in all";
    check(MAX_PRIVATE_ARRAYS, message, |count| {
        with_library(&private_arrays(count - 1), "") + &private_arrays(1) + "fn main()"
    });
    check(MAX_COPIED_INSTRUCTIONS / LONG, TOO_MANY_COPIES, |stages| {
        let stages = "i = parallel 0..2\ncall f()\nend\n".repeat(stages);
        with_library("", &"x = mov 1\n".repeat(LONG)) + "fn main()\n" + &stages
    });
}

#[test]
fn libraries_in_a_text() {
    check(MAX_LIBRARIES, "a file may hold at most 256 libraries", |count| {
        ".library\n.end\n".repeat(count) + "fn main()"
    });
}

#[test]
fn long_tokens_take_no_stack() {
    let long = "a".repeat(100_000);
    let number = "0".repeat(100_000);
    assembled(&format!("# {long}\nfn main()\n{long} = mov 0.{number}\n`é{long}` = mov {number}"));
    assembled(&format!("fn main()\nassert true, \"{long}\""));
}

fn private_arrays(count: usize) -> String {
    (0..count).map(|n| format!("private p{n}: f32\n")).collect()
}

#[test]
fn private_array_count() {
    check(MAX_PRIVATE_ARRAYS, "a program may have at most 4096 private arrays", |count| {
        format!("{}fn main()\nclear p{1}\nstore p{1}, 1", private_arrays(count), count - 1)
    });
}

#[test]
fn private_arrays_are_told_apart_however_many_there_are() {
    let source = private_arrays(200) + "fn main()\nclear p1\nclear p65\nstore p129, 1";
    let error = assemble("test.gasm", &source).unwrap_err();
    assert!(error.message.starts_with("this uses the private array `p129`"), "{error:?}");
}

#[test]
fn print_values() {
    check(MAX_PRINT_VALUES, "at most 64 values can be shown", |count| {
        format!("fn main()\nprint \"{}\"{}", "{}".repeat(count), ", 1".repeat(count))
    });
}

#[test]
fn print_bytes() {
    check(MAX_PRINT_BYTES, "a printed text may have at most 16384 bytes", |bytes| {
        format!("fn main()\nprint \"{}\"", "a".repeat(bytes))
    });
}

/// A stage counts a function once, however often it calls it, and top-level code counts nothing.
#[test]
fn copied_instructions() {
    check(MAX_COPIED_INSTRUCTIONS / LONG, TOO_MANY_COPIES, |stages| {
        let stage = "i = parallel 0..2\nif true\nend\ncall g()\ncall g()\nend\ncall g()\n";
        let long = "x = mov 1\n".repeat(LONG - 1);
        format!("fn f()\n{long}fn g()\ncall f()\nfn main()\n{}", stage.repeat(stages))
    });
}

#[test]
fn collectives_and_pushes_are_counted_together() {
    let message =
        "there may be at most 1024 scans, sorts, searches and lists that a stage pushes to";
    check(MAX_COLLECTIVES, message, |count| {
        let head =
            "out a: i32[2]\nscratch n: i32\nfn f()\npush n, 1\nfn main()\nlist a, n\nsort a, 2\n";
        head.to_owned() + &"i = parallel 0..2\ncall f()\npush n, 2\nend\n".repeat(count - 1)
    });
}
