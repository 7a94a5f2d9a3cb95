//! Integer literals in a formula for a float `extern fn`, which act as floats.

use fastrand::Rng;
use gpuvm::{Array, Inputs, Script};

use crate::ensure;
use crate::harness::{Outcome, Suite};
use crate::target::Target;

pub fn register(suite: &mut Suite) {
    suite.add_on(Target::ALL, "bodies/literals act as floats", known_values);
    suite.add_on(&[Target::CPU], "bodies/random formulas follow NumPy's rules", random_formulas);
}

const A: f32 = 1.5;
const B: f32 = -4.0;

/// The value of each formula, as the body of an `extern fn` whose floats are `ty`.
fn evaluate(target: Target, ty: &str, formulas: &[&str]) -> Outcome<Vec<f64>> {
    let source = format!(
        "const THREE = 3; const ROW: {ty}[3] = [10, 20, 30]
        fn half(n: i32) -> {ty} {{ return {ty}(n // 2) }}
        fn same(v: {ty}) -> {ty} {{ return v }}
        extern fn f[m](a: {ty}, b: {ty}, k: i32, big: i32, x: {ty}[3]) -> {ty}
        param a: {ty} = {A}; param b: {ty} = {B}; param k = 2; param big = 16777217
        out y: f64[m]
        parallel i in 0..m {{ y[i] = f64(f[i](a, b, k, big, ROW)) }}"
    );
    let script = Script::compile("literals.gs", &source)?;
    let bodies = script.bodies("f", formulas)?;
    let outputs = script.run(&Inputs::new().with_bodies("f", &bodies), &target.options()?)?;
    Ok(outputs.get("y").and_then(Array::as_slice).ok_or("`y` holds no f64s")?.to_vec())
}

fn known_values(target: Target) -> Outcome {
    let (inf, nan, power) = (f64::INFINITY, f64::NAN, 1.2157665459056929e19);
    let huge = format!("1{0} / 1{0} * a", "0".repeat(50));
    let product = ["k"; 40].join("*");
    // What Python and NumPy give when each literal is written with a point.
    let cases = [
        ("where(2^31 > 0, a, b)", 1.5),
        ("where(10^40 > 10^39, a, b)", 1.5),
        ("where(1e-50 > 0, a, b)", 1.5),
        ("a * where(a > 0, 3, 2)^40", 1.5 * power),
        ("where(where(a > 0, 3, 2)^21 > 0, a, b)", 1.5),
        ("(if a > 0 { 3 } else { 2 })^40", power),
        ("3^40", power),
        ("THREE^40", power),
        ("same(3^40)", power),
        ("1 // 0", inf),
        ("1 % 0", nan),
        ("a // where(a > 0, 0, 1)", inf),
        ("1 // where(a > 0, 0, 1)", inf),
        ("2^-1", 0.5),
        ("2^where(a > 0, -1, 1)", 0.5),
        ("0^-1", inf),
        ("1 / -0", -inf),
        ("abs(-3)^50", 7.178979876918526e23),
        ("max(2,3)^99", 1.7179250691067045e47),
        ("10^400", inf),
        ("10^40 / 10^39 * a", 15.0),
        ("2^64 - 2^63", 9.223372036854776e18),
        ("65536 * 65536 * 65536 * 65536", 1.8446744073709552e19),
        ("sign(2^63) + floor(2^31)", 2147483649.0),
        ("1e-50*a", 1.5e-50),
        ("1e999", inf),
        (&huge, 1.5),
        // With integer arguments.
        ("k^40", 1099511627776.0),
        ("3^(k * 20)", power),
        ("2^-k", 0.25),
        ("k * 100000 * 100000", 2e10),
        ("k // 0", inf),
        ("min(k, 2^32)", 2.0),
        ("where(k < 2^31, a, b)", 1.5),
        ("big % 2 + big * 3 % 2", 2.0),
        ("where(big == 16777216, a, b)", -4.0),
        // With integer arguments alone.
        ("k^k^k^k^k", inf),
        ("(k + 1)^(k + 1)^(k + 1)", 7625597484987.0),
        (&product, 1099511627776.0),
        ("k^(k - k - k)", 0.25),
        ("k // (k - k)", inf),
        ("k % (k - k)", nan),
        ("big * big", 281475010265089.0),
        ("(big << 6) + (big << 6)", 2147483776.0),
        ("if a > 0 { big * big } else { k }", 281475010265089.0),
        ("where(big * big > big, a, b)", 1.5),
        ("i64(big) * big * big", 4.722367327294625e21),
        ("(i64(big) << 36 | 1) % i64(k)", 1.0),
        ("i64(k) // i64(k - k)", inf),
        ("(i64(big) * big | k) >> 48", 1.0),
        ("x[k * k - k] + x[k // k] + half(k * k) + (big * big & 3)", 53.0),
        // Where an integer is needed, it is one.
        ("x[1] + x2 + x[2^2 - 4]", 60.0),
        ("x[k^2 - 3] + x[k * 2 // 3] + x[where(2^31 > 0, 0, 1)]", 50.0),
        ("half(7) + half(k * 5 + 1)", 8.0),
        ("(k << 3 | 1) + (k * 3 & 2)", 19.0),
    ];
    for ty in ["f32", "f64"] {
        let found = evaluate(target, ty, &cases.map(|(formula, _)| formula))?;
        for ((formula, value), found) in cases.into_iter().zip(found) {
            let (value, error) =
                if ty == "f32" { (f64::from(value as f32), 1e-6) } else { (value, 1e-14) };
            let is_close = value.is_finite() && (found - value).abs() <= error * value.abs();
            ensure!(is_same(found, value) || is_close, "{formula} in {ty} is {found}, not {value}");
        }
    }
    Ok(())
}

fn is_same(a: f64, b: f64) -> bool {
    a == b || (a.is_nan() && b.is_nan())
}

/// A formula and its value. As in NumPy, arithmetic on constants is done in `f64`, and a constant is
/// rounded to `f32` where it meets an argument.
struct Term {
    text: String,
    value: f64,
    is_constant: bool,
}

/// The values of `terms` in their common type.
fn promote<const N: usize>(terms: [&Term; N]) -> [f64; N] {
    let is_constant = terms.iter().all(|term| term.is_constant);
    terms.map(|term| if is_constant { term.value } else { f64::from(term.value as f32) })
}

/// An `f64` has so many more digits than an `f32` that these operations can be rounded twice.
fn term(random: &mut Rng, depth: u32) -> Term {
    let constant = |text: String, value| Term { text, value, is_constant: true };
    let varying = |text: String, value: f64| Term {
        text,
        value: f64::from(value as f32),
        is_constant: false,
    };
    let choice = if depth == 0 { random.u8(..4) } else { random.u8(3..12) };
    let exponent = random.choice([-200, -1, 2, 31, 32, 63, 64, 100, 200, 2000]).unwrap();
    let power = 2f64.powi(exponent);
    if choice < 4 {
        let whole = random.choice([0, 1, 2, 3, 7, 65536, 2147483647, 4294967296u64]).unwrap();
        return match (choice, random.bool()) {
            (0, true) => varying("a".into(), A.into()),
            (0, false) => varying("b".into(), B.into()),
            (1, true) => varying(format!("where(a > b, 2, 3)^{exponent}"), power),
            (1, false) | (2, true) => constant(format!("2^{exponent}"), power),
            _ => constant(whole.to_string(), whole as f64),
        };
    }
    let [left, right] = [(); 2].map(|()| term(random, depth - 1));
    let ([x, y], l, r) = (promote([&left, &right]), &left.text, &right.text);
    let (text, value) = match choice {
        4 => (format!("({l} + {r})"), x + y),
        5 => (format!("({l} - {r})"), x - y),
        6 | 7 => (format!("({l} * {r})"), x * y),
        8 => (format!("({l} / {r})"), x / y),
        9 => (format!("(-{l} * abs({r}))"), -x * y.abs()),
        10 => (format!("(({l} + {r}) // 0)"), promote_sum(&left, &right) / 0.0),
        _ => return varying(format!("where({l} < {r}, a, b)"), if x < y { A } else { B }.into()),
    };
    if left.is_constant && right.is_constant { constant(text, value) } else { varying(text, value) }
}

fn promote_sum(left: &Term, right: &Term) -> f64 {
    let [x, y] = promote([left, right]);
    if left.is_constant && right.is_constant { x + y } else { f64::from((x + y) as f32) }
}

fn random_formulas(target: Target) -> Outcome {
    let mut random = Rng::with_seed(13);
    let terms: Vec<Term> = (0..3000).map(|count| term(&mut random, count % 5)).collect();
    let found = evaluate(target, "f32", &Vec::from_iter(terms.iter().map(|it| &*it.text)))?;
    for (Term { text, value, .. }, found) in terms.iter().zip(found) {
        let value = f64::from(*value as f32);
        ensure!(is_same(found, value), "{text} is {found}, not {value}");
    }
    Ok(())
}
