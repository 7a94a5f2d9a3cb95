//! Declarations of registers and variables.

use super::{Parser, Symbol};
use crate::Result;
use crate::memory::{self, DYNAMIC_SHARED_START, STATIC_SHARED_START, Space};
use crate::opcode::Type;

/// The part of a declaration before its names.
#[derive(Clone, Copy)]
pub struct Layout {
    ty: Type,
    alignment: usize,
}

impl Parser<'_> {
    /// The rest of a statement that starts with `space`.
    pub(super) fn variables(&mut self, space: &str) -> Result<()> {
        let layout = self.layout()?;
        self.list(";", |parser| parser.variable(space, layout)).map(drop)
    }

    pub(super) fn layout(&mut self) -> Result<Layout> {
        let (mut ty, mut alignment, mut pointer) = (None, 1, false);
        while let Some(word) = self.tokens.peek().strip_prefix('.') {
            self.tokens.take();
            match word {
                "align" if pointer => _ = self.tokens.integer()?,
                "align" => alignment = self.tokens.integer()? as usize,
                "ptr" | "global" => pointer = true,
                _ => ty = Some(Type::parse(word).ok_or_else(|| format!("unknown type `.{word}`"))?),
            }
        }
        let ty = ty.ok_or("a declaration needs a type")?;
        Ok(Layout { ty, alignment: alignment.max(ty.bytes()) })
    }

    pub(super) fn variable(&mut self, space: &str, layout: Layout) -> Result<Symbol> {
        let name = self.tokens.take();
        let bits = layout.ty.bits;
        let symbol = match space {
            ".reg" if self.tokens.eat("<") => {
                let count = self.tokens.integer()? as u32;
                self.tokens.expect(">")?;
                Symbol::Registers { first: self.body.registers(count), count, bits }
            }
            ".reg" => Symbol::Register { slot: self.body.registers(1), bits },
            ".local" | ".param" => {
                let bytes = self.size(layout.ty)?;
                Symbol::Frame { offset: self.body.reserve(bytes, layout.alignment), bytes }
            }
            ".shared" => match self.size(layout.ty)? {
                0 => Symbol::Address(Space::Shared, DYNAMIC_SHARED_START),
                bytes => {
                    let offset = self.module.static_shared_bytes.next_multiple_of(layout.alignment);
                    self.module.static_shared_bytes = offset + bytes;
                    Symbol::Address(Space::Shared, STATIC_SHARED_START + offset as u64)
                }
            },
            ".global" | ".const" => Symbol::Address(Space::Global, self.table(layout.ty)?),
            _ => return Err(format!("unknown state space `{space}`")),
        };
        self.define(name, symbol).map(|()| symbol)
    }

    /// The bytes that a variable takes: 0 for an array with no length.
    fn size(&mut self, ty: Type) -> Result<usize> {
        if !self.tokens.eat("[") {
            return Ok(ty.bytes());
        }
        let length = if self.tokens.at_number() { self.tokens.integer()? } else { 0 };
        self.tokens.expect("]")?;
        Ok(length as usize * ty.bytes())
    }

    /// Allocates a module's variable, and fills it from its initialiser and then with zeros.
    fn table(&mut self, ty: Type) -> Result<u64> {
        let bytes = self.size(ty)?;
        let values = match (self.tokens.eat("="), self.tokens.eat("{")) {
            (true, true) => self.list("}", |parser| parser.initial_value(ty))?,
            (true, false) => vec![self.initial_value(ty)?],
            _ => Vec::new(),
        };
        let bytes = bytes.max(values.len() * ty.bytes());
        let address = self.memory.allocate(bytes);
        self.module.variables.push(address);
        let values = values.into_iter().chain(std::iter::repeat(0));
        for (element, value) in
            self.memory.bytes(address, bytes)?.chunks_mut(ty.bytes()).zip(values)
        {
            memory::write(element, value);
        }
        Ok(address)
    }

    /// A number, an address, or `0xFF00(address)` for one byte of an address.
    fn initial_value(&mut self, ty: Type) -> Result<u64> {
        if self.tokens.at_number() {
            let number = self.tokens.number(ty)?;
            if !self.tokens.eat("(") {
                return Ok(number);
            }
            let byte = (self.initial_value(Type::U64)? & number) >> number.trailing_zeros();
            return self.tokens.expect(")").map(|()| byte);
        }
        let wrapped = self.tokens.eat("generic") && self.tokens.eat("(");
        let name = self.tokens.take();
        let Symbol::Address(Space::Global, address) = self.look_up(name)? else {
            return Err(format!("`{name}` has no global address"));
        };
        if wrapped {
            self.tokens.expect(")")?;
        }
        Ok(address.wrapping_add(self.offset()?))
    }
}
