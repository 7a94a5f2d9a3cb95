//! Compiled code tries short forms on a whole tile, and one extreme operand sends a thread's other
//! items down the general path too. So here each awkward operand has a tile to itself.

use gpuvm::{Inputs, Script};
use gpuvm_kernel::{Element, Op, Scalar, Type};

use super::{combinations, signatures};
use crate::awkward::awkward;
use crate::harness::{Outcome, Suite};
use crate::reference;
use crate::target::Target;
use crate::values::{self, Values};

const TILE: usize = 256;

pub fn register(suite: &mut Suite) {
    for (op, signature) in signatures().filter(|(op, _)| op.is_heavy()) {
        let (ty, arity) = (signature.result, signature.arity());
        if arity == 1 || op == Op::Div {
            let targets = [Target::JIT, Target { emulated: true, ..Target::JIT }];
            let name = format!("operations/whole tiles/{}.{ty}", op.mnemonic());
            suite.add_on(&targets, name, move |target| check(op, ty, arity, target));
        }
    }
}

fn check(op: Op, ty: Type, arity: usize, target: Target) -> Outcome {
    let call =
        if op == Op::Div { "a[i] / b[i]".into() } else { format!("{}(a[i])", op.mnemonic()) };
    let source = format!(
        "in a: {ty}[n]; in b: {ty}[n]; out y: {ty}[n]; parallel i in 0..n {{ y[i] = {call} }}"
    );
    let cases = combinations(&vec![awkward(ty).to_vec(); arity]);
    let column = |value: &dyn Fn(&[Scalar]) -> Scalar| Values {
        element: Element::of(ty),
        shape: vec![TILE * cases.len()],
        items: cases.iter().flat_map(|case| [value(case); TILE]).collect(),
    };
    let [a, b] = [0, arity - 1].map(|at| column(&|case| case[at]).to_array());
    let inputs = Inputs::new().with("a", &a).with("b", &b);
    let outputs = Script::compile("tiles.gs", &source)?.run(&inputs, &target.options()?)?;
    Ok(values::expect(&outputs, "y", &column(&|case| reference::apply(op, case)))?)
}
