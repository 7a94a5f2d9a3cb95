//! From PTX text to a [`Module`], in one pass.

mod body;
mod compact;
mod declare;
mod instruction;
mod operand;
mod tokens;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::arithmetic::Arithmetic;
use crate::code::{Module, Slot, quote};
use crate::memory::{Memory, Space};
use crate::opcode::Type;
use body::Body;
use tokens::Tokens;

/// What a name stands for. Labels are kept apart, as they may be used before they are defined.
#[derive(Clone, Copy)]
enum Symbol {
    Register {
        slot: Slot,
        bits: u32,
    },
    /// `%r<5>`, under the name `%r`.
    Registers {
        first: Slot,
        count: u32,
        bits: u32,
    },
    /// A `.local` or `.param` variable.
    Frame {
        offset: usize,
        bytes: usize,
    },
    /// A function, or any other variable.
    Address(Space, u64),
    /// A `.branchtargets` list.
    Targets {
        first: usize,
        count: usize,
    },
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    memory: &'a mut Memory,
    module: Module,
    /// The module's names, then those of each open `{`.
    scopes: Vec<FxHashMap<&'a str, Symbol>>,
    /// The names that outlive their module.
    public: FxHashSet<&'a str>,
    /// The function being parsed.
    body: Body<'a>,
    /// The module's `.target`.
    architecture: u32,
    may_fuse: bool,
    /// Each arithmetic opcode met so far.
    known: FxHashMap<&'a str, (Arithmetic, Type)>,
}

pub fn module(text: &str, device: u32, memory: &mut Memory) -> Result<Module> {
    let mut parser = Parser {
        tokens: Tokens::new(text),
        memory,
        module: Module { text: text.to_owned(), ..Module::default() },
        scopes: vec![FxHashMap::default()],
        public: FxHashSet::default(),
        body: Body::default(),
        architecture: 0,
        may_fuse: text.lines().any(|line| line == "// fast-math"),
        known: FxHashMap::default(),
    };
    while !parser.tokens.peek().is_empty() {
        if let Err(error) = parser.directive(device) {
            return Err(error + &quote(text, parser.tokens.line));
        }
    }
    Ok(parser.module)
}

impl<'a> Parser<'a> {
    fn directive(&mut self, device: u32) -> Result<()> {
        let is_public = [".visible", ".weak", ".extern"].iter().any(|word| self.tokens.eat(word));
        match self.tokens.take() {
            ".version" => {
                self.tokens.take();
                self.scopes[0].retain(|name, _| self.public.contains(name));
            }
            ".address_size" => self.tokens.expect("64")?,
            ".target" => {
                let target = self.tokens.take();
                let number = target.strip_prefix("sm_").and_then(|number| number.parse().ok());
                let number = number.filter(|&number| number <= device);
                self.architecture =
                    number.ok_or(format!("an sm_{device} GPU cannot run {target}"))?;
            }
            ".pragma" => self.tokens.skip_statement(),
            ".entry" => self.function(true, is_public)?,
            ".func" => self.function(false, is_public)?,
            space @ (".global" | ".const" | ".shared") => self.variables(space)?,
            other => return Err(format!("unknown directive `{other}`")),
        }
        Ok(())
    }

    fn define(&mut self, name: &'a str, symbol: Symbol) -> Result<()> {
        let scope = self.scopes.last_mut().expect("the module's scope stays open");
        match scope.insert(name, symbol) {
            None => Ok(()),
            Some(_) => Err(format!("`{name}` is declared twice")),
        }
    }

    fn look_up(&self, name: &str) -> Result<Symbol> {
        let digits = name.bytes().rev().take_while(u8::is_ascii_digit).count();
        let (stem, number) = name.split_at(name.len() - digits);
        let number = number.parse::<u32>().ok();
        let found = self.scopes.iter().rev().find_map(|scope| match (scope.get(stem), number) {
            (Some(&Symbol::Registers { first, count, bits }), Some(number)) if number < count => {
                Some(Symbol::Register { slot: first + number, bits })
            }
            _ => scope.get(name).copied(),
        });
        found.ok_or_else(|| format!("`{name}` is not declared"))
    }

    /// Items between commas, up to and including `end`.
    fn list<T>(
        &mut self,
        end: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.tokens.eat(end) {
            if !items.is_empty() {
                self.tokens.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }
}
