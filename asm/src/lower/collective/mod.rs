//! Lowers the collective instructions, which work on a whole array, to ordinary stages.
//!
//! Each algorithm is written in the script language, and copied in as a [`template`].
//!
//! | Instruction | Template |
//! |---|---|
//! | `scan` | `scan.gs` |
//! | `argmin`, `argmax` | `extreme.gs` |
//! | `sort`, `sort_pairs` | `sort.gs` |
//! | `push` | `compact.gs` or `reorder.gs`, after its stage; see [`lists`] |

mod lists;
mod template;

use gpuvm_kernel::{Element, Op, Type};
use rustc_hash::FxHashMap;

use self::lists::Lists;
use self::template::{Instance, Template};
use crate::Program;
use crate::program::builder::Builder;
use crate::program::{Array, ArrayId, Function, FunctionId, Instr, Operand, Reg, Role, Size};

/// Says whether there was anything to lower.
pub fn lower(program: &mut Program, has_fuel: bool) -> bool {
    let mut code = program.functions.iter().flat_map(|function| &function.code);
    if !code.any(|instr| instr.op.is_collective() || instr.op == Op::Push) {
        return false;
    }
    let lists = Lists::of(program);
    let (functions, instances, prologue) =
        (std::mem::take(&mut program.functions), <_>::default(), <_>::default());
    let mut expander = Expander { program, has_fuel, instances, prologue, lists, empty: None };
    let mut ids = Vec::new();
    for function in functions {
        ids.push(expander.add_function(function, &ids));
    }
    expander.extend_prologue();
    true
}

struct Expander<'p> {
    /// Its functions are those that are finished.
    program: &'p mut Program,
    has_fuel: bool,
    instances: FxHashMap<Template, Instance>,
    /// The code that sizes the added arrays.
    prologue: Function,
    lists: Lists,
    empty: Option<ArrayId>,
}

impl Expander<'_> {
    /// Adds a function, after those that its collectives need. `callees` has the new id of each
    /// function that it calls.
    fn add_function(&mut self, mut function: Function, callees: &[FunctionId]) -> FunctionId {
        Builder::rewrite(&mut function, |code, mut instr| {
            if let Some(callee) = instr.function() {
                instr.operands[0] = callees[callee.0 as usize].into();
            } else if let Some(&count) = instr.operands.last().filter(|_| instr.op.is_collective())
            {
                let callee = self.expand(&instr);
                return code.emit(Op::Call, instr.results, [callee.into(), count]);
            }
            code.keep(instr);
        });
        self.lower_pushes(&mut function);
        self.program.functions.push(function);
        FunctionId(self.program.functions.len() as u32 - 1)
    }

    fn expand(&mut self, instr: &Instr) -> FunctionId {
        let arrays = Vec::from_iter(instr.operands.iter().filter_map(|it| it.array()));
        let (first, last) = (arrays[0], arrays[arrays.len() - 1]);
        let [element, last_element] = [first, last].map(|id| self.program[id].element);
        let template = match instr.op {
            Op::Scan => scan([first, last], element, last_element),
            Op::Argmin => extreme(first, element, Op::Min),
            Op::Argmax => extreme(first, element, Op::Max),
            _ => return self.sort(first, arrays.get(1).copied(), instr.line),
        };
        self.copy(&template, instr.line, &|_, _, _| unreachable!("it has no `extern fn`"))
    }

    fn sort(&mut self, keys: ArrayId, values: Option<ArrayId>, line: u32) -> FunctionId {
        let key = self.program[keys].element;
        let given = values.unwrap_or_else(|| self.empty_array());
        let words = [
            ("ORDERED", &*ordered(key)),
            ("KeyNumber", &key.value_type().to_string()),
            ("Key", &key.to_string()),
            ("Value", &self.program[given].element.to_string()),
            ("Word", word(key)),
            ("has_values", &values.is_some().to_string()),
        ];
        let template =
            Template::new(include_str!("sort.gs"), &words, &[("keys", keys), ("values", given)]);
        self.copy(&template, line, &|code, arguments, array| {
            let arrays = ["keys", "counts", "starts", "spare_keys", "values", "spare_values"];
            let arrays =
                arrays[..if values.is_some() { 6 } else { 4 }].iter().map(|it| array(it).into());
            code.emit(Op::RadixStep, [], arguments.iter().copied().chain(arrays));
        })
    }

    /// An array with no elements. There is only one, so that sorts of one array share their scratch.
    fn empty_array(&mut self) -> ArrayId {
        let id = self.empty.unwrap_or_else(|| {
            self.add_scratch("nothing".into(), Element::U32, &[Operand::constant(0)])
        });
        *self.empty.insert(id)
    }

    /// `sizes` are constants, or values of [`prologue`](Self::prologue).
    fn add_scratch(&mut self, name: String, element: Element, sizes: &[Operand]) -> ArrayId {
        let size = |size: &Operand| {
            size.scalar().map_or(Size::Named("_".into()), |it| Size::Fixed(it.get()))
        };
        let (role, declared) = (Role::Scratch, sizes.iter().map(size).collect());
        let id = self.add_array(Array { name, role, element, sizes: declared, values: None });
        if self.program[id].fixed_len().is_none() {
            self.in_prologue().emit(
                Op::Shape,
                [],
                [id.into()].into_iter().chain(sizes.iter().copied()),
            );
        }
        id
    }

    fn add_array(&mut self, array: Array) -> ArrayId {
        self.program.arrays.push(array);
        ArrayId(self.program.arrays.len() as u32 - 1)
    }

    fn in_prologue(&mut self) -> Builder<'_> {
        let line = self.prologue.code.last().map_or(1, |last| last.line);
        Builder { function: &mut self.prologue, line }
    }

    /// What a script calls an array, or the list that it is a field of.
    fn name_of(&self, id: ArrayId) -> &str {
        let name = &self.program[id].name;
        let list = name.strip_prefix("len(").and_then(|it| Some(it.rsplit_once(')')?.0));
        list.unwrap_or(name.split_once('#').map_or(name, |it| it.0))
    }

    fn extend_prologue(&mut self) {
        let main = self.program.functions.last_mut().expect("a script has a `main`");
        let (first, code) = (main.register_count, &mut self.prologue.code);
        code.iter_mut().for_each(|it| it.rename(|reg| Reg { index: first + reg.index, ..reg }));
        main.register_count += self.prologue.register_count;
        let end = main.prologue().len();
        main.code.splice(end..end, code.drain(..));
    }
}

/// The type that an element is read as, with `bool`s as 0 and 1.
fn number(element: Element) -> Type {
    if element == Element::Bool { Type::I32 } else { element.value_type() }
}

fn scan([a, sums]: [ArrayId; 2], element: Element, sum: Element) -> Template {
    let words = [
        ("Element[", &*format!("{element}[")),
        ("Sum[", &format!("{sum}[")),
        ("Number", &number(sum).to_string()),
    ];
    Template::new(include_str!("scan.gs"), &words, &[("a", a), ("sums", sums)])
}

fn extreme(a: ArrayId, element: Element, with: Op) -> Template {
    let identity = with.identity(number(element)).expect("it is a combiner");
    let words = [
        ("Element[", &*format!("{element}[")),
        ("Number", &identity.ty.to_string()),
        ("EXTREME", with.mnemonic()),
        ("IDENTITY", &identity.to_string()),
        ("ORDERED", &ordered(Element::of(identity.ty))),
        ("Word", word(element)),
        ("is_wide", &identity.ty.is_wide().to_string()),
        ("is_max", &(with == Op::Max).to_string()),
    ];
    Template::new(include_str!("extreme.gs"), &words, &[("a", a)])
}

/// The unsigned type that holds an element's bits.
fn word(element: Element) -> &'static str {
    if element.size() == 8 { "u64" } else { "u32" }
}

/// The body of `ordered` in the templates. `radix.rs` in the kernel has the same function.
fn ordered(key: Element) -> String {
    let (word, top) = (word(key), 1u64 << (8 * key.size() - 1));
    match key {
        // Both zeros give `top`. Every NaN has the same bits here, which lie above infinity's.
        Element::F32 | Element::F64 => {
            format!("let bits = to_bits(key); return where(bits >= {top}, 0 - bits, bits + {top})")
        }
        Element::I8 | Element::I16 | Element::I32 | Element::I64 => {
            format!("return {word}(key) + {top}")
        }
        _ => format!("return {word}(key)"),
    }
}
