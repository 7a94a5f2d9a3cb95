//! Checks a plan again, after the optimiser and lowering have rewritten what the verifier passed.
//!
//! The tiers take all of this on trust:
//!
//! - **Types.** Each step's operands and results have the types that its operation, array or callee
//!   needs.
//! - **Variables.** Each exists in its routine, with the type that it is used at.
//! - **Definite assignment.** On every path, a variable is written before it is read.
//! - **Jumps and calls.** A branch goes forward to its label, a repeat goes back to its head, and a
//!   routine calls only earlier ones.
//! - **Arrays, uniforms and trap sites.** Each exists, and [`Code::arrays`] lists every access.
//!
//! It does not prove that a removed index check was needless. Tests on generated programs try that.

use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;

use super::{Code, Command, ElementRef, Label, Module, Routine, Step, Uniform, Value, Var};
use crate::program::ArrayId;

/// The first rule that a plan breaks.
#[derive(Debug, thiserror::Error)]
#[error("routine {routine}, step {step}: {why}")]
pub struct PlanError {
    pub routine: usize,
    pub step: usize,
    pub why: String,
}

type Checked = Result<(), String>;

macro_rules! ensure {
    ($condition:expr, $($why:tt)+) => {
        if !$condition {
            return Err(format!($($why)+));
        }
    };
}

pub fn check(module: &Module) -> Result<(), PlanError> {
    let stages = module.stages.iter().map(|stage| &stage.code);
    for code in [&module.top].into_iter().chain(stages).chain(&module.bodies) {
        for (position, routine) in code.routines.iter().enumerate() {
            let mut checker = Checker {
                module,
                code,
                callees: &code.routines[..position],
                routine,
                step: 0,
                assigned: Some(VarSet(vec![0; routine.types.len().div_ceil(64)])),
                at_labels: FxHashMap::default(),
            };
            let outcome = checker.routine();
            outcome.map_err(|why| PlanError { routine: position, step: checker.step, why })?;
        }
    }
    Ok(())
}

/// A bit for each variable of a routine.
#[derive(Clone)]
struct VarSet(Vec<u64>);

impl VarSet {
    fn intersect(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own &= other);
    }
}

/// One pass over a routine is enough. Only a loop's repeat goes back, and whatever is assigned at a
/// loop's head on entry is still assigned there on later iterations.
struct Checker<'a> {
    module: &'a Module,
    code: &'a Code,
    callees: &'a [Routine],
    routine: &'a Routine,
    step: usize,
    /// The variables that are assigned on every path to this step; `None` if no path leads here.
    assigned: Option<VarSet>,
    /// The same for the branches so far to each label that is still ahead.
    at_labels: FxHashMap<Label, VarSet>,
}

impl Checker<'_> {
    fn routine(&mut self) -> Checked {
        self.routine.params.iter().try_for_each(|&param| self.write(param))?;
        for step in &self.routine.steps {
            step.reads().try_for_each(|value| self.read(value))?;
            self.types(step)?;
            self.control(step)?;
            step.writes().iter().try_for_each(|&var| self.write(var))?;
            self.step += 1;
        }
        self.routine.results.iter().try_for_each(|&result| self.read(result))
    }

    fn exists(&self, Var { index, ty }: Var) -> Checked {
        let declared = self.routine.types.get(index as usize);
        ensure!(declared == Some(&ty), "there is no variable {index} of type {ty}");
        Ok(())
    }

    fn write(&mut self, var: Var) -> Checked {
        self.exists(var)?;
        if let Some(VarSet(bits)) = &mut self.assigned {
            bits[var.index as usize / 64] |= 1 << (var.index % 64);
        }
        Ok(())
    }

    fn read(&self, value: Value) -> Checked {
        match value {
            Value::Var(var @ Var { index, .. }) => {
                self.exists(var)?;
                let has =
                    |VarSet(bits): &VarSet| bits[index as usize / 64] >> (index % 64) & 1 == 1;
                let is_assigned = self.assigned.as_ref().is_none_or(has);
                ensure!(is_assigned, "variable {index} may be read before it is written");
            }
            Value::Uniform(index, ty) => {
                let found = self.code.uniforms.get(index as usize).and_then(|it| self.type_of(it));
                ensure!(found == Some(ty), "there is no uniform {index} of type {ty}");
            }
            Value::Const(_) => {}
        }
        Ok(())
    }

    /// `None` if the uniform names an array, axis or element that does not exist.
    fn type_of(&self, uniform: &Uniform) -> Option<Type> {
        match *uniform {
            Uniform::Outer(value) => Some(value.ty()),
            Uniform::Dim(id, axis) => {
                self.module.find_array(id)?.sizes.get(axis).map(|_| Type::I32)
            }
            Uniform::Element(id, position) => {
                let array = self.module.find_array(id)?;
                ((position as u64) < array.fixed_len()?).then(|| array.element.value_type())
            }
        }
    }

    fn types(&self, step: &Step) -> Checked {
        match step {
            Step::Compute { op, result, operands } => operation(*op, operands, result.ty)?,
            Step::Read { result, place } => self.access(place, result.ty, false)?,
            Step::Write { place, value } => self.access(place, value.ty(), true)?,
            Step::Update { with, result, place, value } => {
                operation(
                    if with.is_fetching() { Op::Xor } else { *with },
                    &[*value; 2],
                    result.ty,
                )?;
                self.access(place, value.ty(), true)?;
            }
            Step::Clear(array) => {
                self.listed(*array, true)?;
                ensure!(self.module.is_private(*array), "only a private array is cleared");
            }
            Step::Check { index, size, site } => {
                let fit = index.ty().is_integer() && size.ty() == Type::I32;
                ensure!(fit, "a check takes an integer and an i32");
                self.trap_site(*site, index.ty())?;
            }
            Step::Assert { condition, value, site } => {
                ensure!(condition.ty() == Type::Bool, "a condition must be a bool");
                self.trap_site(*site, value.ty())?;
            }
            Step::Branch { condition, .. } => {
                ensure!(condition.ty() == Type::Bool, "a condition must be a bool");
            }
            Step::Call(call) => {
                let callee = self.callees.get(call.routine).ok_or("it calls no earlier routine")?;
                let fits = same_types(&call.arguments, &callee.params)
                    && same_types(&callee.results, &call.results);
                ensure!(fits, "the call does not match its routine's signature");
            }
            Step::Leader { result, value } => operation(Op::Mov, &[*value], result.ty)?,
            Step::Invoke(invoke) => {
                ensure!(self.code.externs.contains(&invoke.table), "its extern is not listed");
                ensure!(invoke.index.ty().is_integer(), "a body is picked by an integer");
            }
            Step::Command(command) => self.command(command)?,
            Step::Jump(_) | Step::Label(_) | Step::Head(..) | Step::Repeat(_) => {}
        }
        Ok(())
    }

    fn access(&self, element: &ElementRef, ty: Type, is_write: bool) -> Checked {
        self.listed(element.array, is_write)?;
        ensure!(element.position.ty().is_signed(), "a position must be an i32 or an i64");
        let held = self.module.array(element.array).element.value_type();
        ensure!(held == ty, "an array of {held} is accessed as {ty}");
        Ok(())
    }

    fn listed(&self, id: ArrayId, is_write: bool) -> Checked {
        let array = self.module.find_array(id).ok_or("there is no such array")?;
        let is_listed = self.code.arrays.binary_search_by_key(&id, |it| it.array).is_ok();
        ensure!(is_listed, "`{}` is not among the code's arrays", array.name);
        let may_write = array.role.is_writable() && self.code.writes(id);
        ensure!(may_write || !is_write, "`{}` may not be written", array.name);
        Ok(())
    }

    fn trap_site(&self, site: u32, ty: Type) -> Checked {
        let found = self.module.sites.get(site as usize).map(|site| site.ty);
        ensure!(found == Some(ty), "there is no trap site {site} that reports a {ty}");
        Ok(())
    }

    fn command(&self, command: &Command) -> Checked {
        ensure!(std::ptr::eq(self.code, &self.module.top), "only top-level code has commands");
        match command {
            Command::Launch { stage, ranges } => {
                let code = &self.module.stages.get(*stage).ok_or("there is no such stage")?.code;
                let (starts, ends): (Vec<_>, Vec<_>) =
                    ranges.iter().map(|it| (it.start, it.end)).unzip();
                let fit = [&starts, &ends].iter().all(|it| same_types(it, &code.entry().params));
                ensure!(fit, "the ranges do not match the stage's counters");
                let outer = code.uniforms.iter().filter_map(|uniform| match uniform {
                    Uniform::Outer(value) => Some(*value),
                    _ => None,
                });
                starts.into_iter().chain(ends).chain(outer).try_for_each(|value| self.read(value))
            }
            Command::Shape { sizes: values, .. } | Command::Print { values, .. } => {
                values.iter().try_for_each(|&value| self.read(value))
            }
            Command::Swap { .. } => Ok(()),
        }
    }

    fn control(&mut self, step: &Step) -> Checked {
        match *step {
            Step::Branch { to, .. } | Step::Jump(to) => {
                let is_ahead =
                    matches!(self.find(to), Some((at, Step::Label(_))) if at > self.step);
                ensure!(is_ahead, "label {} is not ahead", to.0);
                if let Some(assigned) = &self.assigned {
                    let known = self.at_labels.entry(to);
                    known
                        .and_modify(|it| it.intersect(assigned))
                        .or_insert_with(|| assigned.clone());
                }
                self.assigned.take_if(|_| matches!(step, Step::Jump(_)));
            }
            Step::Label(label) => match (self.at_labels.remove(&label), &mut self.assigned) {
                (Some(branched), Some(assigned)) => assigned.intersect(&branched),
                (branched, unreached @ None) => *unreached = branched,
                (None, Some(_)) => {}
            },
            Step::Head(_, ref bounds) => {
                bounds.iter().flat_map(|it| **it).try_for_each(|bound| self.read(bound))?;
            }
            Step::Repeat(head) => {
                let is_behind =
                    matches!(self.find(head), Some((at, Step::Head(..))) if at < self.step);
                ensure!(is_behind, "head {} is not behind", head.0);
                self.assigned = None;
            }
            _ => {}
        }
        Ok(())
    }

    /// The step that [`Routine::labels`] gives for `label`, if it does define that label.
    fn find(&self, label: Label) -> Option<(usize, &Step)> {
        let at = *self.routine.labels.get(&label)?;
        let step = self.routine.steps.get(at)?;
        matches!(step, Step::Label(own) | Step::Head(own, _) if *own == label).then_some((at, step))
    }
}

fn operation(op: Op, operands: &[Value], result: Type) -> Checked {
    let types = || operands.iter().map(|operand| operand.ty());
    let signature = types().next_back().and_then(|last| op.signature(last));
    let fits = signature.is_some_and(|it| it.result == result && it.operands().eq(types()));
    ensure!(fits, "`{}` does not make a {result} of {:?}", op.mnemonic(), Vec::from_iter(types()));
    Ok(())
}

fn same_types(values: &[Value], vars: &[Var]) -> bool {
    values.iter().map(|value| value.ty()).eq(vars.iter().map(|var| var.ty))
}
