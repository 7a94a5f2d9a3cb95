//! Bodies for an `extern fn`.

use std::fmt::Write;

use super::mutants::{mutant, pieces};
use super::{check, scripts};
use crate::assembly::disassemble;
use crate::lower::flatten::flatten_chunk;
use crate::lower::{PackedChunk, Settings, lower_chunk};
use crate::plan::{Formulas, Traits};
use crate::program::{ArrayId, ExternId, Passing, Role};
use crate::script::bodies::{BodyCompiler, Mode, Refusal};
use crate::{Program, Verified, VerifiedChunk, verify};

/// Scripts, each followed by bodies for its last table, on lines that start with `>`.
const BODIES: &str = include_str!("bodies.txt");

fn cases() -> impl Iterator<Item = (&'static str, Verified, Vec<&'static str>)> {
    scripts(BODIES).map(|case| {
        let mut parts = case.trim_end().split("\n>");
        let script = check(parts.next().unwrap()).unwrap().0;
        (case, script, parts.map(str::trim).collect())
    })
}

/// The chunk, if the script calls the table.
fn compile(script: &Verified, texts: &[&str]) -> Result<Option<VerifiedChunk>, Refusal> {
    let compiler = BodyCompiler::new(script)?;
    if !script.externs.is_empty() {
        return compiler.compile(script, ExternId(0), texts, Mode::Source).map(|it| Some(it.0));
    }
    let table = script.arrays.iter().rposition(|array| array.role == Role::Table).unwrap();
    compiler.check(script, ArrayId(table as u32), texts, Mode::Source).map(|_| None)
}

fn listing(program: &Program) -> String {
    let mut named = Program::clone(program);
    for (index, id) in program.exports.iter().enumerate() {
        named.functions[id.0 as usize].name = format!("body{index}");
    }
    disassemble(&named) + "\n"
}

#[test]
fn code_and_mistakes() {
    let mut all = String::new();
    for (case, script, texts) in cases() {
        writeln!(all, "{case}{}", "·".repeat(40)).unwrap();
        match compile(&script, &texts) {
            Ok(chunk) => all.extend([&*script, &*chunk.unwrap()].map(listing)),
            Err(Refusal::Mistakes(mistakes)) => {
                for (index, errors) in mistakes {
                    let name = format!("f[{index}]");
                    all.extend(errors.iter().map(|it| it.render(&name, texts[index]) + "\n\n"));
                }
            }
            Err(other) => panic!("{other:?}"),
        }
        writeln!(all, "{}", "═".repeat(80)).unwrap();
    }
    insta::assert_snapshot!(all);
}

#[test]
fn mutant_bodies_are_refused_with_a_place_or_verify() {
    let mut random = fastrand::Rng::with_seed(2);
    let everything = pieces(BODIES);
    for (_, script, texts) in cases() {
        for _ in 0..300 {
            let original = random.choice(&texts).filter(|text| !text.is_empty()).unwrap_or(&"1");
            let text = mutant(&mut random, &pieces(original), &everything);
            // With two bodies, what the verifier refuses would show as crowding.
            match compile(&script, &[&text, &text]) {
                Ok(_) => {}
                Err(Refusal::Mistakes(mistakes)) => {
                    assert_eq!(mistakes.len(), 2, "{text}");
                    assert_eq!(mistakes[0].1, mistakes[1].1, "{text}");
                    assert!(mistakes[0].1.iter().all(|it| text.get(it.span.clone()).is_some()));
                }
                Err(other) => panic!("{other:?}, from: {text}"),
            }
        }
    }
}

/// As a file could hold.
#[test]
fn a_scope_or_extern_that_lies_does_no_harm() {
    let mut random = fastrand::Rng::with_seed(3);
    let (everything, mut noticed) = (pieces(BODIES), 0);
    for (_, script, texts) in cases().filter(|case| !case.1.externs.is_empty()) {
        for _ in 0..200 {
            let mut lying = Program::clone(&script);
            match random.choice(&mut lying.externs[0].arrays) {
                Some(given) if random.bool() => {
                    given.array.0 = random.u32(..script.arrays.len() as u32);
                    given.passing = random.choice(Passing::ALL).unwrap();
                }
                _ => lying.scope = mutant(&mut random, &pieces(&script.scope), &everything),
            }
            let outcome = compile(&verify(lying).unwrap(), &texts);
            noticed += usize::from(matches!(outcome, Err(Refusal::Scope(_))));
        }
    }
    assert!(noticed > 100, "{noticed}");
}

#[test]
fn limits_hold_for_each_body_alone() {
    let script = check("extern fn f[m]() -> f32; let _ = f[0]()").unwrap().0;
    let [large, other, too_large] =
        [60_000, 60_001, 70_000].map(|len| format!("{{ var t: f32[{len}]; return t[0] }}"));
    assert_eq!(compile(&script, &[&large, &large]).unwrap().unwrap().arrays.len(), 2);
    assert!(matches!(compile(&script, &[&large, &other]), Err(Refusal::Crowded)));
    let refusal = compile(&script, &["1", &too_large]).unwrap_err();
    assert!(matches!(&refusal, Refusal::Mistakes(found) if found[0].0 == 1), "{refusal:?}");
}

#[test]
fn a_block_body_is_checked_for_races() {
    let source = "extern fn f[m](h: i32[len], p: i32[count], k: i32)
        inout h: i32[n]; in p: i32[n]; parallel i in 0..n { f[0](h, p, i) }";
    let script = check(source).unwrap().0;
    for racy in ["{ h[p[k]] = h[p[k]] + 1 }", "{ h[0] *= 2 }"] {
        let Err(Refusal::Mistakes(found)) = compile(&script, &["{ h[k] *= 2 }", racy]) else {
            panic!("{racy} is accepted");
        };
        let [(1, errors)] = &found[..] else { panic!("{found:?}") };
        assert!(errors[0].message.starts_with("race:"), "{errors:?}");
    }
}

#[test]
fn a_long_formula_takes_no_stack() {
    let script = check("extern fn f(x: f32) -> f32; let _ = f(0)").unwrap().0;
    let plain = ["x"; 30_000].join(" - ");
    let chunk = compile(&script, &[&plain, &format!("{{ return {plain} }}")]).unwrap().unwrap();
    assert!(chunk.exports.iter().map(|&id| chunk[id].code.len()).eq([30_000; 2]));
}

#[test]
fn a_packed_body_is_lowered_as_any_other_is() {
    let source = "extern fn f[m](a: f32, k: i32) -> f32; let _ = f[0](1, 3)";
    let script = check(source).unwrap().0;
    for bodies in [
        ["a", "2", "tan(a) / exp(a * 0.1)"],
        ["sqrt(a)", "where(f64(a) > 0.1, log(a), f32(k << 1))", "-a"],
    ] {
        let chunk = compile(&script, &bodies).unwrap().unwrap();
        assert!(chunk.functions.iter().all(Formulas::can_hold));
        let packed = PackedChunk::new(chunk.clone());
        for (fuel, fast_math) in [(None, false), (Some(5), true), (Some(u64::MAX), false)] {
            let settings = Settings { fuel, fast_math, ..Settings::default() };
            let (unpacked, mut traits) = (lower_chunk(&packed, settings, &[]), Traits::default());
            let flattened = flatten_chunk(&chunk, &[0, 1, 2], settings);
            for (index, code) in flattened.bodies.iter().enumerate() {
                assert_eq!(unpacked.with_code(index, |it| format!("{it:?}")), format!("{code:?}"));
                traits = traits.with(code.traits);
            }
            assert_eq!(unpacked.traits, traits);
        }
    }
}

#[test]
fn a_formula_with_a_protected_division_is_packed() {
    let source = "fn over(a: f32, b: f32) -> f32 { if b == 0 { return 1 }; return a / b }
        extern fn f[m](a: f32) -> f32; let _ = f[0](1)";
    let bodies = ["over(a, a - 1) * a", "if a > 0 { log(a) } else { 0 }"];
    let chunk = compile(&check(source).unwrap().0, &bodies).unwrap().unwrap();
    let (mut program, _) = chunk.into_parts();
    crate::optimise::optimise_formulas(&mut program);
    assert!(
        program.exports.iter().all(|&id| Formulas::can_hold(&program[id])),
        "{}",
        disassemble(&program)
    );
}
