//! The disassembler. It is also how a broken program gets looked at, so it assumes nothing.

use std::fmt::{self, Display, Formatter, Write};
use std::sync::Arc;

use gpuvm_kernel::isa::{OpClass, OperandKind};
use gpuvm_kernel::{Op, Type};

use super::lexer::is_word;
use super::literal;
use super::syntax::gap;
use crate::Program;
use crate::program::fields::fields;
use crate::program::library::{Import, Library, position};
use crate::program::primitives::PrimitiveSet;
use crate::program::{
    Array, ArrayId, CounterRange, Extern, Function, FunctionId, Instr, Names, Operand, Reg, Size,
};

const INDENT: usize = 4;
/// Deeper blocks are indented no further, which keeps the text in proportion to the code.
const MAX_INDENTS: usize = 32;
/// Where the source lines are noted, unless an instruction is longer.
const LINE_COLUMN: usize = 47;
const VALUES_A_LINE: usize = 8;

/// Text that assembles to the same program.
pub fn disassemble(program: &Program) -> String {
    let libraries = program.libraries();
    fmt::from_fn(|f| {
        for (number, library) in libraries.iter().enumerate() {
            writeln!(f, "# Library {number}")?;
            unit(f, library, &libraries)?;
            writeln!(f, ".end\n")?;
        }
        unit(f, program, &libraries)
    })
    .to_string()
}

/// One program, without the `libraries` that it refers to.
fn unit(f: &mut Formatter, program: &Program, libraries: &[Arc<Library>]) -> fmt::Result {
    if program.is_library {
        writeln!(f, ".library")?;
    }
    writeln!(f, ".source {}", quoted(&program.source_name, '"'))?;
    for source in &program.sources {
        let caller = source.caller.map(|line| format!(" @{line}")).unwrap_or_default();
        writeln!(f, ".file {}{caller}", quoted(&source.name, '"'))?;
    }
    program.uses.iter().try_for_each(|it| writeln!(f, ".use {}", position(libraries, it)))?;
    scope(f, &program.scope)?;
    program.primitive_sets.iter().try_for_each(|set| primitive_set(f, set))?;
    program.structs.iter().try_for_each(|(it, rank)| writeln!(f, ".struct {} {rank}", name(it)))?;
    if !program.arrays.is_empty() || !program.imports.is_empty() {
        writeln!(f)?;
    }
    program.arrays.iter().try_for_each(|it| array(f, it))?;
    program.externs.iter().try_for_each(|it| external(f, program, it))?;
    let imports = &imports(f, program, libraries)?;
    for (id, function) in (0..).map(FunctionId).zip(&program.functions) {
        let is_export = program.is_library && program.exports.binary_search(&id).is_ok();
        f.write_str(if is_export { "\nexport " } else { "\n" })?;
        Listing { program, imports, function }.write(f)?;
    }
    Ok(())
}

/// Gives the name that each import goes by.
fn imports(
    f: &mut Formatter,
    program: &Program,
    libraries: &[Arc<Library>],
) -> Result<Vec<String>, fmt::Error> {
    let mut names = Names::besides(program.functions.iter().map(|function| &*function.name));
    let write = |Import { library, function }: &Import| {
        let own = library.functions.get(function.0 as usize).map_or("", |it| &it.name);
        let mut alias = own.to_owned();
        names.claim(&mut alias);
        write!(f, "import {} from {}", name(own), position(libraries, library))?;
        if alias != own {
            write!(f, " as {}", name(&alias))?;
        }
        writeln!(f).map(|()| alias)
    };
    program.imports.iter().map(write).collect()
}

/// A directive for each line, with the empty lines before it.
fn scope(f: &mut Formatter, mut text: &str) -> fmt::Result {
    while !text.is_empty() {
        let rest = text.trim_start_matches('\n').split_once('\n').map_or("", |(_, rest)| rest);
        writeln!(f, ".scope {}", quoted(&text[..text.len() - rest.len()], '"'))?;
        text = rest;
    }
    Ok(())
}

fn primitive_set(f: &mut Formatter, set: &PrimitiveSet) -> fmt::Result {
    let PrimitiveSet { code: (element, length), inputs, constants: (ty, width), .. } = set;
    let layout = format!("{element}[{}], [{}], {ty}[{}]", size(length), size(inputs), size(width));
    let primitives = (set.primitives.iter())
        .map(|it| format!("{} {} {}", it.kind.keyword(), quoted(&it.name, '"'), it.arity));
    writeln!(f, ".primitives {}: {layout} = [{}]", name(&set.name), commas(primitives))
}

fn size(size: &Size) -> String {
    match size {
        Size::Fixed(size) => size.to_string(),
        Size::Named(text) => name(text).to_string(),
    }
}

fn external(f: &mut Formatter, program: &Program, external: &Extern) -> fmt::Result {
    let Extern { params, results, arrays, .. } = external;
    let array = |id: ArrayId| name(program.arrays.get(id.0 as usize).map_or("", |it| &it.name));
    write!(f, "extern {}({})", name(&external.name), commas(params.iter()))?;
    if !results.is_empty() {
        write!(f, " -> {}", commas(results.iter()))?;
    }
    write!(f, " from {}", array(external.table))?;
    if let Some(derivative) = &external.derivative {
        let original = program.externs.get(derivative.of.0 as usize).map_or("", |it| &it.name);
        write!(f, " of {}[{}]", name(original), commas(derivative.by.iter()))?;
    }
    if !arrays.is_empty() {
        let arrays = arrays.iter().map(|given| match given.passing.keyword() {
            Some(keyword) => format!("{keyword} {}", array(given.array)),
            None => array(given.array).to_string(),
        });
        write!(f, " with {}", commas(arrays))?;
    }
    writeln!(f)
}

fn array(f: &mut Formatter, array: &Array) -> fmt::Result {
    write!(f, "{} {}: {}", array.role.name(), name(&array.name), array.element)?;
    if !array.sizes.is_empty() {
        write!(f, "[{}]", commas(array.sizes.iter().map(size)))?;
    }
    let show = |&value| literal::show(value, Some(array.element.value_type()));
    match array.values.as_deref() {
        None => writeln!(f),
        Some([value]) if array.sizes.is_empty() => writeln!(f, " = {}", show(value)),
        Some(values) if values.len() <= VALUES_A_LINE => {
            writeln!(f, " = [{}]", commas(values.iter().map(show)))
        }
        Some(values) => {
            writeln!(f, " = [")?;
            for line in values.chunks(VALUES_A_LINE) {
                writeln!(f, "{:INDENT$}{},", "", commas(line.iter().map(show)))?;
            }
            writeln!(f, "]")
        }
    }
}

struct Listing<'a> {
    program: &'a Program,
    imports: &'a [String],
    function: &'a Function,
}

impl Listing<'_> {
    fn write(&self, f: &mut Formatter) -> fmt::Result {
        let Function { params, results, code, .. } = self.function;
        let params = params.iter().map(|&param| format!("{}: {}", register(param), param.ty));
        write!(f, "fn {}({})", name(&self.function.name), commas(params))?;
        if !results.is_empty() {
            write!(f, " -> {}", commas(results.iter()))?;
        }
        writeln!(f)?;

        let (mut depth, mut line) = (0usize, None);
        for instr in code {
            let ends_part = matches!(instr.op, Op::Else | Op::While | Op::End);
            depth = depth.saturating_sub(ends_part.into());
            let indent = INDENT * (1 + depth.min(MAX_INDENTS));
            let text = format!("{:indent$}{}", "", fmt::from_fn(|f| self.instr(f, instr)));
            if line.replace(instr.line) == Some(instr.line) {
                writeln!(f, "{text}")?;
            } else {
                writeln!(f, "{text:LINE_COLUMN$} @{}", instr.line)?;
            }
            depth += usize::from(instr.opens_block() || matches!(instr.op, Op::Else | Op::While));
        }
        Ok(())
    }

    fn instr(&self, f: &mut Formatter, instr: &Instr) -> fmt::Result {
        if !instr.results.is_empty() {
            write!(f, "{} = ", commas(instr.results.iter().copied().map(register)))?;
        }
        f.write_str(instr.op.mnemonic())?;
        let fields = match instr.op.info().form {
            OpClass::Statement { operands, .. } => fields(operands, instr.operands.len()),
            OpClass::Operation { .. } => None,
        };
        let Some(fields) = fields else {
            let space = if instr.operands.is_empty() { "" } else { " " };
            return write!(
                f,
                "{space}{}",
                self.operands(&instr.operands, type_of_registers(&instr.operands))
            );
        };
        let mut previous = None;
        for (kind, positions) in fields {
            self.field(f, instr, (previous, kind), &instr.operands[positions])?;
            previous = Some(kind);
        }
        Ok(())
    }

    fn field(
        &self,
        f: &mut Formatter,
        instr: &Instr,
        (previous, kind): (Option<OperandKind>, OperandKind),
        operands: &[Operand],
    ) -> fmt::Result {
        let gap = gap(previous, kind);
        match kind {
            OperandKind::Values if previous == Some(OperandKind::Function) => {
                write!(f, "({})", self.operands(operands, None))
            }
            _ if operands.is_empty() => Ok(()),
            OperandKind::Indices | OperandKind::Sizes => {
                write!(f, "[{}]", self.operands(operands, None))
            }
            OperandKind::Range | OperandKind::Ranges => {
                let ranges = CounterRange::all(operands);
                write!(f, "{gap}{}", commas(ranges.map(|range| self.range(range))))
            }
            OperandKind::Element => {
                let array = instr.array().and_then(|id| self.program.arrays.get(id.0 as usize));
                let implied = array.map(|array| array.element.value_type());
                write!(f, "{gap}{}", self.operands(operands, implied))
            }
            _ => write!(f, "{gap}{}", self.operands(operands, None)),
        }
    }

    fn range(&self, CounterRange { start, end, is_inclusive }: CounterRange) -> impl Display {
        let dots = if is_inclusive { "..=" } else { ".." };
        let implied = type_of_registers(&[start, end]);
        let (start, end) = (self.operand(start, implied), self.operand(end, implied));
        fmt::from_fn(move |f| write!(f, "{start}{dots}{end}"))
    }

    fn operands(&self, operands: &[Operand], implied: Option<Type>) -> impl Display {
        commas(operands.iter().map(move |&operand| self.operand(operand, implied)))
    }

    /// `implied` is the type that the assembler would give a bare literal here.
    fn operand(&self, operand: Operand, implied: Option<Type>) -> impl Display {
        let Program { arrays, functions, externs, texts, .. } = self.program;
        fmt::from_fn(move |f| {
            let written = match operand {
                Operand::Reg(reg) => Some(register(reg).fmt(f)),
                Operand::Const(value) => Some(literal::show(value, implied).fmt(f)),
                Operand::Combiner(op) => Some(f.write_str(op.mnemonic())),
                Operand::Array(id) => arrays.get(id.0 as usize).map(|it| name(&it.name).fmt(f)),
                Operand::Function(id) => {
                    functions.get(id.0 as usize).map(|it| name(&it.name).fmt(f))
                }
                Operand::Import(id) => self.imports.get(id.0 as usize).map(|it| name(it).fmt(f)),
                Operand::Extern(id) => externs.get(id.0 as usize).map(|it| name(&it.name).fmt(f)),
                Operand::Text(id) => texts.get(id.0 as usize).map(|it| quoted(it, '"').fmt(f)),
            };
            written.unwrap_or_else(|| write!(f, "<missing {operand:?}>"))
        })
    }
}

/// The type of the first register that holds a number, which literals beside it share.
fn type_of_registers(operands: &[Operand]) -> Option<Type> {
    operands.iter().filter_map(|it| it.reg()).map(|reg| reg.ty).find(|&ty| ty != Type::Bool)
}

fn register(reg: Reg) -> impl Display {
    fmt::from_fn(move |f| write!(f, "r{}", reg.index))
}

fn name(name: &str) -> impl Display {
    fmt::from_fn(move |f| if is_word(name) { f.write_str(name) } else { quoted(name, '`').fmt(f) })
}

fn quoted(text: &str, quote: char) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_char(quote)?;
        for character in text.chars() {
            match character {
                _ if character == quote => write!(f, "\\{quote}"),
                '\'' | '"' => f.write_char(character),
                '\0' => f.write_str(r"\u{0}"),
                _ => character.escape_debug().fmt(f),
            }?;
        }
        f.write_char(quote)
    })
}

fn commas(items: impl Iterator<Item: Display> + Clone) -> impl Display {
    fmt::from_fn(move |f| {
        let gaps = std::iter::once("").chain(std::iter::repeat(", "));
        gaps.zip(items.clone()).try_for_each(|(gap, item)| write!(f, "{gap}{item}"))
    })
}
