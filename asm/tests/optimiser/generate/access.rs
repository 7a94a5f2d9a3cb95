//! Reads and writes of arrays, at indices that are in range or nearly so.

use gpuvm_kernel::{Scalar, Type};

use super::{Context, Generator};

impl Generator {
    /// An index that is in `0..size`, or nearly, or by luck. Any `if` that it opens is counted.
    fn index(&mut self, size: &str, open: &mut u32) -> (String, Type) {
        let ty = self.integer_type();
        let size =
            if ty == Type::I32 { size.into() } else { self.fresh(ty, format!("to_{ty} {size}")) };
        let (value, slip) = (self.value(ty), self.pick(&[0, 0, 0, 0, 0, 0, 1, -1]));
        let literal = |value: i128| format!("{ty}({})", Scalar::from_integer(ty, value));
        let index = match self.rng.u8(..12) {
            0 => value,
            1 => self.fresh(ty, format!("mod {value}, {size}")),
            2 | 3 => {
                let last = self.fresh(ty, format!("sub {size}, {}", literal(1)));
                let low = self.fresh(ty, format!("max {value}, {}", literal(0)));
                self.fresh(ty, format!("min {low}, {last}"))
            }
            4..8 => {
                let start = literal(self.pick(&[0, 0, 1]));
                let margin = literal(self.pick(&[0, 0, 1]));
                let end = self.fresh(ty, format!("sub {size}, {margin}"));
                let dots = self.pick(&["..", "..", "..", "..", "..="]);
                *open += 1;
                let counter = self.fresh(ty, format!("for {start}{dots}{end}"));
                match self.rng.u8(..4) {
                    // The same on every turn, and in range only because there is a turn.
                    0 => self.fresh(ty, format!("mod {value}, {size}")),
                    1 => {
                        let step = self.fresh(ty, format!("and {value}, {}", literal(1)));
                        self.fresh(ty, format!("add {counter}, {step}"))
                    }
                    _ => counter,
                }
            }
            _ => {
                let low = self.fresh(Type::Bool, format!("le {}, {value}", literal(0)));
                let high = self.fresh(Type::Bool, format!("lt {value}, {size}"));
                let both = self.fresh(Type::Bool, format!("and {low}, {high}"));
                let both = self.short_circuit(both);
                self.line(format!("if {both}"));
                *open += 1;
                value
            }
        };
        (self.fresh(ty, format!("add {index}, {}", literal(slip))), ty)
    }

    /// `first` alone, or joined to another condition by a branch that cannot be a `select`.
    fn short_circuit(&mut self, first: String) -> String {
        let Some(arm) = self.pick(&[None, None, None, Some(""), Some(""), Some("else")]) else {
            return first;
        };
        let (second, both) = (self.value(Type::Bool), self.declare(Type::Bool, false));
        self.line(format!(
            "{both} = mov {first}\nif {both}\nprint \"\"\n{arm}\n{both} = mov {second}\nend"
        ));
        both
    }

    pub(super) fn access(&mut self, place: Context) {
        let (array, axes, is_writable) = self.arrays[self.rng.usize(..self.arrays.len())];
        let (scope, mut open) = (self.registers.len(), 0);
        let mut indices = Vec::new();
        for axis in 0..axes {
            let size = self.fresh(Type::I32, format!("dim {array}, {axis}"));
            indices.push((self.index(&size, &mut open), size));
        }
        let mut position = "0".to_string();
        for (axis, ((index, ty), size)) in
            indices.iter().enumerate().filter(|_| self.is_lowered).collect::<Vec<_>>()
        {
            self.line(format!("check {array}, {axis}, {index}, {size}"));
            let narrow = if *ty == Type::I32 { "mov" } else { "to_i32" };
            let index = self.fresh(Type::I32, format!("{narrow} {index}"));
            position = self.fresh(Type::I32, format!("fma {position}, {size}, {index}"));
        }
        let indices: Vec<_> = indices.into_iter().map(|((index, _), _)| index).collect();
        let element =
            if axes == 0 { array.into() } else { format!("{array}[{}]", indices.join(", ")) };
        for _ in 0..self.rng.u8(1..4) {
            let value = self.value(Type::I32);
            let is_shared = !matches!(array, "own" | "edges");
            match (self.rng.u8(..if is_writable { 6 } else { 1 }), self.is_lowered) {
                (0..3, false) => drop(self.assign(Type::I32, format!("load {element}"))),
                (0..3, true) => {
                    drop(self.assign(Type::I32, format!("read {array}, {position}, 0")))
                }
                (3, false) if is_shared => self.line(format!("atomic add {element}, {value}")),
                (3, true) if is_shared => {
                    self.assign(Type::I32, format!("update add {array}, {position}, {value}"));
                }
                (_, false) => self.line(format!("store {element}, {value}")),
                // The loader saturates before it writes.
                (_, true) if array == "edges" => {
                    self.line(format!("write edges, {position}, 0, 7"))
                }
                (_, true) => self.line(format!("write {array}, {position}, 0, {value}")),
            }
            if place.can_stage && self.rng.u8(..4) == 0 {
                self.line("swap y, z");
            }
            if self.rng.bool() {
                self.statements(
                    Context {
                        depth: place.depth + 2,
                        can_continue: false,
                        can_break: false,
                        ..place
                    },
                    1,
                );
            }
        }
        if open > 0 {
            self.show_registers(scope);
            self.registers.truncate(scope);
            (0..open).for_each(|_| self.line("end"));
        }
    }
}
