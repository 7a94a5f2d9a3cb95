//! The fast path gives what the parser and the whole compiler give, or nothing.

use fastrand::Rng;
use gpuvm_kernel::Element;

use super::{Body, Formula, FreeNames, Input, InputType, Typing, wrapper};
use crate::script::{builtin, prelude};
use crate::verify;

const LEAVES: &str = "a b a b exp x1 pi 2 3 0 1 7 40 0.1 .5 1.e2 1e-3 1e-50 1e99 1e-30 16777217 \
    4000000000 inf nan true 007 1.5f a.x (a)(b) é E oo True x₁";

fn formula(random: &mut Rng, depth: u32) -> String {
    let leaves: Vec<&str> = LEAVES.split(' ').collect();
    let leaf = leaves[random.usize(..leaves.len()).min(random.usize(..leaves.len()))];
    let others: Vec<_> = prelude::COMMON.all().map(|it| it.0).collect();
    let names = if random.u8(..4) == 0 { &others[..] } else { builtin::NAMES };
    let function = *random.choice(names).unwrap();
    let operator = random.choice(["+", "-", "*", "/", " + ", " * ", "^", " ** ", "//"]).unwrap();
    let choice = if depth == 0 { 0 } else { random.u8(..12) };
    let mut inner = || formula(random, depth - 1);
    match choice {
        0 | 1 => leaf.into(),
        2 => format!("-{}", inner()),
        3 | 4 => format!("({})", inner()),
        5 => format!("{function} ({})", inner()),
        6 => format!("{function}({}, {})", inner(), inner()),
        _ => format!("{}{operator}{}", inner(), inner()),
    }
}

#[test]
fn the_fast_path_agrees_with_the_whole_compiler() {
    for element in [Element::F32, Element::F64] {
        let ty = InputType::new(element, Typing::Strong, &[4]);
        let inputs = ["a", "b", "exp", "x1"].map(|name| Input { name, ty });
        let wrapper = wrapper("f", &[ty; 4], element.value_type()).unwrap().program;
        let (wrapper, mut random, mut taken) = (verify(wrapper).unwrap(), Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let text = format!("a * ({})", formula(&mut random, 3));
            let parsed = Formula::parse(&text);
            if let (Some(scanned), Ok(parsed)) = (FreeNames::scan(&text), &parsed) {
                assert_eq!(scanned, parsed.free_names(), "{text}");
            }
            let Some(fast) = Body::of_arithmetic(&text, &inputs) else { continue };
            let whole = parsed.ok().and_then(|it| it.compile_body(&inputs));
            let whole = whole.unwrap_or_else(|| panic!("only the fast path takes {text}"));
            let [fast, whole] = [fast, whole].map(|body| body.into_chunk(&wrapper).unwrap());
            assert_eq!(fast.functions, whole.functions, "{text}");
            taken += 1;
        }
        assert!(taken > 1000, "{taken}");
    }
}
