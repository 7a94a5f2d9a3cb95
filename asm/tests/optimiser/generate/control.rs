//! Branches, loops, stages, jumps and functions.

use gpuvm_kernel::Type;

use super::{Context, Generator};

impl Generator {
    pub(super) fn arm(&mut self, place: Context, closer: &str) {
        let scope = self.registers.len();
        self.statements(place, 5);
        if self.rng.bool() {
            self.show_registers(scope);
        }
        if self.rng.u8(..5) == 0 {
            self.jump(place);
        }
        self.registers.truncate(scope);
        self.line(closer);
    }

    pub(super) fn branch(&mut self, place: Context) {
        let condition = self.value(Type::Bool);
        self.line(format!("if {condition}"));
        if self.rng.bool() {
            self.arm(place, "else");
        }
        self.arm(place, "end");
    }

    pub(super) fn range(&mut self) -> (String, Type) {
        let ty = self.integer_type();
        let start = self.value(ty);
        let end = match self.rng.u8(..4) {
            0 => self.value(ty),
            length => self.fresh(ty, format!("add {start}, {ty}({length})")),
        };
        (format!("{start}{}{end}", self.pick(&["..", "..="])), ty)
    }

    pub(super) fn while_loop(&mut self, place: Context) {
        let turns = self.declare(Type::I32, false);
        let scope = self.registers.len();
        self.line(format!("{turns} = mov 0\nloop\n{turns} = add {turns}, 1"));
        self.statements(Context { can_break: false, can_continue: false, ..place }, 2);
        let (early, wanted) =
            (self.fresh(Type::Bool, format!("lt {turns}, 4")), self.value(Type::Bool));
        let condition = self.fresh(Type::Bool, format!("and {early}, {wanted}"));
        self.line(format!("while {condition}"));
        self.arm(Context { can_break: true, can_continue: true, ..place }, "end");
        self.registers.truncate(scope);
    }

    pub(super) fn stage(&mut self, place: Context) {
        let (range, ty) = self.range();
        let seed = self.value(Type::I32);
        self.line(format!("slot = and {seed}, 1"));
        let outer = self.registers.clone();
        self.registers.iter_mut().for_each(|it| it.is_writable = false);
        let counters = [self.declare(ty, false), self.declare(Type::I32, false)].join(", ");
        let size = self.pick(&["2", "slot"]);
        self.line(format!("{counters} = parallel {range}, 0..={size}\nclear own"));
        let inside = Context { depth: place.depth, in_stage: true, ..Context::default() };
        if self.is_lowered {
            let total = self.declare(Type::I32, true);
            self.line(format!("{total} = mov 0\nblock"));
            self.arm(Context { can_leave: true, ..inside }, "end");
            self.line(format!("total add sums[slot], {total}\nend"));
        } else {
            self.arm(Context { can_continue: true, ..inside }, "end");
        }
        self.registers = outer;
    }

    pub(super) fn jump(&mut self, place: Context) {
        let returned = place.returns.map(|ty| format!("return {}", self.value(ty)));
        let jumps = [
            (place.can_break, "break"),
            (place.can_continue, "continue"),
            (place.can_leave, "leave"),
        ];
        let jumps = jumps.into_iter().filter(|&(is_allowed, _)| is_allowed).map(|(_, jump)| jump);
        let Some(jump) = self.rng.choice(Vec::from_iter(jumps.chain(returned.as_deref()))) else {
            return;
        };
        if self.rng.u8(..4) == 0 {
            return self.line(jump);
        }
        let (a, b) = (self.value(Type::I32), self.value(Type::I32));
        let condition = self.fresh(Type::Bool, format!("lt {a}, {b}"));
        self.line(format!("if {condition}\n{jump}\nend"));
    }

    pub(super) fn effect(&mut self, place: Context) {
        let ty = self.any_type();
        let (value, integer) = (self.value(ty), self.value(Type::I32));
        match self.rng.u8(..6) {
            0 => {
                let other = self.value(Type::I32);
                let holds = self.fresh(Type::Bool, format!("ne {integer}, {other}"));
                self.line(format!("assert {holds}, \"failed with {{}}\", {value}"));
            }
            1 => self.line("clear own"),
            2..5 if place.in_stage && !self.is_lowered => {
                self.line(format!("reduce add sums[slot], {integer}"))
            }
            _ => self.line(format!("print \"saw {{}}\", {value}")),
        }
    }

    pub(super) fn call(&mut self, place: Context) {
        let Some(id) = self.rng.choice(0..self.functions.len()) else { return };
        let (ty, can_stage) = self.functions[id];
        if place.can_stage || !can_stage {
            let (a, b) = (self.value(Type::I32), self.value(ty));
            self.assign(ty, format!("call f{id}({a}, {b})"));
        }
    }

    pub(super) fn function(&mut self) {
        let (ty, can_stage) = (self.any_type(), self.rng.u8(..3) == 0);
        self.registers.clear();
        let (a, b) = (self.declare(Type::I32, true), self.declare(ty, true));
        self.line(format!("fn f{}({a}: i32, {b}: {ty}) -> {ty}", self.functions.len()));
        self.statements(
            Context { depth: 1, can_stage, returns: Some(ty), ..Context::default() },
            6,
        );
        let result = self.value(ty);
        self.line(format!("return {result}"));
        self.functions.push((ty, can_stage));
    }
}
