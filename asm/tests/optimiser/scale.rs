//! Large and hostile programs, which must neither blow up nor overflow the stack.

use std::fmt::Write;

use fastrand::Rng;
use gpuvm_asm::program::limits::MAX_NESTING;
use gpuvm_asm::{Program, verify};

use crate::evaluate::evaluate;
use crate::{optimised, parse};

fn lines(count: usize, mut line: impl FnMut(usize) -> String) -> String {
    (0..count).map(|index| line(index) + "\n").collect()
}

/// The length of the optimised program, which must be valid.
fn optimised_length(source: &str) -> usize {
    let program = verify(optimised(source)).unwrap();
    program.functions.iter().map(|function| function.code.len()).sum()
}

#[test]
fn functions_that_each_call_the_last_twice_stay_small() {
    let double = |k: usize| {
        format!("fn f{}(v: f32) -> f32\nv = call f{k}(v)\nv = call f{k}(v)\nreturn v", k + 1)
    };
    let source = format!(
        "out y: f32\nfn f0(v: f32) -> f32\nv = cos v\nreturn v\n{}\
         fn main()\nv = load y\nv = call f40(v)\nstore y, v",
        lines(40, double)
    );
    assert!(optimised_length(&source) < 1000);
}

#[test]
fn a_long_chain_stays_one_instruction_a_link() {
    let chain = lines(20_000, |k| format!("v = add v, {k}.5\nv = sqrt v"));
    let source = format!("out y: f32\nfn main()\nv = load y\n{chain}store y, v");
    assert_eq!(optimised_length(&source), 40_002);
}

#[test]
fn a_long_chain_of_facts_is_searched_only_so_far() {
    let link = |k| {
        format!(
            "a = load x[{k}]\nv = min v, a\nv = max v, w\nw = sub v, a\nc = lt w, v\nassert c, \"\""
        )
    };
    let source = format!("in x: i32[9999]\nfn main()\nv = mov 9\nw = mov 0\n{}", lines(2000, link));
    assert!(optimised_length(&source) <= 12_000);
}

#[test]
fn nesting_at_the_limit_does_not_pass_it() {
    let exits = lines(3, |k| format!("c = eq v, {k}\nif c\nreturn\nend\nprint \"{k}\""));
    let depth = MAX_NESTING - 2;
    let source = format!(
        "param p: i32\nfn f(v: i32)\n{exits}fn main()\nv = load p\n{}call f(v)\n{}",
        lines(depth, |k| format!("i{k} = for 0..v")),
        "end\n".repeat(depth)
    );
    assert!(verify(parse(&source)).is_ok());
    assert!(optimised_length(&source) > 2 * depth);
}

/// The most registers that are live at once in code with no loop but a stage.
fn peak_live(program: &Program) -> usize {
    let mut live = std::collections::HashSet::new();
    let after_each = program.functions[0].code.iter().rev().map(|instr| {
        live.retain(|reg| !instr.results.contains(reg));
        live.extend(instr.reads());
        live.len()
    });
    after_each.max().unwrap()
}

/// A union of 300 boxes, whose sides are `steps` operations from `x` or `y` and often shared.
fn boxes(steps: usize) -> String {
    let mut rng = Rng::with_seed(1);
    let mut source = "out image: f32[4, 4]\nfn main()\ni, j = parallel 0..4, 0..4\n\
        x = to_f32 i\ny = to_f32 j\nx = sqrt x\ny = sqrt y\nunion = mov inf\n"
        .to_string();
    for index in 0..300 {
        source += "box = mov -inf\n";
        for (axis, side) in [("x", rng.usize(..100)), ("y", index / 20)] {
            writeln!(source, "side = add {axis}, {side}.5").unwrap();
            source += &"side = mul side, 1.1\n".repeat(steps - 1);
            writeln!(source, "box = max box, side\nbox = mul box, 0.{index}1").unwrap();
        }
        source += "union = min union, box\n";
    }
    source + "store image[i, j], union\nend"
}

#[test]
fn cheap_shared_values_are_computed_again() {
    let source = boxes(1);
    let program = verify(optimised(&source)).unwrap();
    assert!(peak_live(&program) <= 18, "{}", peak_live(&program));
    let run = |program: &Program| evaluate(program, |_| unreachable!());
    assert_eq!(run(&program), run(&parse(&source)));
}

#[test]
fn computing_again_adds_at_most_a_quarter() {
    let all_shared = (100 + 15) * 10 + 300 * 5;
    assert!(optimised_length(&boxes(10)) <= all_shared * 5 / 4);
}
