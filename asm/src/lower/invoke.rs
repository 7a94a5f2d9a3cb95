//! Calls through tables, arranged so that all the active items of a tile call one body at a time.

use gpuvm_kernel::{Op, Scalar, Type};

use super::flatten::Flattener;
use crate::plan::{Invoke, Stage, Step, Value, Var};
use crate::program::{Array, ExternId, Operand, Reg};

/// The most steps in a stage's prelude. The result of each may take a slot for the whole stage.
const MOST_PRELUDE_STEPS: usize = 32;

impl Flattener<'_, '_> {
    /// Calls a body. If the index is a counter other than the innermost, tiles are cut so that it
    /// has one value in each. Any other index that may vary needs a loop, with one iteration for
    /// each value that the items have:
    ///
    /// ```text
    /// head:  leader = the index of some active item
    ///        if index != leader, go to next
    ///        results = invoke leader
    ///        go to done
    /// next:  repeat
    /// done:
    /// ```
    pub fn invoke(
        &mut self,
        table: ExternId,
        index: Operand,
        arguments: &[Operand],
        results: &[Reg],
    ) {
        let index = self.value(index);
        let in_variable = |this: &mut Self, &argument| match this.value(argument) {
            Value::Var(var) => var.into(),
            shared => this.compute(Op::Mov, [shared]),
        };
        let mut arguments: Vec<Value> =
            arguments.iter().map(|argument| in_variable(self, argument)).collect();
        arguments.extend(self.fuel.map(Value::Var));
        let types: Vec<Type> = results.iter().map(|reg| reg.ty).collect();
        self.builder.use_extern(table);

        let outer_counters = &self.routine.params[..self.counters.saturating_sub(1)];
        let axis = outer_counters.iter().position(|&counter| index == counter.into());
        self.builder.flat_axis = self.builder.flat_axis.max(axis);
        let values = if index.var().is_none() || axis.is_some() || !self.builder.is_stage {
            self.invoke_uniform(table, index, arguments, &types)
        } else {
            self.invoke_divergent(table, index, arguments, &types)
        };
        results.iter().zip(values).for_each(|(&reg, value)| self.alias(reg, value.into()));
    }

    fn invoke_divergent(
        &mut self,
        table: ExternId,
        index: Value,
        arguments: Vec<Value>,
        types: &[Type],
    ) -> Vec<Var> {
        let gathered: Vec<Var> = types.iter().map(|&ty| self.temporary(ty)).collect();
        gathered.iter().for_each(|&var| self.assign(var, Op::Mov, [Scalar::zero(var.ty).into()]));
        let [head, next, done] = [(); 3].map(|()| self.new_label());
        // The bounds are only a guess at the number of iterations, for the estimate of the cost.
        self.push(Step::Head(head, Some(Box::new([0, 2].map(|turn| Scalar::new(turn).into())))));
        let leader = self.temporary(index.ty());
        self.push(Step::Leader { result: leader, value: index });
        let condition = self.compute(Op::Eq, [index, leader.into()]);
        self.push(Step::Branch { condition, when: false, to: next });
        let results = self.invoke_uniform(table, leader.into(), arguments, types);
        gathered
            .iter()
            .zip(results)
            .for_each(|(&var, result)| self.assign(var, Op::Mov, [result.into()]));
        for step in [Step::Jump(done), Step::Label(next), Step::Repeat(head), Step::Label(done)] {
            self.push(step);
        }
        gathered
    }

    fn invoke_uniform(
        &mut self,
        table: ExternId,
        index: Value,
        arguments: Vec<Value>,
        types: &[Type],
    ) -> Vec<Var> {
        let types = types.iter().copied().chain(self.fuel.map(|fuel| fuel.ty));
        let mut results: Vec<Var> = types.map(|ty| self.temporary(ty)).collect();
        self.push(Step::Invoke(Box::new(Invoke {
            table,
            index,
            arguments,
            results: results.clone(),
        })));
        if let Some(fuel) = self.fuel {
            let left = results.pop().expect("fuel comes back last");
            self.assign(fuel, Op::Mov, [left.into()]);
        }
        results
    }
}

impl Stage {
    /// Moves to the front what is the same for every body along the flat axis, such as the loads of
    /// a row that each formula is then given.
    pub(super) fn gather_prelude(&mut self, arrays: &[Array]) {
        let (Some(axis), Some(entry)) = (self.flat_axis, self.code.routines.last_mut()) else {
            return;
        };
        let mut writes = vec![0; entry.types.len()];
        entry.steps.iter().flat_map(Step::writes).for_each(|var| writes[var.index as usize] += 1);
        let mut is_invariant = vec![false; entry.types.len()];
        for (_, counter) in entry.params.iter().enumerate().filter(|(other, _)| *other != axis) {
            is_invariant[counter.index as usize] = true;
        }

        let (mut rest, mut is_unconditional) = (Vec::new(), true);
        for step in std::mem::take(&mut entry.steps) {
            let can_move = match &step {
                Step::Compute { .. } => is_unconditional,
                Step::Read { place, .. } => {
                    is_unconditional && !arrays[place.array.0 as usize].role.is_writable()
                }
                Step::Write { .. } | Step::Update { .. } | Step::Invoke(_) => false,
                // What follows a check or a branch may rely on it.
                _ => {
                    is_unconditional = false;
                    false
                }
            };
            let has_invariant_inputs =
                step.reads().filter_map(Value::var).all(|var| is_invariant[var.index as usize]);
            match *step.writes() {
                [result]
                    if can_move
                        && writes[result.index as usize] == 1
                        && entry.steps.len() < MOST_PRELUDE_STEPS
                        && has_invariant_inputs =>
                {
                    is_invariant[result.index as usize] = true;
                    entry.steps.push(step);
                }
                _ => rest.push(step),
            }
        }
        entry.prelude = entry.steps.len();
        entry.steps.append(&mut rest);
    }
}
