//! `Rng`: Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as
//! 1, 2, 3" (2011). A generator is a handful of registers, and its block function is bytecode.

use gpuvm_kernel::{Op, Scalar, Type};

use super::code::{Class, CodeBuffer, type_of, whole};
use super::compiler::Compiler;
use super::formula::Reducer;
use super::function::Instance;
use super::lvalue::{LvalueKind, Target};
use super::scope::nearest;
use super::syntax::{ExprId, Name, SourceRange};
use super::types::Ty;
use super::value::{Form, Operands, Value};
use super::{Result, builtin};
use crate::program::{Operand, Reg};

/// A generator's `u32`s: the stream (2), the key (2), the next block's number, how many words of
/// the last block are left, and that block, shifted so that the word last drawn is first (4).
pub const LANES: usize = 10;

pub const METHODS: [&str; 5] = ["bits", "uniform", "normal", "uniform64", "normal64"];

fn word(value: u32) -> Operand {
    Operand::constant(value)
}

/// The function from a counter of four words and a key of two to a block of four.
fn philox() -> Instance {
    const MULTIPLIERS: [u32; 2] = [0xD251_1F53, 0xCD9E_8D57];
    const KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];
    let mut code = CodeBuffer::default();
    let params: [Reg; 6] = std::array::from_fn(|_| code.register(Type::U32, Class::Fixed));
    let [a, b, c, d, key @ ..] = params.map(Operand::Reg);
    let mut block = [a, b, c, d];
    for round in 0..10u32 {
        // Each half of the block is made from the other half's product.
        let mut half = |half: usize| {
            let factors = [block[2 - 2 * half], word(MULTIPLIERS[1 - half])];
            let key = code.op(Op::Add, [key[half], word(KEY_STEPS[half].wrapping_mul(round))]);
            let high = code.op(Op::MulHigh, factors);
            let mixed = code.op(Op::Xor, [high, block[1 + 2 * half]]);
            [code.op(Op::Xor, [mixed, key]), code.op(Op::Mul, factors)]
        };
        let ([a, b], [c, d]) = (half(0), half(1));
        block = [a, b, c, d];
    }
    code.emit(Op::Return, block);
    let results = vec![Type::U32; 4];
    Instance { name: "philox".into(), params: params.into(), results, code, ..Instance::default() }
}

impl<'s> Compiler<'s> {
    /// `rng(seed, stream)`.
    pub fn new_generator(
        &mut self,
        name: Name<'s>,
        args: &[ExprId],
        site: SourceRange,
    ) -> Result<Value> {
        let [seed, stream] = self.exactly(name, args, site)?;
        let (key, stream) =
            (self.halves(seed, "a seed")?, self.halves(stream, "a stream's number")?);
        let mut lanes = [word(0); LANES];
        lanes[..4].copy_from_slice([stream, key].as_flattened());
        Ok(self.assemble(Ty::Rng, &lanes, site))
    }

    /// The low and high words of an integer, taken to 64 bits.
    fn halves(&mut self, id: ExprId, purpose: &str) -> Result<[Operand; 2]> {
        let value = self.expression(id)?;
        if !matches!(self.natural_type(value), Ty::Scalar(ty) if ty.is_integer()) {
            self.integer(value, purpose)?;
        }
        // A 32-bit number needs no 64-bit registers: shifting it all out leaves its sign.
        let number = match value.form {
            Form::Scalar(number) => number,
            _ => self.cast(value, Type::U64)?,
        };
        let high = self.code.op(Op::Shr, [number, whole(type_of(number), 32)]);
        Ok([number, high].map(|half| self.code.convert(half, Type::U32)))
    }

    /// The registers of the `Rng` that `id` gives, which the caller may change.
    pub fn generator(&mut self, id: ExprId) -> Result<Operands> {
        let site = self.tree[id].site;
        match self.target(id)? {
            Target::Lvalue(place)
                if let (Ty::Rng, LvalueKind::Registers(lanes)) = (place.ty, place.kind) =>
            {
                self.writable_place(id)?;
                if self.is_shared(place) {
                    self.check_not_outer_variable(place, site)?;
                }
                Ok(self.operands(lanes))
            }
            target => {
                let value = self.value_of(target, site)?;
                let lanes = self.coerce(value, Ty::Rng)?;
                Ok(self.variables(&lanes))
            }
        }
    }

    /// `base.method()`. Only an `Rng` has any.
    pub fn method(
        &mut self,
        base: ExprId,
        method: Name<'s>,
        args: &[ExprId],
        site: SourceRange,
    ) -> Result<Value> {
        let Name { text, .. } = method;
        if !METHODS.contains(&text) {
            if let Target::Lvalue(place) = self.target(base)?
                && self.length_of(place).is_some()
            {
                let help = "a list has `push` and `clear`, and its length is `len(…)`";
                return self.fail_with(method.site, format!("there is no method `{text}`"), help);
            }
            let is_reducer = self.broadcast.is_some() && Reducer::named(text).is_some();
            let help = match is_reducer || builtin::find(text).is_some() {
                true => {
                    format!("it is a function: `{text}({})`", self.quote(self.tree[base].site))
                }
                false => nearest(text, METHODS)
                    .unwrap_or(format!("an `Rng` has `{}`", METHODS.join("`, `"))),
            };
            return self.fail_with(method.site, format!("there is no method `{text}`"), help);
        }
        let [] = self.exactly(method, args, site)?;
        let lanes = self.generator(base)?;
        let state =
            std::array::from_fn(|lane| lanes[lane].reg().expect("a variable is in registers"));
        let ty = if text.ends_with("64") { Type::F64 } else { Type::F32 };
        let result = match text {
            "bits" => self.next_word(state),
            "uniform" | "uniform64" => self.uniform(state, ty),
            _ => self.normal(state, ty),
        };
        Ok(Value::scalar(result, site))
    }

    fn next_word(&mut self, state: [Reg; LANES]) -> Operand {
        let [low, high, key_low, key_high, number, left, block @ ..] = state;
        if self.functions.philox.is_none() && !self.is_only_checking() {
            self.functions.philox = Some(self.functions.add(philox()));
        }
        let code = &mut self.code;
        let is_spent = code.op(Op::Eq, [left.into(), word(0)]);
        code.emit(Op::If, [is_spent]);
        let args =
            [low.into(), high.into(), number.into(), word(0), key_low.into(), key_high.into()];
        code.push(
            Op::Call,
            block,
            self.functions.philox.map(Operand::Function).into_iter().chain(args),
        );
        code.push(Op::Add, [number], [number.into(), word(1)]);
        code.set(left, word(3));
        code.emit(Op::Else, []);
        block.windows(2).for_each(|pair| code.set(pair[0], pair[1].into()));
        code.push(Op::Sub, [left], [left.into(), word(1)]);
        code.emit(Op::End, []);
        code.snapshot(block[0].into())
    }

    /// The top 24 bits of a word over 2^24, or the top 53 of two, the first high, over 2^53.
    fn uniform(&mut self, state: [Reg; LANES], ty: Type) -> Operand {
        let mut fraction = |bits: u32, place: i32| {
            let drawn = self.next_word(state);
            let top = self.code.op(Op::Shr, [drawn, word(32 - bits)]);
            let factors =
                [top, Scalar::new(2f64.powi(-place)).into()].map(|it| self.code.convert(it, ty));
            self.code.op(Op::Mul, factors)
        };
        if ty == Type::F32 {
            return fraction(24, 24);
        }
        let parts = [fraction(32, 32), fraction(21, 53)];
        self.code.op(Op::Add, parts)
    }

    /// The cosine half of the Box-Muller transform.
    fn normal(&mut self, state: [Reg; LANES], ty: Type) -> Operand {
        let (first, second) = (self.uniform(state, ty), self.uniform(state, ty));
        let code = &mut self.code;
        let positive = code.op(Op::Sub, [whole(ty, 1), first]);
        let log = code.op(Op::Log, [positive]);
        let square = code.op(Op::Mul, [log, whole(ty, -2)]);
        let turn = code.convert(Scalar::new(std::f64::consts::TAU).into(), ty);
        let angle = code.op(Op::Mul, [second, turn]);
        let factors = [code.op(Op::Sqrt, [square]), code.op(Op::Cos, [angle])];
        code.op(Op::Mul, factors)
    }
}
