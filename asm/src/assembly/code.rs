//! Parses instructions, and infers the types of their literals and results.

use gpuvm_kernel::isa::{OpClass, OperandKind, Results, Signature};
use gpuvm_kernel::{Op, Type};

use super::Parsed;
use super::items::Assembler;
use super::lexer::{Cursor, Name};
use super::literal::{Literal, unsigned};
use super::scope::unknown;
use super::spans::InstrSpans;
use super::syntax::{gap, usage};
use crate::diagnostic::{Diagnostic, Span};
use crate::program::{CounterRange, Instr, Operand, Reg, TextId};

/// A register that an instruction writes, and its type if that is given.
type Target<'a> = (Name<'a>, Option<Type>);

/// A register or a literal, which may still be waiting for its type.
enum ParsedOperand {
    Register(Reg, Span),
    Literal(Literal, Span),
}

impl ParsedOperand {
    fn can_be(&self, ty: Type) -> bool {
        match self {
            Self::Register(reg, _) => reg.ty == ty,
            Self::Literal(literal, _) => literal.can_be(ty),
        }
    }

    fn known_type(&self) -> Option<Type> {
        match self {
            Self::Register(reg, _) => Some(reg.ty),
            Self::Literal(Literal::Typed(value), _) => Some(value.ty),
            Self::Literal(..) => None,
        }
    }
}

/// An instruction whose operands are being read.
struct Draft {
    instr: Instr,
    spans: Vec<Span>,
}

impl Draft {
    fn push(&mut self, operand: impl Into<Operand>, span: Span) {
        self.instr.operands.push(operand.into());
        self.spans.push(span);
    }

    fn push_value(&mut self, value: ParsedOperand, wanted: Option<Type>) -> Parsed {
        match value {
            ParsedOperand::Register(reg, span) => self.push(reg, span),
            ParsedOperand::Literal(literal, span) => {
                self.push(literal.value(wanted, span.clone())?, span)
            }
        }
        Ok(())
    }

    /// Values beyond the end of `types` get their default types.
    fn push_values(
        &mut self,
        values: Vec<ParsedOperand>,
        mut types: impl Iterator<Item = Type>,
    ) -> Parsed {
        values.into_iter().try_for_each(|value| self.push_value(value, types.next()))
    }
}

impl<'a> Assembler<'a> {
    pub fn instruction(&mut self, cursor: &mut Cursor<'a>, has_results: bool) -> Parsed {
        let (first, line) = (cursor.span(), self.line.unwrap_or_else(|| cursor.line()));
        let targets = if has_results { targets(cursor)? } else { Vec::new() };
        let known_types = targets
            .iter()
            .map(|(name, ty)| ty.or_else(|| self.registers.visible(name).map(|reg| reg.ty)));
        let known_types: Vec<_> = known_types.collect();

        let op = mnemonic(cursor, "an instruction")?;
        let mut draft = Draft { instr: Instr::new(op, [], [], line), spans: Vec::new() };
        let result_types = match op.info().form {
            OpClass::Operation { .. } => {
                let result = known_types.first().copied().flatten();
                self.operation(cursor, &mut draft, result)?.into_iter().collect()
            }
            OpClass::Statement { operands, results } => {
                let mut previous = None;
                for &(_, kind) in operands {
                    self.field(cursor, &mut draft, (previous, kind), &known_types)
                        .map_err(|error| with_usage(error, op))?;
                    previous = Some(kind);
                }
                self.result_types(&draft.instr, results)
            }
        };

        if !at_operands_end(cursor) {
            return Err(with_usage(cursor.expected("the end of the line"), op));
        }
        let Draft { mut instr, spans: operands } = draft;
        let whole = cursor.span_from(&first);
        if cursor.eat("@") {
            instr.line = unsigned(cursor)?;
            self.line = Some(instr.line);
        }
        if matches!(op, Op::Else | Op::End) {
            self.registers.close_block();
        }
        if op == Op::Else || instr.opens_block() {
            self.registers.open_block();
        }
        let current = self.program.functions.len() - 1;
        let function = &mut self.program.functions[current];
        for (index, (name, given)) in targets.iter().enumerate() {
            // A result with no type is one too many, which the verifier will say.
            let ty = given.or(result_types.get(index).copied()).unwrap_or(Type::I32);
            let reg = self.registers.write(name, ty, function);
            instr.results.push(Reg { ty: given.unwrap_or(reg.ty), ..reg });
        }
        function.code.push(instr);
        let results = targets.into_iter().map(|(name, _)| name.span).collect();
        self.spans.functions[current].code.push(InstrSpans { whole, results, operands });
        Ok(())
    }

    /// Reads an operation's operands, and gives the type of its result.
    fn operation(
        &self,
        cursor: &mut Cursor,
        draft: &mut Draft,
        result: Option<Type>,
    ) -> Parsed<Option<Type>> {
        use Type::*;
        let (op, values) = (draft.instr.op, self.values(cursor)?);
        let takes = |it: &Signature| values.iter().zip(it.operands()).all(|(v, ty)| v.can_be(ty));
        let by_preference = [I32, F32, U32, I64, U64, F64, Bool].into_iter();
        let mut fitting = by_preference.filter_map(|ty| op.signature(ty)).filter(takes);
        match fitting.clone().find(|it| Some(it.result) == result).or_else(|| fitting.next()) {
            Some(signature) => {
                draft.push_values(values, signature.operands())?;
                Ok(Some(signature.result))
            }
            None => {
                // Ill-typed. Literals follow the registers, so that the verifier blames the
                // culprit.
                let ty = values.iter().rev().find_map(ParsedOperand::known_type);
                draft.push_values(values, ty.into_iter().cycle())?;
                Ok(ty)
            }
        }
    }

    /// Reads the operands of one `kind`, and the comma that parts them from the `previous` kind.
    fn field(
        &mut self,
        cursor: &mut Cursor,
        draft: &mut Draft,
        (previous, kind): (Option<OperandKind>, OperandKind),
        counter_types: &[Option<Type>],
    ) -> Parsed {
        if kind == OperandKind::Values
            && at_operands_end(cursor)
            && previous != Some(OperandKind::Function)
        {
            return Ok(());
        }
        if gap(previous, kind).contains(',') {
            cursor.expect(",")?;
        }
        let span = cursor.span();
        match kind {
            OperandKind::Array => {
                draft.push(self.arrays.find(&cursor.name("an array")?, "array")?, span)
            }
            OperandKind::Function => {
                draft.push(self.functions.find(&cursor.name("a function")?, "function")?, span);
            }
            OperandKind::Extern => {
                draft.push(self.externs.find(&cursor.name("an extern")?, "extern")?, span);
            }
            OperandKind::Text => draft.push(self.intern(cursor.string()?), span),
            OperandKind::Combiner => {
                draft.push(Operand::Combiner(mnemonic(cursor, "a combiner")?), span)
            }
            OperandKind::Condition
            | OperandKind::Integer
            | OperandKind::Count
            | OperandKind::Constant => {
                draft.push_value(self.value(cursor)?, None)?;
            }
            OperandKind::Element => {
                draft.push_value(self.value(cursor)?, self.element_type(&draft.instr))?;
            }
            OperandKind::Indices | OperandKind::Sizes if cursor.eat("[") => {
                draft.push_values(cursor.list("]", |it| self.value(it))?, [].into_iter())?;
            }
            OperandKind::Indices | OperandKind::Sizes => {}
            OperandKind::Range | OperandKind::Ranges => {
                let mut types = counter_types.iter().copied();
                cursor.series(|cursor| self.range(cursor, draft, types.next().flatten()))?;
            }
            OperandKind::Values => self.list(cursor, draft)?,
        }
        Ok(())
    }

    fn range(&self, cursor: &mut Cursor, draft: &mut Draft, counter: Option<Type>) -> Parsed {
        let start = self.value(cursor)?;
        let (dots, is_inclusive) = (cursor.span(), cursor.eat("..="));
        if !is_inclusive {
            cursor.expect("..")?;
        }
        let end = self.value(cursor)?;
        let ty = start.known_type().or(end.known_type()).or(counter);
        draft.push_value(start, ty)?;
        draft.push_value(end, ty)?;
        draft.push(Operand::constant(is_inclusive), dots);
        Ok(())
    }

    /// Values for the function, extern or text named before them, or else the function's own
    /// results.
    fn list(&self, cursor: &mut Cursor, draft: &mut Draft) -> Parsed {
        if let Some(callee) = self.program.callee(&draft.instr) {
            cursor.expect("(")?;
            let types = callee.params.iter().map(|param| param.ty);
            return draft.push_values(cursor.list(")", |cursor| self.value(cursor))?, types);
        }
        if let Some(callee) = draft.instr.external() {
            let types = self.program[callee].params.iter().copied();
            return draft.push_values(cursor.series(|cursor| self.value(cursor))?, types);
        }
        let current = self.program.functions.last().filter(|_| draft.instr.op == Op::Return);
        let types = current.into_iter().flat_map(|function| &function.results);
        draft.push_values(cursor.series(|cursor| self.value(cursor))?, types.copied())
    }

    fn values(&self, cursor: &mut Cursor) -> Parsed<Vec<ParsedOperand>> {
        if at_operands_end(cursor) { Ok(Vec::new()) } else { cursor.series(|it| self.value(it)) }
    }

    fn value(&self, cursor: &mut Cursor) -> Parsed<ParsedOperand> {
        let first = cursor.span();
        if Literal::is_next(cursor) {
            return Ok(ParsedOperand::Literal(Literal::parse(cursor)?, cursor.span_from(&first)));
        }
        Ok(ParsedOperand::Register(
            self.registers.read(&cursor.name("a register or a constant")?)?,
            first,
        ))
    }

    fn result_types(&self, instr: &Instr, results: Results) -> Vec<Type> {
        match results {
            Results::None => Vec::new(),
            Results::Element => self.element_type(instr).into_iter().collect(),
            Results::Total => instr.operands[1]
                .array()
                .map(|id| self.program[id].element.value_type())
                .into_iter()
                .collect(),
            Results::Size => vec![Type::I32],
            Results::Counters => instr
                .operands
                .iter()
                .step_by(CounterRange::OPERANDS)
                .filter_map(|start| start.ty())
                .collect(),
            Results::Returned if let Some(id) = instr.external() => {
                self.program[id].results.clone()
            }
            Results::Returned => {
                self.program.callee(instr).map(|callee| callee.results.clone()).unwrap_or_default()
            }
        }
    }

    fn element_type(&self, instr: &Instr) -> Option<Type> {
        instr.array().map(|id| self.program[id].element.value_type())
    }

    fn intern(&mut self, text: String) -> TextId {
        *self.texts.entry(text).or_insert_with_key(|text| {
            self.program.texts.push(text.clone());
            TextId(self.program.texts.len() as u32 - 1)
        })
    }
}

fn with_usage(mut error: Diagnostic, op: Op) -> Diagnostic {
    error.help.get_or_insert_with(|| format!("the form is `{}`", usage(op)));
    error
}

fn at_operands_end(cursor: &Cursor) -> bool {
    cursor.at_line_end() || cursor.text() == "@"
}

/// The registers before an instruction's `=`.
fn targets<'a>(cursor: &mut Cursor<'a>) -> Parsed<Vec<Target<'a>>> {
    let targets = cursor.series(|cursor| {
        Ok((register_name(cursor)?, cursor.eat(":").then(|| cursor.ty()).transpose()?))
    })?;
    cursor.expect("=")?;
    Ok(targets)
}

/// A name for a register, which a later use could not mistake for a literal.
pub(super) fn register_name<'a>(cursor: &mut Cursor<'a>) -> Parsed<Name<'a>> {
    if Literal::is_next(cursor) {
        return Err(cursor.expected("a register's name"));
    }
    cursor.name("a register's name")
}

fn mnemonic(cursor: &mut Cursor, what: &str) -> Parsed<Op> {
    let name = cursor.name(what)?;
    Op::from_mnemonic(&name.text).ok_or_else(|| {
        let public = Op::ALL.iter().filter(|op| !op.is_internal());
        unknown(&name, "no instruction is called", public.map(|op| op.mnemonic()))
    })
}
