//! Random assembly, rich in what the optimiser acts on: reassigned registers, jumps, repeated
//! subexpressions, constants at the ends of their types, and indices that are nearly in range.
//!
//! Each program draws on only a few types, operations, arrays and kinds of statement, so that
//! those meet each other often.

mod access;
mod control;

use fastrand::Rng;
use gpuvm_kernel::{Op, Scalar, Type};

use crate::evaluate::Memory;

const DECLARATIONS: &str = "
in x: i32[n]
in bytes: u8[m]
param p: i32
param q: i64
param g: f32
const table: i32[4] = [3, 0, 2, 1]
out y: i32[n]
scratch z: i32[n]
out edges: i8[`n + 1`]
out grid: i32[n, m]
out count: i32
out sums: i32[2]
private own: i32[3]
";

const PROLOGUE: &str = "
n = dim x, 0
m = dim bytes, 0
more = add n, 1
shape x[n]
shape bytes[m]
shape y[n]
shape z[n]
shape edges[more]
shape grid[n, m]
clear own
";

/// Name, number of axes, and whether it can be written.
const ARRAYS: [(&str, usize, bool); 9] = [
    ("x", 1, false),
    ("bytes", 1, false),
    ("table", 1, false),
    ("y", 1, true),
    ("z", 1, true),
    ("edges", 1, true),
    ("grid", 2, true),
    ("count", 0, true),
    ("own", 1, true),
];

pub fn constant(rng: &mut Rng, ty: Type) -> Scalar {
    const FLOATS: [f64; 10] = [0.0, -0.0, 1.0, -1.0, 0.5, 4.0, 0.1, 1e-40, f64::INFINITY, f64::NAN];
    let small = i128::from(rng.i8(-2..5));
    match (ty, rng.u8(..8)) {
        (Type::Bool, _) => Scalar::new(rng.bool()),
        (Type::F32, _) => Scalar::new(rng.choice(FLOATS).unwrap() as f32),
        (Type::F64, _) => Scalar::new(rng.choice(FLOATS).unwrap()),
        (_, 0) => Scalar::from_integer(ty, (1 << rng.choice([5, 31, 31, 32, 63]).unwrap()) - small),
        _ => Scalar::from_integer(ty, small),
    }
}

/// The contents of an input or a param, the same for one seed.
pub fn argument(seed: u64, name: &str) -> Memory {
    let rng = &mut Rng::with_seed(seed << 8 | u64::from(name.as_bytes()[0]));
    let length = rng.usize(..6);
    let (sizes, values) = match name {
        "x" => (vec![length as i128], (0..length).map(|_| constant(rng, Type::I32)).collect()),
        "bytes" => (
            vec![length as i128],
            (0..length).map(|_| Scalar::new(rng.i32(0..256) % 253)).collect(),
        ),
        "p" => (vec![], vec![constant(rng, Type::I32)]),
        "q" => (vec![], vec![constant(rng, Type::I64)]),
        _ => (vec![], vec![constant(rng, Type::F32)]),
    };
    Memory { sizes, values }
}

/// If `is_lowered`, accesses are written as the loader leaves them.
pub fn program(seed: u64, is_lowered: bool) -> String {
    use Op::*;
    let mut rng = Rng::with_seed(seed);
    let common = [Mov, Add, Add, Sub, Mul, Min, Max, Select, Neg, Not, ToI32, ToU32, ToI64, ToU64];
    let exact: Vec<_> = Op::ALL.iter().copied().filter(|&op| op <= F64FromBits).collect();
    let mut generator = Generator {
        types: [vec![Type::I32], draw(&mut rng, &Type::ALL, seed as usize % 3)].concat(),
        ops: [draw(&mut rng, &common, 5), draw(&mut rng, &exact, 4), vec![Add]].concat(),
        arrays: draw(&mut rng, &ARRAYS, 2),
        kinds: [draw(&mut rng, &KINDS, 6), vec![Kind::Operation; 3]].concat(),
        reuse_percent: rng.u8(..80),
        rng,
        is_lowered,
        text: DECLARATIONS.into(),
        registers: Vec::new(),
        names: 0,
        functions: Vec::new(),
    };
    for _ in 0..generator.rng.usize(..3) {
        generator.function();
    }
    generator.line(format!("fn main(){PROLOGUE}"));
    generator.registers = ["n", "m"].map(|name| Register::fixed(name, Type::I32)).into();
    (0..3).for_each(|_| generator.param());
    generator.statements(Context { can_stage: true, ..Context::default() }, 12);
    generator.show_registers(0);
    generator.text
}

fn draw<T: Copy>(rng: &mut Rng, choices: &[T], count: usize) -> Vec<T> {
    (0..count).map(|_| choices[rng.usize(..choices.len())]).collect()
}

#[derive(Clone, Copy)]
enum Kind {
    Operation,
    Comparison,
    Call,
    Effect,
    Jump,
    Access,
    If,
    Block,
    For,
    While,
    Stage,
}

const KINDS: [Kind; 13] = {
    use Kind::*;
    [Comparison, Call, Effect, Jump, Access, Access, If, If, If, Block, For, While, Stage]
};

#[derive(Clone)]
struct Register {
    name: String,
    ty: Type,
    is_writable: bool,
}

impl Register {
    fn fixed(name: &str, ty: Type) -> Self {
        Self { name: name.into(), ty, is_writable: false }
    }
}

/// What may stand at a place.
#[derive(Clone, Copy, Default)]
struct Context {
    depth: u32,
    can_stage: bool,
    in_stage: bool,
    can_break: bool,
    can_continue: bool,
    can_leave: bool,
    returns: Option<Type>,
}

struct Generator {
    rng: Rng,
    types: Vec<Type>,
    ops: Vec<Op>,
    arrays: Vec<(&'static str, usize, bool)>,
    kinds: Vec<Kind>,
    /// How often a result goes to an old register.
    reuse_percent: u8,
    is_lowered: bool,
    text: String,
    registers: Vec<Register>,
    names: u32,
    /// The type that each takes, after an `i32`, and gives; and whether it may hold a stage.
    functions: Vec<(Type, bool)>,
}

impl Generator {
    fn line(&mut self, line: impl AsRef<str>) {
        self.text += line.as_ref();
        self.text.push('\n');
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn any_type(&mut self) -> Type {
        self.types[self.rng.usize(..self.types.len())]
    }

    fn integer_type(&mut self) -> Type {
        Some(self.any_type()).filter(|ty| ty.is_integer()).unwrap_or(Type::I32)
    }

    fn declare(&mut self, ty: Type, is_writable: bool) -> String {
        self.names += 1;
        let name = format!("v{}", self.names);
        self.registers.push(Register { name: name.clone(), ty, is_writable });
        name
    }

    /// A register in scope, more likely a recent one.
    fn register(&mut self, accept: impl Fn(&Register) -> bool) -> Option<String> {
        let found: Vec<_> = self.registers.iter().rev().filter(|it| accept(it)).collect();
        let reach = if self.rng.bool() { found.len() } else { found.len().min(3) };
        self.rng.choice(&found[..reach]).map(|it| it.name.clone())
    }

    fn value(&mut self, ty: Type) -> String {
        match self.register(|it| it.ty == ty) {
            Some(name) if self.rng.u8(..4) > 0 => name,
            _ if ty == Type::Bool && self.rng.u8(..8) > 0 => self.comparison(),
            _ if ty == Type::Bool => self.rng.bool().to_string(),
            _ => format!("{ty}({})", constant(&mut self.rng, ty)),
        }
    }

    /// Puts a result in an old register or a new one.
    fn assign(&mut self, ty: Type, code: String) -> String {
        let old = self.register(|it| it.ty == ty && it.is_writable);
        let old = old.filter(|_| self.rng.u8(..100) < self.reuse_percent);
        let name = old.unwrap_or_else(|| self.declare(ty, true));
        self.line(format!("{name}: {ty} = {code}"));
        name
    }

    fn fresh(&mut self, ty: Type, code: String) -> String {
        let name = self.declare(ty, false);
        self.line(format!("{name} = {code}"));
        name
    }

    fn comparison(&mut self) -> String {
        let ty = self.any_type();
        let op = self.pick(if ty == Type::Bool {
            &["and", "or", "eq"]
        } else {
            &["lt", "le", "lt", "eq", "ne"]
        });
        let (a, b) = (self.value(ty), self.value(ty));
        self.assign(Type::Bool, format!("{op} {a}, {b}"))
    }

    fn operation(&mut self) {
        let op = self.ops[self.rng.usize(..self.ops.len())];
        let Some(signature) = op.signature(self.any_type()) else { return };
        let operands: Vec<_> = signature.operands().map(|ty| self.value(ty)).collect();
        self.assign(signature.result, format!("{} {}", op.mnemonic(), operands.join(", ")));
    }

    /// Makes some of the registers from `first` on observable.
    fn show_registers(&mut self, first: usize) {
        for index in first..self.registers.len() {
            if self.rng.bool() {
                self.line(format!("print \"{{}}\", {}", self.registers[index].name));
            }
        }
    }

    fn statements(&mut self, place: Context, most: u32) {
        for _ in 0..self.rng.u32(1..=most) {
            let inner = Context { depth: place.depth + 1, ..place };
            match self.kinds[self.rng.usize(..self.kinds.len())] {
                Kind::Operation if self.rng.u8(..8) == 0 => self.param(),
                Kind::Operation => self.operation(),
                Kind::Comparison => {
                    let result = self.comparison();
                    self.line(format!("print \"{{}}\", {result}"));
                }
                Kind::Call => self.call(place),
                Kind::Effect => self.effect(place),
                Kind::Jump => self.jump(place),
                _ if place.depth >= 3 => self.operation(),
                Kind::Access => self.access(place),
                Kind::If => self.branch(inner),
                Kind::Block => {
                    self.line("block");
                    self.arm(
                        Context { can_leave: true, can_break: false, can_continue: false, ..inner },
                        "end",
                    );
                }
                Kind::Stage if place.can_stage => self.stage(inner),
                Kind::Stage | Kind::For => {
                    let (range, ty) = self.range();
                    self.fresh(ty, format!("for {range}"));
                    self.arm(Context { can_break: true, can_continue: true, ..inner }, "end");
                    self.registers.pop();
                }
                Kind::While => self.while_loop(inner),
            }
        }
    }

    fn param(&mut self) {
        let (name, ty) = match self.any_type() {
            ty if ty.is_float() => ("g", Type::F32),
            ty if ty.is_wide() => ("q", Type::I64),
            _ => ("p", Type::I32),
        };
        let code =
            if self.is_lowered { format!("read {name}, 0, 0") } else { format!("load {name}") };
        let value = self.assign(ty, code);
        let wanted = self.any_type();
        if wanted != ty && wanted != Type::Bool {
            self.assign(wanted, format!("to_{wanted} {value}"));
        }
    }
}
