//! Whatever the fast path accepts, the whole compiler accepts too, and makes the same code of.

use fastrand::Rng;

use super::super::{BodyCompiler, Mode, Request};
use super::{MAX_DEPTH, Plain};
use crate::program::ExternId;
use crate::script::{builtin, compile};
use crate::{Verified, verify, verify_bodies};

const SCRIPT: &str = "
    in rows: T[n, 3]
    param p: T = 1
    const K = 3; const TENTH = 0.1; const TYPED: T = 0.7; const SMALL: f32 = 0.5; const INT: i32 = 2
    const GONE = 1 << 40 >> 39; const TABLE: T[2] = [1, 2]; const x1 = 5; const `if` = 2
    const `7up` = 7; const a = 1
    fn tan(v: T) -> T { return v }
    extern fn f(a: T, b: T, exp: T, x: T[len], log: T[3], v: vec2, i: i32) -> T
    let _ = f(1, 2, 3, rows[0], rows[0], vec2(0), 4)";

const COMMON: &str = "a b exp x0 x[2] log0 2 3 4 1 0 0.5 2.0 1e-3 pi K TENTH TYPED";
const RARE: &str = "inf nan x1 x2 x3 x[3] x[-1] x[1.0] x00 log2 v0 v[1] v.x v i len n p f SMALL INT \
    GONE TABLE0 if 7up `a` true 007 5. .5 1.e2 1E+2 1e 1e99 1e-60 1.5f 1_0 0x1e 1..2 . 16777217 \
    2147483647 2147483648 65536 40 400 7.038531e-26 9007199791611905 é aé 2a";
const JUNK: [&str; 14] = ["(", ")", ",", "*", "/", "-", "+", "=", ">", " ", "\t", "\n", "#", "e"];

fn formula(random: &mut Rng, depth: u32) -> String {
    let mut word =
        |words: &str| random.choice(words.split(' ').collect::<Vec<_>>()).unwrap().to_owned();
    let leaves = [word(COMMON), word(RARE)];
    let function = random.choice(builtin::NAMES).unwrap();
    let operator = random.choice(["+", "-", "*", "/", " + ", " - ", " * ", "^", " ** "]).unwrap();
    let (choice, is_rare) = (if depth == 0 { 0 } else { random.u8(..12) }, random.u8(..12) == 0);
    let mut inner = || formula(random, depth - 1);
    match choice {
        0 | 1 => leaves[usize::from(is_rare)].clone(),
        2 => format!("-{}", inner()),
        3 | 4 => format!("({})", inner()),
        5 => format!("{function}({})", inner()),
        6 if is_rare => format!("{function}({}, {})", inner(), inner()),
        6 => format!("min({},{} )", inner(), inner()),
        _ => format!("{}{operator}{}", inner(), inner()),
    }
}

/// Says whether `text` is plain.
fn compare(script: &Verified, compiler: &BodyCompiler, text: &str) -> bool {
    let (id, mode) = (ExternId(0), Mode::Source);
    if Plain::new(compiler.vocabularies[0].as_ref().unwrap(), mode).compile(text).is_none() {
        return false;
    }
    let (table, external) = (script[id].table, Some(&script[id]));
    let whole = compiler.translate(script, Request { table, external, bodies: &[(0, text)], mode });
    let mut whole = whole.unwrap_or_else(|why| panic!("{text}: {why:?}"));
    whole.chunk.functions[0].name.clear();
    let whole = verify_bodies(script, id, whole.chunk, whole.script_arrays).unwrap();
    let (plain, _) = compiler.compile(script, id, &[text], mode).unwrap();
    assert_eq!(plain.functions, whole.functions, "{text}");
    true
}

#[test]
fn both_ways_give_the_same_code() {
    let mut random = Rng::with_seed(1);
    for ty in ["f32", "f64"] {
        let source = SCRIPT.replace(": T", &format!(": {ty}")).replace("> T", &format!("> {ty}"));
        let script = verify(compile("test.gs", &source).unwrap().program).unwrap();
        let (compiler, mut plain) = (BodyCompiler::new(&script).unwrap(), 0);
        for depth in (0..6).cycle().take(2_000) {
            let mut text = formula(&mut random, depth);
            if random.u8(..5) == 0 {
                let at = text.floor_char_boundary(random.usize(..=text.len()));
                text.insert_str(at, random.choice(JUNK).unwrap());
            }
            plain += usize::from(compare(&script, &compiler, &text));
        }
        assert!(plain > 800, "only {plain} were plain");
        for word in RARE.split(' ') {
            compare(&script, &compiler, &format!("b * {word} + {word} * {word}"));
        }
        let nested = |depth| format!("{}b{}", "sin(".repeat(depth), ")".repeat(depth));
        assert!(compare(&script, &compiler, &nested(MAX_DEPTH as usize - 1)));
        assert!(!compare(&script, &compiler, &nested(100_000)));
    }
}
