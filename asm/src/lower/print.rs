//! Lowers a `print` in a stage to steps that append a row to the [`Log`].

use gpuvm_kernel::{Op, Scalar, Type};

use super::flatten::Flattener;
use crate::plan::{ElementRef, Log, Step, Value};
use crate::program::TextId;

impl Flattener<'_, '_> {
    pub fn log_line(&mut self, format: TextId, values: &[Value]) {
        let program = self.shared.program;
        let log = self.shared.log.get_or_insert_with(|| {
            let instrs = program.functions.iter().flat_map(|function| &function.code);
            let prints = instrs.filter(|instr| instr.op == Op::Print);
            let most_values = prints.map(|print| print.operands.len() - 1).max().unwrap_or(0);
            let row_words = 1 + 2 * most_values as u32;
            let array = self.shared.additions.add_array(program, Log::declaration(row_words));
            Log { array, formats: Vec::new(), row_words }
        });
        let (array, row_words) = (log.array, log.row_words as i32);
        let mut words = vec![Scalar::new(log.formats.len() as u32).into()];
        log.formats.push((format, values.iter().map(|value| value.ty()).collect()));
        self.builder.access(array, true);

        let row = self.temporary(Type::U32);
        let count = ElementRef { array, position: Scalar::new(0).into(), offset: 0 };
        let value = Scalar::new(1u32).into();
        self.push(Step::Update { with: Op::Add, result: row, place: count, value });
        let condition = self.compute(Op::Lt, [row.into(), Scalar::new(Log::LINES).into()]);
        let to = self.new_label();
        self.push(Step::Branch { condition, when: false, to });

        values.iter().for_each(|&value| self.split_into_words(value, &mut words));
        let row = self.compute(Op::ToI32, [row.into()]);
        let position = self.compute(Op::Mul, [row, Scalar::new(row_words).into()]);
        for (offset, value) in (1..).zip(words) {
            self.push(Step::Write { place: ElementRef { array, position, offset }, value });
        }
        self.push(Step::Label(to));
    }

    fn split_into_words(&mut self, value: Value, words: &mut Vec<Value>) {
        let bits = if value.ty().is_float() { self.compute(Op::ToBits, [value]) } else { value };
        let ty = bits.ty();
        words.push(if ty == Type::U32 { bits } else { self.compute(Op::ToU32, [bits]) });
        if ty.is_wide() {
            let high = self.compute(Op::Shr, [bits, Scalar::from_integer(ty, 32).into()]);
            words.push(self.compute(Op::ToU32, [high]));
        }
    }
}
