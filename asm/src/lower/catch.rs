//! Lowers `try` to ordinary branches and results.
//!
//! Each function that runs inside a `try`, and may fail, gets a copy in which every check is an `if`
//! that returns. The copy tells its caller whether it has failed, as [`Catch`] describes. Nothing
//! later knows of `try`, so the optimiser can inline those functions and prove their checks away.
//!
//! Where fuel is limited, the copies also count down an **allowance**. It starts no higher than the
//! item's own fuel, which is lent one more unit, so the allowance always runs out first.

use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::FxHashMap;

use super::{Settings, access, fuel};
use crate::link::Adopter;
use crate::plan::{Catch, ExternUse};
use crate::program::builder::Builder;
use crate::program::library::Import;
use crate::program::{Extern, ExternId, Function, FunctionId, Instr, Operand, Reg};
use crate::{Program, stack};

/// `program`'s accesses must have been lowered. Gives the meaning of each of its externs after this.
pub fn lower(program: &mut Program, settings: Settings) -> Vec<ExternUse> {
    let plain = |(source, it): (ExternId, &Extern)| ExternUse {
        table: it.table,
        source,
        catch: Catch::Nothing,
    };
    if settings.catch == Catch::Nothing && !program.functions.iter().any(Function::has_try) {
        return (0..).map(ExternId).zip(&program.externs).map(plain).collect();
    }
    let mut lowering = Lowering {
        pays_for_calls: fuel::pays_for_calls(program),
        sources: std::mem::take(&mut program.functions),
        source_externs: std::mem::take(&mut program.externs),
        program,
        settings,
        copies: FxHashMap::default(),
        externs: Vec::new(),
        adopter: Adopter::default(),
    };
    let main = lowering.program.has_main().then(|| FunctionId(lowering.sources.len() as u32 - 1));
    for position in 0..lowering.program.exports.len() {
        let body = lowering.program.exports[position].into();
        let (function, _) = lowering.rewrite(body, settings.catch);
        lowering.program.exports[position] = lowering.add(function);
    }
    main.into_iter().for_each(|main| _ = lowering.copy(main.into(), Catch::Nothing));
    lowering.externs
}

struct Lowering<'p> {
    program: &'p mut Program,
    settings: Settings,
    sources: Vec<Function>,
    source_externs: Vec<Extern>,
    pays_for_calls: Vec<bool>,
    /// What [`Lowering::copy`] has given.
    copies: FxHashMap<(Operand, Catch), (Operand, Catch)>,
    externs: Vec<ExternUse>,
    adopter: Adopter,
}

/// What catches a trap at some point of a function.
#[derive(Clone, Copy)]
struct Handler {
    catch: Catch,
    /// What is left of the allowance, under [`Catch::Fuel`]. It is -1 once that has run out.
    allowance: Option<Reg>,
}

/// The state of one function's rewrite.
struct Handlers {
    caller: Handler,
    /// After the function's own `try`: its handler, and the allowance that it began with.
    own: Option<(Handler, Option<Operand>)>,
    results: Vec<Type>,
    has_run_fuel: bool,
    may_fail: bool,
}

impl Lowering<'_> {
    fn add(&mut self, function: Function) -> FunctionId {
        self.program.functions.push(function);
        FunctionId(self.program.functions.len() as u32 - 1)
    }

    /// What to call for `callee` under `catch`, and what that catches: nothing, if it cannot fail.
    /// Recursion is as deep as calls nest, which the verifier limits.
    fn copy(&mut self, callee: Operand, catch: Catch) -> (Operand, Catch) {
        if let (Operand::Import(_), Catch::Nothing) = (callee, catch) {
            return (callee, catch);
        }
        if let Some(&known) = self.copies.get(&(callee, catch)) {
            return known;
        }
        let copy = match stack::ensure_sufficient(|| self.rewrite(callee, catch)) {
            (_, false) if catch != Catch::Nothing => self.copy(callee, Catch::Nothing),
            (function, _) => (self.add(function).into(), catch),
        };
        self.copies.insert((callee, catch), copy);
        copy
    }

    /// Gives the copy, and whether it may fail or use its caller's allowance.
    fn rewrite(&mut self, callee: Operand, catch: Catch) -> (Function, bool) {
        let (mut function, pays_for_calls) = match callee {
            Operand::Function(FunctionId(id)) => {
                (self.sources[id as usize].clone(), self.pays_for_calls[id as usize])
            }
            Operand::Import(id) => {
                let import = self.program[id].clone();
                (self.adopt(&import), fuel::is_too_long(import.run_length()))
            }
            _ => unreachable!("the verifier checks operands"),
        };
        let allowance = (catch == Catch::Fuel).then(|| function.new_register(Type::I32));
        let mut handlers = Handlers {
            caller: Handler { catch, allowance },
            own: None,
            results: function.results.clone(),
            has_run_fuel: self.settings.fuel.is_some(),
            may_fail: false,
        };
        function.params.extend(allowance);
        function.results.extend(catch.reports());
        if function.code.last().is_none_or(|last| last.op != Op::Return) {
            let line = function.code.last().map_or(1, |last| last.line);
            function.code.push(Instr::new(Op::Return, [], [], line));
        }
        Builder::rewrite(&mut function, |code, mut instr| {
            let catch = handlers.present().catch;
            let (Op::Call | Op::Invoke) = instr.op else { return handlers.lower(code, instr) };
            if pays_for_calls {
                handlers.charge(code);
            }
            let (callee, catch) = match instr.operands[0] {
                Operand::Extern(id) => self.extern_for(id, catch),
                callee => self.copy(callee, catch),
            };
            instr.operands[0] = callee;
            handlers.call(code, instr, catch);
        });
        (function, handlers.may_fail)
    }

    /// A library's function as one of the program's own.
    fn adopt(&mut self, import: &Import) -> Function {
        let mut function = self.adopter.adopt(import, self.program);
        access::lower(&mut function, &self.program.arrays, &[], false);
        function
    }

    /// As [`copy`](Self::copy), for an extern.
    fn extern_for(&mut self, source: ExternId, catch: Catch) -> (Operand, Catch) {
        let catch = if self.settings.bodies_may_fail { catch } else { Catch::Nothing };
        *self.copies.entry((source.into(), catch)).or_insert_with(|| {
            let mut external = self.source_externs[source.0 as usize].clone();
            external.params.extend((catch == Catch::Fuel).then_some(Type::I32));
            external.results.extend(catch.reports());
            self.externs.push(ExternUse { table: external.table, source, catch });
            self.program.externs.push(external);
            (ExternId(self.externs.len() as u32 - 1).into(), catch)
        })
    }
}

impl Catch {
    /// The types of what a function gives after its own results.
    fn reports(self) -> impl Iterator<Item = Type> {
        [Type::Bool, Type::I32].into_iter().take(self as usize)
    }
}

impl Handlers {
    fn present(&self) -> Handler {
        self.own.map_or(self.caller, |(own, _)| own)
    }

    fn lower(&mut self, code: &mut Builder, instr: Instr) {
        match (instr.op, &instr.operands[..]) {
            (Op::Try, fuel) => self.begin(code, fuel.first().copied()),
            _ if self.present().catch == Catch::Nothing => code.keep(instr),
            (Op::Return, results) => self.leave(code, results, true),
            (Op::Assert, &[condition, ..]) => self.fail_unless(code, condition),
            (Op::Check, &[_, _, index, size]) => {
                let is_wide = index.ty().is_some_and(Type::is_wide);
                let ty = if is_wide { Type::U64 } else { Type::U32 };
                let operands = [index, size].map(|operand| code.convert(operand, ty));
                let is_inside = code.value(Op::Lt, Type::Bool, operands);
                self.fail_unless(code, is_inside);
            }
            (Op::For | Op::While, _) => {
                code.keep(instr);
                self.charge(code);
            }
            _ => code.keep(instr),
        }
    }

    fn begin(&mut self, code: &mut Builder, fuel: Option<Operand>) {
        // A caller that counts must hear of what is used here, though nothing here fails for it.
        self.may_fail |= self.caller.catch == Catch::Fuel;
        let available = self.caller.allowance.map(Operand::Reg).or_else(|| {
            self.has_run_fuel.then(|| code.value(Op::Refuel, Type::I32, [Operand::constant(1)]))
        });
        let limits = fuel.into_iter().chain(available);
        let granted = limits.reduce(|a, b| code.value(Op::Min, Type::I32, [a, b]));
        let granted = granted.map(|it| code.value(Op::Max, Type::I32, [it, Operand::constant(0)]));
        let allowance = granted.and_then(|granted| code.value(Op::Mov, Type::I32, [granted]).reg());
        let catch = if allowance.is_some() { Catch::Fuel } else { Catch::Traps };
        self.own = Some((Handler { catch, allowance }, granted));
    }

    /// `catch` is what the callee reports.
    fn call(&mut self, code: &mut Builder, mut call: Instr, catch: Catch) {
        if catch == Catch::Nothing {
            return code.keep(call);
        }
        let allowance = self.present().allowance;
        let succeeded = code.function.new_register(Type::Bool);
        call.operands.extend(allowance.map(Operand::Reg));
        call.results.extend([succeeded].into_iter().chain(allowance));
        code.keep(call);
        self.fail_unless(code, succeeded.into());
    }

    fn charge(&mut self, code: &mut Builder) {
        let Some(allowance) = self.present().allowance else { return };
        code.emit(Op::Sub, [allowance], [allowance.into(), Operand::constant(1)]);
        let had_some = code.value(Op::Le, Type::Bool, [Operand::constant(0), allowance.into()]);
        self.fail_unless(code, had_some);
    }

    fn fail_unless(&mut self, code: &mut Builder, condition: Operand) {
        self.may_fail |= self.own.is_none();
        let fails = code.value(Op::Not, Type::Bool, [condition]);
        code.emit(Op::If, [], [fails]);
        let zeros: Vec<Operand> = self.results.iter().map(|&ty| Scalar::zero(ty).into()).collect();
        // To its caller, a function whose own `try` catches a trap has not failed.
        self.leave(code, &zeros, self.own.is_some());
        code.emit(Op::End, [], []);
    }

    fn leave(&self, code: &mut Builder, results: &[Operand], has_succeeded: bool) {
        let mut has_succeeded = Operand::constant(has_succeeded);
        let mut left = self.caller.allowance.map(Operand::Reg);
        match (self.own, left) {
            (Some((Handler { allowance: Some(own), .. }, Some(granted))), Some(before)) => {
                let kept = code.value(Op::Sub, Type::I32, [before, granted]);
                let after = code.value(Op::Add, Type::I32, [kept, own.into()]);
                has_succeeded = code.value(Op::Le, Type::Bool, [Operand::constant(0), after]);
                left = Some(after);
            }
            (Some(_), None) if self.has_run_fuel => {
                code.value(Op::Refuel, Type::I32, [Operand::constant(-1)]);
            }
            _ => {}
        }
        let reports = [has_succeeded].into_iter().chain(left).take(self.caller.catch as usize);
        code.emit(Op::Return, [], results.iter().copied().chain(reports));
    }
}
