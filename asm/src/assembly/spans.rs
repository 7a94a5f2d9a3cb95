//! Where each part of a program stands in its text.

use crate::diagnostic::{Diagnostic, Span};
use crate::verify::{InstrId, Location, VerifyError};

#[derive(Default)]
pub(super) struct Spans {
    pub arrays: Vec<Span>,
    pub externs: Vec<Span>,
    pub functions: Vec<FunctionSpans>,
}

pub(super) struct FunctionSpans {
    pub header: Span,
    pub code: Vec<InstrSpans>,
}

pub(super) struct InstrSpans {
    pub whole: Span,
    pub results: Vec<Span>,
    pub operands: Vec<Span>,
}

impl Spans {
    pub fn locate(&self, error: VerifyError) -> Diagnostic {
        Diagnostic::error(self.of(error.place), error.message)
    }

    fn of(&self, place: Location) -> Span {
        let instr = |site: InstrId| &self.functions[site.function.0 as usize].code[site.position];
        match place {
            Location::Program => &(0..0),
            Location::Array(id) => &self.arrays[id.0 as usize],
            Location::Extern(id) => &self.externs[id.0 as usize],
            Location::Function(id) => &self.functions[id.0 as usize].header,
            Location::Instr(site) => &instr(site).whole,
            Location::Operand(site, index) => &instr(site).operands[index],
            Location::Result(site, index) => &instr(site).results[index],
        }
        .clone()
    }
}
