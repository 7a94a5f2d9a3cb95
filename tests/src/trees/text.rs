//! A tree and its text give the same bits.

use fastrand::Rng;
use gpuvm::{Array, Error, Inputs, Script, Value};

use super::random::{self, SHAPES, Shape};
use super::{CONSTANTS, INPUTS, Population, scale, score, script};
use crate::ensure;
use crate::harness::{Outcome, Suite, same};
use crate::target::Target;

const NAMES: [&str; INPUTS] = ["x0", "x1", "x2"];

pub fn register(suite: &mut Suite) {
    suite.add_on(Target::ALL, "trees/f32 trees match their text", |target| {
        let own = "fn pdiv(a: f32, b: f32) -> f32 { return where(abs(b) > 1e-6, a / b, 1) }
                   fn near(a: f32, b: f32) -> bool { return abs(a - b) < 1 }";
        let set = "+, -, *, /, **, %, pdiv, near, sin, exp, neg, <, mix";
        round_trip(target, "f32", own, set, |rng| float(rng) as f32)
    });
    suite.add_on(Target::NATIVE, "trees/f64 trees match their text", |target| {
        round_trip(target, "f64", "", "+, -, *, /, pow, tanh, log, neg, >=, fma, max", float)
    });
    suite.add_on(Target::NATIVE, "trees/integer trees match their text", |target| {
        let set = "+, -, *, &, |, ^, <<, >>, ~, neg, ==, min, abs";
        round_trip(target, "i32", "", set, |rng| rng.i32(..) >> rng.u32(..32))?;
        round_trip(target, "u64", "", set, |rng| rng.u64(..) >> rng.u32(..64))
    });
    suite.add("trees/literals are numbered, and keep a formula's bits", literals);
    suite.add("trees/what cannot be encoded or decoded is refused", refusals);
}

fn float(rng: &mut Rng) -> f64 {
    let special = [0.0, -0.0, 2.0, 3.0, 4.0, -1.0, 0.1, 1e-40, 1e30, f64::NEG_INFINITY, f64::NAN];
    special.get(rng.usize(..40)).copied().unwrap_or_else(|| rng.f64() * 4.0 - 1.0)
}

fn round_trip<T: Value + std::fmt::Debug>(
    target: Target,
    ty: &str,
    own: &str,
    set: &str,
    value: fn(&mut Rng) -> T,
) -> Outcome {
    let (options, mut rng) = (target.options()?, Rng::with_seed(5));
    let trees = script(ty, &format!("{own}\nprimitives P = [{set}]"), "TREE")?;
    let set = Script::assemble(
        "again.gasm",
        &Script::from_bytes("again.gvm", &trees.to_bytes())?.disassemble(),
    )?
    .primitives("P")?;
    let arities = Vec::from_iter(set.arities());
    let small = (0..30 * scale(target)).map(|at| (1 + at % 12, Shape::Random));
    let sizes = small.chain(SHAPES.map(|shape| (if target.emulated { 40 } else { 1024 }, shape)));
    let tokens = sizes
        .map(|(nodes, shape)| random::tree(&mut rng, &arities, INPUTS + CONSTANTS, nodes, shape));
    let arrays @ [code, constants, x] =
        &Population::new(tokens.collect(), 5, || value(&mut rng)).arrays()?;
    let texts = set.decode(code, Some(constants), &NAMES)?;

    let source = format!(
        "in x: {ty}[n, 3]; {own}
         extern fn f[m](x0: {ty}, x1: {ty}, x2: {ty}) -> {ty}
         out y: {ty}[m, n]
         parallel k in 0..m, i in 0..n {{ y[k, i] = f[k](x[i, 0], x[i, 1], x[i, 2]) }}"
    );
    let host = Script::compile("bodies.gs", &source)?;
    let bodies = host.bodies("f", &texts)?;
    let outputs = host.run(&Inputs::new().with("x", x).with_bodies("f", &bodies), &options)?;
    let (new_code, new_constants) = set.encode(&texts, &NAMES)?;
    let again = score(&trees, &[new_code, new_constants, x.clone()], &options)?;

    // In Rust's text for a float, only a NaN's sign and payload are lost.
    let rows = |y: &Array| {
        Vec::from_iter(y.as_slice::<T>().expect("it is `ty`").chunks(5).map(|it| format!("{it:?}")))
    };
    let expected = rows(&score(&trees, arrays, &options)?);
    for (how, found) in
        [("as a body", rows(outputs.get("y").expect("it is declared"))), ("encoded", rows(&again))]
    {
        for ((text, found), expected) in texts.iter().zip(found).zip(&expected) {
            ensure!(found == *expected, "{text} {how} gives {found}, but the tree {expected}");
        }
    }
    Ok(())
}

fn literals() -> Outcome {
    let set = script("f32", "primitives P = [+, *, **, neg]", "TREE")?.primitives("P")?;
    let inputs = ["a", "b c"];
    for (text, tokens, values, back) in [
        (
            "2 * a + -0.5 * `b c`",
            &[0, 1, 6, 4, 1, 7, 5][..],
            &[2.0f32, -0.5][..],
            "2.0 * a + -0.5 * `b c`",
        ),
        ("-(a^2)", &[3, 2, 4, 6], &[2.0], "-a ** 2.0"),
        ("(1 + 2) * a", &[1, 0, 6, 7, 4], &[1.0, 2.0], "(1.0 + 2.0) * a"),
        // The set has no `/`, and needs none here.
        ("a * (1 / 4)", &[1, 4, 6], &[0.25], "a * 0.25"),
        // In `f32`, the sum is 0.70000005.
        ("0.1 + 0.6", &[6], &[0.7], "0.7"),
        ("f32(0.1) + 0.6", &[0, 6, 7], &[0.1, 0.6], "f32(0.1) + 0.6"),
        (
            "{ let s = a + pi; return s * s }",
            &[1, 0, 4, 6, 0, 4, 7],
            &[std::f32::consts::PI; 2],
            "(a + 3.1415927) * (a + 3.1415927)",
        ),
    ] {
        let (code, constants) = set.encode(&[text], &inputs)?;
        same((text, code.as_slice(), constants.as_slice()), (text, Some(tokens), Some(values)))?;
        same(set.decode(&code, Some(&constants), &inputs)?, vec![back.to_owned()])?;
    }
    Ok(())
}

fn refusals() -> Outcome {
    let source = "in x: f32[d]; in code: i8[3]; in c: f32[1]; out y: f32
                  primitives P = [+, sin]; y = interpret(P, code, x, c)";
    let script = Script::compile("fixed.gs", source)?;
    let set = script.primitives("P")?;
    let says = |outcome: Result<(), Error>, cause: &str| {
        let error = outcome.err().map(|it| it.to_string());
        ensure!(
            error.as_ref().is_some_and(|it| it.contains(cause)),
            "{error:?} does not say: {cause}"
        );
        Ok(())
    };
    let doubling =
        String::from_iter((0..99).map(|at| format!("let t{} = t{at} + t{at}; ", at + 1)));
    for (text, cause) in [
        ("a * b", "in texts[1]: `P` has no primitive `*`"),
        ("-a", "has no primitive `neg`"),
        ("cos(a)", "has no primitive `cos`"),
        ("sin(a, b)", "`sin` takes 1 argument, not 2"),
        ("a + z", "`z` is not one of the inputs"),
        ("a +", "texts[1]:1:"),
        ("a[0]", "a tree cannot hold this"),
        ("{ var t = a; return t }", "may hold only `let`s"),
        (&format!("{{ let t0 = a; {doubling}return t99 }}"), "at most 8192 nodes"),
        ("a + a + a", "`texts[1]` has 5 nodes, but the script takes 3 at most"),
        ("1 + 2", "`texts[1]` has 2 constants"),
    ] {
        says(set.encode(&["a", text], &["a", "b"]).map(drop), cause)?;
    }
    let many = Vec::from_iter((0..200).map(|at| format!("v{at}")));
    says(set.encode(&["v150"], &many).map(drop), "needs the token 152, which is no `i8`")?;
    says(set.encode(&["a"], &["a", "a"]).map(drop), "two inputs are called `a`")?;
    let two_inputs = Script::compile("fixed.gs", &source.replace("[d]", "[2]"))?.primitives("P")?;
    says(two_inputs.encode(&["a"], &["a"]).map(drop), "2 inputs")?;
    says(script.primitives("Q").map(drop), "the script has `P`")?;
    let decode = |tokens: &[i8]| set.decode(&Array::new(&[2, 2], tokens)?, None, &["a"]).map(drop);
    says(decode(&[2, 9, 1, 3]), "row 1 of `code` has a bad token at position 1")?;
    says(decode(&[0, 2, 2, 2]), "row 0 of `code` is unfinished at position 2")
}
