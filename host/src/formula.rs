//! One expression over named arrays, which broadcast as in NumPy.

use gpuvm_asm::Diagnostic;
use gpuvm_asm::script::formula::{self, Input, Need};
use rustc_hash::FxHashMap;

use crate::script::{rejection, render};
use crate::{Array, Error, Inputs, Options, Outputs, Result, Script};

/// What messages call a formula's text.
const NAME: &str = "formula";

pub(crate) struct Formula<'s> {
    text: &'s str,
    parsed: formula::Formula<'s>,
    /// One for each set of types and ranks met so far, so that the chunks of a table share one.
    variants: Vec<Variant>,
}

struct Variant {
    inputs: Vec<Input>,
    script: Script,
    /// What the script calls each input.
    names: Vec<String>,
    /// How many of each input's last axes line up with the result's.
    broadcast_axes: Vec<usize>,
}

impl<'s> Formula<'s> {
    pub fn parse(text: &'s str) -> Result<Self> {
        let parsed = formula::Formula::parse(text).map_err(refuse(text))?;
        Ok(Self { text, parsed, variants: Vec::new() })
    }

    /// Every name that it might read, should the caller have it.
    pub fn candidates(&self) -> impl Iterator<Item = &'s str> {
        self.parsed.candidates()
    }

    /// Those of the names on offer that it reads, or an error that points at one that is missing.
    pub fn needs(&self, offered: &[&str]) -> Result<Vec<Need<'s>>> {
        self.parsed.needs(offered).map_err(refuse(self.text))
    }

    /// Gives one result, named `result`. An operand with no axes is a param; one that is not
    /// needed is ignored.
    pub fn run(&mut self, operands: &[(&str, &Array)], options: &Options) -> Result<Outputs> {
        let offered: Vec<&str> = operands.iter().map(|&(name, _)| name).collect();
        let arrays: FxHashMap<&str, &Array> = operands.iter().copied().collect();
        let needs = self.needs(&offered)?;
        let operands: Vec<_> = needs.iter().map(|need| (need.name, arrays[need.name])).collect();
        let variant = self.variant(operands.iter().map(describe).collect())?;
        check_shapes(&operands, &variant.broadcast_axes)?;
        let arrays = operands.iter().map(|&(_, array)| array);
        let inputs: Inputs = variant.names.iter().map(String::as_str).zip(arrays).collect();
        variant.script.run(&inputs, options)
    }

    /// The compiler's warnings from the first run, each ready to show.
    pub fn warnings(&self) -> &[String] {
        self.variants.first().map_or(&[], |variant| variant.script.warnings())
    }

    fn variant(&mut self, inputs: Vec<Input>) -> Result<&Variant> {
        if let Some(position) = self.variants.iter().position(|known| known.inputs == inputs) {
            return Ok(&self.variants[position]);
        }
        let formula::Compiled { program, broadcast_axes, warnings } =
            self.parsed.compile(NAME, &inputs).map_err(refuse(self.text))?;
        let names = program.arrays[..inputs.len()].iter().map(|array| array.name.clone()).collect();
        let script = Script::optimised(NAME, program, render(NAME, self.text, &warnings))?;
        Ok(self.variants.push_mut(Variant { inputs, script, names, broadcast_axes }))
    }
}

fn refuse(text: &str) -> impl Fn(Vec<Diagnostic>) -> Error {
    move |errors| rejection(NAME, text, &errors)
}

fn describe(&(name, array): &(&str, &Array)) -> Input {
    let repeats = array.shape().iter().map(|&size| size == 1).collect();
    Input { name: name.into(), element: array.dtype().element(), repeats }
}

/// The script would refuse these sizes too, but could not name both arrays.
fn check_shapes(operands: &[(&str, &Array)], broadcast_axes: &[usize]) -> Result<()> {
    for from_last in 0..broadcast_axes.iter().copied().max().unwrap_or(0) {
        let mut sized =
            operands.iter().zip(broadcast_axes).filter_map(|(&(name, array), &axes)| {
                let size = *array.shape().iter().rev().take(axes).nth(from_last)?;
                (size != 1).then_some((size, name, array.shape()))
            });
        if let Some((size, first, first_shape)) = sized.next()
            && let Some((other, second, second_shape)) = sized.find(|&(other, ..)| other != size)
        {
            return Err(Error::Input(format!(
                "`{first}` of shape {first_shape:?} and `{second}` of shape {second_shape:?} do \
                 not broadcast: counted from the last axis, sizes {size} and {other} meet"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
