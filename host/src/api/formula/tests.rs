use super::{Evaluator, Formula, Operand, Typing};
use crate::{Array, DType, Options, Result, Tier, Value};

fn array<T: Value>(shape: &[usize], values: &[T]) -> Array {
    Array::new(shape, values).unwrap()
}

fn run(formula: &mut Formula, operands: &[(&str, &Array)]) -> Result<Array> {
    let options = Options { tier: Tier::Cpu, ..Options::default() };
    Ok(formula.run(operands, &options)?.get("result").unwrap().clone())
}

fn eval(text: &str, operands: &[(&str, &Array)]) -> Result<Array> {
    run(&mut Formula::parse(text)?, operands)
}

fn doubles(shape: &[usize]) -> Operand<'_> {
    Operand { name: "x", dtype: DType::F64, typing: Typing::Strong, shape }
}

#[track_caller]
fn check<T: Value + PartialEq + std::fmt::Debug>(
    text: &str,
    operands: &[(&str, &Array)],
    shape: &[usize],
    values: &[T],
) {
    let result = eval(text, operands).unwrap();
    assert_eq!((result.shape(), result.as_slice()), (shape, Some(values)), "{text}");
}

#[test]
fn a_caret_is_a_power_with_its_precedence() {
    let x = [("x", &array(&[2], &[2.0f32, 3.0]))];
    check("-x^2 * 2", &x, &[2], &[-8.0f32, -18.0]);
    check("2^3^2", &[], &[], &[512i64]);
}

#[test]
fn arrays_broadcast() {
    let (column, row) = (array(&[2, 1], &[10, 20]), array(&[3], &[1u8, 2, 3]));
    check("a + b", &[("a", &column), ("b", &row)], &[2, 3], &[11i64, 12, 13, 21, 22, 23]);
    check("b + a", &[("a", &column), ("b", &array::<i32>(&[0], &[]))], &[2, 0], &[0i64; 0]);
    check("a", &[("a", &array(&[1, 1], &[true]))], &[1, 1], &[true]);
    check("vec2(b, 0)", &[("b", &row)], &[3, 2], &[1.0f32, 0.0, 2.0, 0.0, 3.0, 0.0]);

    let error = eval("b * c", &[("b", &row), ("c", &array(&[1, 2], &[1, 2]))]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "`b` of shape [3] and `c` of shape [1, 2] do not broadcast: counted from the last axis, \
         sizes 3 and 2 meet"
    );
}

#[test]
fn types_are_promoted_operation_by_operation() {
    let (single, double) = (array(&[1], &[1.0f32]), array(&[1], &[1.0f64]));
    let (integer, param) = (array(&[1], &[3]), Array::scalar(3.0f64));
    check("x / k", &[("x", &single), ("k", &param), ("unused", &double)], &[1], &[1.0f32 / 3.0]);
    check("x / y / 3", &[("x", &single), ("y", &double)], &[1], &[1.0f64 / 3.0]);
    check("x / i", &[("x", &single), ("i", &integer)], &[1], &[1.0f64 / 3.0]);
    let (p, short) = (array(&[1], &[0.1f32]), array(&[1], &[3i16]));
    check("(p == 0.1) & (i > 0)", &[("p", &p), ("i", &integer)], &[1], &[true]);
    check("p * p + y", &[("p", &p), ("y", &double)], &[1], &[f64::from(0.1f32 * 0.1) + 1.0]);
    check("x / s", &[("x", &single), ("s", &short)], &[1], &[1.0f32 / 3.0]);
    check("~m", &[("m", &array(&[2], &[0u8, 15]))], &[2], &[255i64, 240]);
    check("1 / 3", &[], &[], &[1.0f64 / 3.0]);
    check("i * 2000000000 + (1 << 40)", &[("i", &integer)], &[1], &[6_000_000_000i64 + (1 << 40)]);
    check("u - 1", &[("u", &array(&[1], &[u64::MAX]))], &[1], &[u64::MAX - 1]);
}

#[test]
fn a_number_after_a_name_indexes_it_if_nothing_else_is_meant() {
    let (x, x1) = (array(&[2, 3], &[1, 2, 3, 10, 20, 30]), Array::scalar(100i64));
    let row = array(&[2], &[1, 2]);
    check("x0 + x1", &[("x", &row)], &[], &[3i64]);
    check("x0 + x1", &[("x", &row), ("x1", &x1)], &[], &[101i64]);
    check("x[:, 0] + x[:, 2]", &[("x", &x)], &[2], &[4i64, 40]);
    check("x - x[0] + x[1, 2]", &[("x", &x)], &[2, 3], &[30i64, 30, 30, 39, 48, 57]);
    let error = eval("x0 + x1", &[("x", &x)]).unwrap_err().to_string();
    assert!(error.contains("write `x[:, 0]` for a column"), "{error}");
    let error = eval("x[2]", &[("x", &x)]).unwrap_err().to_string();
    assert_eq!(error, "formula:1: index 2 is outside axis 0 of `x`, whose size is 2 (item 0)");
}

#[test]
fn an_operand_may_have_any_name() {
    let one = array(&[1], &[1]);
    let operands = ["result", "Unit price (€)", "pi", "length", "out"].map(|name| (name, &one));
    check("result + `Unit price (€)` + pi + length + out", &operands, &[1], &[5i64]);
}

#[test]
fn names_are_known_before_any_data() {
    let formula = Formula::parse("sin(a) * pi + b[a] + c2 + sample(d, vec2(a))").unwrap();
    assert_eq!(formula.candidates().collect::<Vec<_>>(), ["a", "pi", "b", "c2", "c", "d"]);
    let needs = formula.needs(&["d", "c", "b", "a", "sin"]).unwrap();
    let needs: Vec<_> = needs.iter().map(|need| (need.name, need.is_elementwise)).collect();
    assert_eq!(needs, [("a", true), ("b", false), ("c", false), ("d", false)]);
}

#[test]
fn chunks_share_a_script() {
    let evaluator = Evaluator::new();
    let mut formula = evaluator.formula("x + 1").unwrap();
    run(&mut formula, &[("x", &array(&[2], &[1.0f64; 2]))]).unwrap();
    for len in [5, 3, 0, 7] {
        assert!(formula.cached(&[doubles(&[len])]).is_some());
        let result = run(&mut formula, &[("x", &array(&[len], &vec![1.0f64; len]))]).unwrap();
        assert_eq!(result, array(&[len], &vec![2.0f64; len]));
    }
}

#[test]
fn errors_point_into_the_formula() {
    let x = array(&[1], &[1.0f32]);
    assert_eq!(
        eval("2 * hieght", &[("height", &x)]).unwrap_err().to_string(),
        "error: unknown name `hieght`
  ┌─ formula:1:5
  │
1 │ 2 * hieght
  │     ^^^^^^
  │
  = help: did you mean `height`?"
    );
    for (text, message) in [
        ("x +", "expected a value, but the text ends"),
        ("x y", "expected an operator or the end of the formula, found `y`"),
        ("", "expected a value, but the text ends"),
        ("x & 1", "`&` takes integers, not `f32`"),
        ("sine(x)", "did you mean `sin`?"),
        ("x > 1 & x < 2", "write `(x > 1) & (x < 2)`"),
        ("x + y", "the names are `x`"),
    ] {
        let error = eval(text, &[("x", &x)]).unwrap_err().to_string();
        assert!(error.contains(message), "{text}: {error}");
    }
}

#[test]
fn new_formulas_share_a_wrapper_until_they_have_run_for_long() {
    let (evaluator, operands) = (Evaluator::<()>::new(), [doubles(&[4])]);
    let prepare = |text, tier| {
        let formula = evaluator.formula(text).unwrap();
        formula.prepare(&operands, &formula.needs(&["x"]).unwrap(), tier).unwrap()
    };
    assert!(prepare("x + 1", Tier::Cpu).bodies().is_none(), "one formula is not worth a wrapper");
    let [second, third] = ["x + 2", "sin(x)"].map(|text| prepare(text, Tier::Cpu));
    assert!(second.bodies().is_some() && std::sync::Arc::ptr_eq(&second.variant, &third.variant));
    assert!(prepare("x + 3", Tier::Jit).bodies().is_none());
    assert!(prepare("x - x[0]", Tier::Cpu).bodies().is_none());

    std::thread::sleep(super::TIME_AS_A_BODY);
    drop(second);
    assert!(prepare("x + 2", Tier::Cpu).bodies().is_none());
    assert!(evaluator.formula("x + 2").unwrap().cached(&operands).is_some());
}

#[test]
fn a_body_gives_the_bits_and_the_errors_of_the_whole_formula() {
    let (x, m) = (array(&[2, 2], &[0.3f32, -1.5, 2.0, 7.0]), array(&[2], &[0u8, 200]));
    let operands = [("x", &x), ("m", &m), ("k", &Array::scalar(0.1f64))];
    for text in [
        "sin(2) * x^3 - 1/3 / x + k*pi + m",
        "if x > k { ~m } else { m // 3 }",
        "x * k > m",
        "x + 6 // m",
        "m << 1",
        "x * 1e-50",
    ] {
        // The first formula of its types is compiled whole, and the second is a body.
        let (evaluator, again) = (Evaluator::new(), format!("{text} "));
        let [whole, body] = [text, &again].map(|text| {
            let outcome = run(&mut evaluator.formula(text).unwrap(), &operands);
            outcome.map_err(|error| error.to_string().replace(" \n", "\n"))
        });
        assert_eq!(whole, body, "{text}");
    }
}
