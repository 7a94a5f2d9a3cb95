//! Each limit from both sides, and large scripts, on a stack smaller than a thread's default.

use super::check;
use crate::program::limits::{MAX_CALL_DEPTH, MAX_PRINT_BYTES, MAX_PRINT_VALUES};
use crate::script::MAX_SOURCE_BYTES;
use crate::script::formula::Formula;
use crate::script::syntax::MAX_NESTING;

const STACK_BYTES: usize = 128 << 10;

fn on_small_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, work).unwrap().join().unwrap()
    })
}

/// The first error, or else the number of functions.
fn outcome(source: &str) -> Result<usize, String> {
    let compiled = on_small_stack(|| check(source));
    compiled.map(|(program, _)| program.functions.len()).map_err(|errors| errors[0].message.clone())
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

#[track_caller]
fn limit(script: impl Fn(usize) -> String, most: usize, message: &str) {
    outcome(&script(most)).unwrap();
    assert_eq!(outcome(&script(most + 1)).unwrap_err(), message);
}

const PRELUDE: &str = "in a: i32[n]; param c = true; var x = 1.0; var i = 1
    struct S { x: f32 }
    fn f(x: f32) -> f32 { return x }
    fn row(a: i32[n], i: i32) -> i32 { return a[i] }
";

#[test]
fn deep_nesting_gets_a_diagnostic() {
    let nests = [
        ("x = ", "(", "x", ")"),
        ("x = ", "-", "x", ""),
        ("x = ", "x ** ", "x", ""),
        ("x = ", "0.5 * (i + ", "1", ")"),
        ("x = ", "f(", "x", ")"),
        ("x = ", "clamp(0, 1, ", "i / n", ")"),
        ("x = ", "length(vec2(", "x", "))"),
        ("x = ", "S(x = ", "x", ").x"),
        ("x = ", "if c { i / n } else { ", "1", " }"),
        ("x = ", "if c { 1 } else ", "{ a[0] }", ""),
        ("x = ", "if c { let y = ", "a[0]", "; y } else { 1 }"),
        ("x = vec2(x)", ".yx", ".x", ""),
        ("i = ", "a[", "0", "]"),
        ("i = ", "row(a, ", "0", ")"),
        ("i = ", "i32(rng(0, ", "0", ").bits())"),
        ("let b = ", "a[0] < 0 or (", "c", ")"),
        ("let b = 0", " < a[0]", "", ""),
        ("", "if c { ", "x = 1", " }"),
        ("", "while c { ", "x = 1", " }"),
        ("", "for j in 0..n { ", "x = 1", " }"),
    ];
    let refusal = Err(format!("this is nested more than {MAX_NESTING} levels deep"));
    for (start, open, middle, close) in nests {
        let nested = |depth| {
            outcome(&format!(
                "{PRELUDE}{start}{}{middle}{}",
                open.repeat(depth),
                close.repeat(depth)
            ))
        };
        let depths: Vec<usize> = (0..=MAX_NESTING as usize).collect();
        let deepest = depths.partition_point(|&depth| nested(depth) != refusal) - 1;
        assert!(deepest >= MAX_NESTING as usize / 5 && nested(deepest).is_ok(), "{open}");
        assert_eq!(nested(2_000), refusal, "{open}");
    }
}

#[test]
fn blocks_nest_to_the_limit() {
    let blocks = |depth| format!("{}{}", "if true { ".repeat(depth), "}".repeat(depth));
    limit(blocks, 256, "this is nested more than 256 levels deep");
}

#[test]
fn long_chains_are_not_nesting() {
    for link in [" + x * 2", " + i / n", " + 0.5"] {
        outcome(&format!("{PRELUDE}x = 0{}", link.repeat(10_000))).unwrap();
    }
    outcome(&format!("{PRELUDE}let b = c{}", " or a[i] > 0".repeat(10_000))).unwrap();
    outcome(&format!("{PRELUDE}x = max(0{})", ", i / n".repeat(10_000))).unwrap();
    outcome(&format!("{PRELUDE}{} {{ }}", "if a[i] == 1 { x = 2 } else ".repeat(2_000))).unwrap();
    let formula = format!("0{}", " + sin(1)^2".repeat(10_000));
    on_small_stack(|| Formula::parse(&formula).unwrap().compile("formula", &[]).unwrap());
}

#[test]
fn a_script_may_have_100_000_lines() {
    let body = lines(100_000, |number| match number % 4 {
        0 => format!("y[i, {number}] = v"),
        _ => "let v = v * 2".into(),
    });
    outcome(&format!("out y: f32[2, 100000]\nparallel i in 0..2 {{\nlet v = 1.0\n{body}}}"))
        .unwrap();
}

#[test]
fn long_tokens_take_no_stack() {
    let long = "é".repeat(100_000);
    outcome(&format!(
        "let {long} = 1 # {long}\nassert(true, \"{long}\"); let `{long}` = 0.{}",
        "1".repeat(100_000)
    ))
    .unwrap();
}

#[test]
fn doubling_chains_compile_at_once() {
    let functions = lines(40, |k| {
        format!("fn f{}(a: f32[n], i: i32) {{ var own: f32[2]; f{k}(a, i); f{k}(own, 0) }}", k + 1)
    });
    let first = "out y: f32[4]\nfn f0(a: f32[n], i: i32) { a[i] += 1 }";
    let script = format!("{first}\n{functions}parallel i in 0..4 {{ f40(y, i) }}");
    // Each function is given `y`, and the private array of each one after it.
    assert_eq!(outcome(&script), Ok(41 * 42 / 2 + 1));
    let adders = lines(40, |k| format!("fn f{}(i: i32) {{ f{k}(i); f{k}(0) }}", k + 1));
    let first = "out y: f32[4]\nfn f0(i: i32) { y[i] += 1 }";
    // Each function reduces for the counter, and all but the last for the constant.
    let script = format!("{first}\n{adders}parallel k in 0..4, i in 0..4 {{ f40(k) }}");
    assert_eq!(outcome(&script), Ok(41 + 40 + 1));
    let constants = lines(100, |k| format!("const c{} = c{k} + c{k}", k + 1));
    assert_eq!(outcome(&format!("const c0 = 1.0\n{constants}let x = c100")), Ok(1));
}

#[test]
fn instances_are_bounded() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let params = names.map(|name| format!("{name}: f32[1]")).join(", ");
    let (padding, rest) = (" ".repeat(4_000), names[2..].join(", "));
    let functions = lines(60, |k| {
        format!("fn f{}({params}) {{{padding}f{k}(b, a, {rest}); f{k}(b, {rest}, a) }}", k + 1)
    });
    let arrays = names.map(|name| format!("var {name}: f32[1]\n")).concat();
    let script = format!("fn f0({params}) {{ }}\n{functions}{arrays}f60({})", names.join(", "));
    assert!(
        outcome(&script).unwrap_err().ends_with("is called with too many different sets of arrays")
    );
}

/// A function of 128 KiB is compiled once for each array that it is given.
#[test]
fn instances_may_take_4_mib_and_16_times_the_script() {
    let script = |arrays| {
        let calls = lines(arrays, |k| format!("var a{k}: f32[1]; f(a{k})"));
        format!("fn f(a: f32[1]) {{{}}}\n{calls}", " ".repeat(128 << 10))
    };
    limit(script, 32 + 16, "`f` is called with too many different sets of arrays");
}

#[test]
fn the_limits_of_bytecode_get_diagnostics() {
    let calls = |depth: usize| {
        let chain = lines(depth - 1, |k| format!("fn f{}(a: f32[n]) {{ f{k}(a) }}", k + 1));
        format!("var a: f32[1]\nfn f0(a: f32[n]) {{ }}\n{chain}f{}(a)", depth - 1)
    };
    limit(calls, MAX_CALL_DEPTH, "calls nest more than 256 deep from here");

    let levels = |depth: usize| {
        let nest = |depth: usize, inner: &str| {
            format!("{}{inner}{}", "if true { ".repeat(depth), "}".repeat(depth))
        };
        let chain =
            lines(5, |k| format!("fn f{}() {{ {} }}", k + 1, nest(199, &format!("f{k}()"))));
        format!("fn f0() {{ }}\n{chain}{}", nest(depth - 1001, "f5()"))
    };
    limit(levels, 1024, "blocks and calls nest more than 1024 deep from here");

    let private = |len| format!("parallel i in 0..2 {{ var own: f32[{len}] }}");
    limit(private, 65_536, "private arrays may take at most 256 KiB in all");
    let many = |count| format!("parallel i in 0..2 {{ {} }}", "var own: f32[1]\n".repeat(count));
    limit(many, 4096, "a script may have at most 4096 private arrays");

    let print = |count| format!("print(\"{}\"{})", "{}".repeat(count), ", 1".repeat(count));
    limit(print, MAX_PRINT_VALUES, "one line may show at most 64 numbers");
    let text = |bytes| format!("print(\"{}\")", "a".repeat(bytes));
    limit(text, MAX_PRINT_BYTES, "a printed text may have at most 16384 bytes");
    let axes = |rank: usize| format!("var a: vec2[1{}]", ", 1".repeat(rank - 1));
    limit(axes, 7, "an array may have at most 8 axes, those of a vector or a matrix included");
    let stage = |rank: usize| format!("parallel i in 0..2{} {{ }}", ", _ in 0..2".repeat(rank - 1));
    limit(stage, 8, "a stage may have at most 8 loop variables");
    let fields = |count| format!("struct S {{ {} }}", lines(count, |k| format!("f{k}: f32")));
    limit(fields, 256, "a struct may hold at most 256 numbers");
    let lent =
        |len| format!("extern fn f(a: f32[_]); parallel i in 0..2 {{ var t: f32[{len}]; f(t) }}");
    limit(
        lent,
        256,
        "an `extern fn` takes a private array of at most 256 numbers, but `t` has 257",
    );
}

#[test]
fn the_text_and_its_errors_are_bounded() {
    assert_eq!(outcome(&"#".repeat(MAX_SOURCE_BYTES)), Ok(1));
    let too_long = "#".repeat(MAX_SOURCE_BYTES + 1);
    assert_eq!(outcome(&too_long).unwrap_err(), "the text is longer than 64 MiB");
    for mistake in ["let = 1\n", "x = 1\n"] {
        assert_eq!(check(&mistake.repeat(1_000)).unwrap_err().len(), 20);
    }
}

#[test]
fn a_race_is_found_at_the_end_of_a_long_unrolled_stage() {
    let updates = lines(2000, |k| format!("a[i * 2000 + {k}] *= 2"));
    let stage = |last| format!("inout a: f32[n]; parallel i in 0..n // 2000 {{ {updates}{last} }}");
    assert_eq!(outcome(&stage("")), Ok(1));
    assert!(outcome(&stage("a[i * 2000 + 3999] = i")).unwrap_err().starts_with("race:"));
}
