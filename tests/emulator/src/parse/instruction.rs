//! Instructions. A few become more than one once decoded.

use super::{Parser, Symbol};
use crate::Result;
use crate::arithmetic::{self, arithmetic};
use crate::code::{Access, Action, CARRY, Call, Collective, Reduction, SINK, Shuffle, Slot, ZERO};
use crate::memory::Space;
use crate::opcode::{Class, Opcode, Type};

const UNKNOWN: &str = "unknown instruction";

impl<'a> Parser<'a> {
    /// The rest of the statement that starts with the opcode `text`.
    pub(super) fn instruction(&mut self, text: &'a str) -> Result<()> {
        if self.architecture < 80 && (text.starts_with("redux") || text.contains(".NaN")) {
            return Err("this instruction needs `.target sm_80` or later".into());
        }
        let opcode = &mut Opcode::new(text);
        match opcode.name {
            "ld" | "st" | "atom" | "red" => self.access(opcode)?,
            "cvta" => self.convert_address(opcode)?,
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" => self.control(opcode)?,
            "shfl" | "vote" | "match" | "redux" | "activemask" => self.collective(opcode)?,
            "bar" | "barrier" => self.barrier(opcode)?,
            "fence" | "membar" | "prefetch" | "nanosleep" => {
                self.tokens.skip_statement();
                return Ok(());
            }
            "addc" | "subc" => self.with_carry(opcode)?,
            "add" | "sub" if text.contains(".cc") => self.with_carry(opcode)?,
            _ => return self.arithmetic(text, opcode),
        }
        if opcode.is_spent() { self.tokens.expect(";") } else { Err(UNKNOWN.into()) }
    }

    fn arithmetic(&mut self, text: &'a str, opcode: &mut Opcode) -> Result<()> {
        if !self.known.contains_key(text) {
            let decoded =
                arithmetic::decode(opcode).filter(|_| opcode.is_spent()).ok_or(UNKNOWN)?;
            let fusable = matches!(opcode.name, "add" | "sub" | "mul") && !text.contains(".rn");
            if fusable && decoded.1.class == Class::Float && !self.may_fuse {
                return Err("without `.rn`, ptxas may fuse this with its neighbour".into());
            }
            self.known.insert(text, decoded);
        }
        let (arithmetic, ty) = self.known[text].clone();
        if opcode.name == "mov" && self.tokens.eat("{") {
            self.unpack(ty)?;
        } else {
            let result = self.register()?;
            self.tokens.expect(",")?;
            if opcode.name == "mov" && self.tokens.eat("{") {
                self.pack(result, ty)?;
            } else {
                let mut sources = vec![self.source(ty)?];
                sources.extend(self.sources(arithmetic.sources - 1, ty)?);
                self.compute(arithmetic, result, &sources);
            }
        }
        self.tokens.expect(";")
    }

    /// `mov.b64 {low, high}, whole`
    fn unpack(&mut self, ty: Type) -> Result<()> {
        let parts = self.list("}", Self::register)?;
        let (bits, whole) = (part_of(ty, parts.len())?.bits, self.sources(1, ty)?);
        for (index, part) in (0..).zip(parts) {
            self.compute(arithmetic!(|whole| whole >> (index * bits)), part, &whole);
        }
        Ok(())
    }

    /// `mov.b64 whole, {low, high}`
    fn pack(&mut self, whole: Slot, ty: Type) -> Result<()> {
        let parts = self.list("}", |parser| parser.source(Type::F32))?;
        let part = part_of(ty, parts.len())?;
        let join = move |whole: u64, word| whole << part.bits | part.truncate(word);
        self.compute(
            arithmetic!(|a, b, c, d| [d, c, b, a].into_iter().fold(0, join)),
            whole,
            &parts,
        );
        Ok(())
    }

    fn with_carry(&mut self, opcode: &mut Opcode) -> Result<()> {
        let ty = opcode.take_type().ok_or(UNKNOWN)?;
        let sign = if opcode.name.starts_with("add") { 1 } else { -1 };
        let exact = move |a, b, carry: u64| {
            i128::from(ty.truncate(a)) + sign * (i128::from(ty.truncate(b)) + i128::from(carry & 1))
        };
        let (result, mut sources) = (self.register()?, self.sources(2, ty)?);
        sources.push(if opcode.name.ends_with('c') { CARRY } else { ZERO });
        // The result may be one of the sources, which the carry still needs.
        let sum = self.temporary(arithmetic!(|a, b, c| exact(a, b, c) as u64), &sources);
        if opcode.take("cc") {
            self.compute(
                arithmetic!(|a, b, c| (exact(a, b, c) >> ty.bits) as u64),
                CARRY,
                &sources,
            );
        }
        self.compute(arithmetic!(|sum| sum), result, &[sum]);
        Ok(())
    }

    fn convert_address(&mut self, opcode: &mut Opcode) -> Result<()> {
        let window = opcode.take_with(Space::parse).ok_or(UNKNOWN)?.window();
        let step = if opcode.take("to") { window.wrapping_neg() } else { window };
        opcode.take("u64");
        let (result, address) = (self.register()?, self.sources(1, Type::U64)?);
        self.compute(arithmetic!(|address| address.wrapping_add(step)), result, &address);
        Ok(())
    }

    fn access(&mut self, opcode: &mut Opcode) -> Result<()> {
        // Every write is seen at once, so caching and ordering change nothing.
        opcode.take_any(&["weak", "volatile", "relaxed", "acquire", "release", "acq_rel"]);
        opcode.take_any(&["cta", "gpu", "sys"]);
        opcode.take_any(&["ca", "cg", "cs", "lu", "cv", "wb", "wt"]);
        opcode.take("nc");
        let ty = opcode.take_type().filter(|ty| ty.bits >= 8).ok_or(UNKNOWN)?;
        let space = opcode.take_with(Space::parse).unwrap_or(Space::Generic);
        let elements = opcode.take_any(&["v2", "v4"]).map_or(1, |v| if v == "v2" { 2 } else { 4 });
        if ty.bytes() * usize::from(elements) > 16 {
            return Err("a vector may hold 16 bytes at most".into());
        }
        let mut access = Access { space, ty, elements, narrow: false, offset: 0 };
        match opcode.name {
            "ld" => {
                let results = self.vector(elements, Self::register)?;
                self.tokens.expect(",")?;
                let address = self.address(&mut access)?;
                self.emit(Action::Load(access), &results, &[address]);
            }
            "st" => {
                let mut sources = vec![self.address(&mut access)?];
                self.tokens.expect(",")?;
                sources.extend(self.vector(elements, |parser| parser.source(ty))?);
                self.emit(Action::Store(access), &[], &sources);
            }
            name => {
                let update =
                    arithmetic::atomic(opcode, ty).filter(|_| elements == 1).ok_or(UNKNOWN)?;
                let mut old = SINK;
                if name == "atom" {
                    old = self.register()?;
                    self.tokens.expect(",")?;
                }
                let mut sources = vec![self.address(&mut access)?];
                sources.extend(self.sources(update.sources, ty)?);
                self.emit(Action::Atomic(access, update.operation), &[old], &sources);
            }
        }
        Ok(())
    }

    fn control(&mut self, opcode: &mut Opcode) -> Result<()> {
        opcode.take("uni");
        let name = opcode.name;
        let (action, source) = match name {
            "bra" => (Action::Branch { first: self.target(), count: 1 }, ZERO),
            "brx" if opcode.take("idx") => {
                let index = self.register()?;
                self.tokens.expect(",")?;
                let name = self.tokens.take();
                let Symbol::Targets { first, count } = self.look_up(name)? else {
                    return Err(format!("`{name}` is no list of branch targets"));
                };
                (Action::Branch { first, count }, index)
            }
            "call" => return self.call(),
            "ret" => (Action::Return, ZERO),
            "exit" => (Action::Exit, ZERO),
            "trap" => (Action::Trap, ZERO),
            _ => return Err(UNKNOWN.into()),
        };
        self.emit(action, &[], &[source]);
        Ok(())
    }

    /// `call (results), callee, (arguments), prototype`, of which only the callee must be there.
    fn call(&mut self) -> Result<()> {
        let mut call = Call { arguments: Vec::new(), results: Vec::new() };
        if self.tokens.eat("(") {
            call.results = self.list(")", Self::place)?;
            self.tokens.expect(",")?;
        }
        let callee = self.source(Type::U64)?;
        while self.tokens.eat(",") {
            if self.tokens.take() == "(" {
                call.arguments = self.list(")", Self::place)?;
            }
        }
        self.emit(Action::Call(self.body.function.calls.len()), &[], &[callee]);
        self.body.function.calls.push(call);
        Ok(())
    }

    fn collective(&mut self, opcode: &mut Opcode) -> Result<()> {
        let ty = opcode.take_type().ok_or(UNKNOWN)?;
        let name = opcode.name;
        let (collective, count) = match name {
            "activemask" => Some((Collective::ActiveMask, 0)),
            _ if opcode.take("sync") => opcode
                .take_with(|mode| collective(name, mode, ty))
                .map(|collective| (collective, if name == "shfl" { 4 } else { 2 })),
            _ => None,
        }
        .ok_or(UNKNOWN)?;
        let results =
            [self.register()?, if self.tokens.eat("|") { self.register()? } else { SINK }];
        let mut sources = self.sources(count, ty)?;
        let mask = sources.pop().unwrap_or(ZERO);
        sources.resize(3, ZERO);
        sources.push(mask);
        self.emit(Action::Warp(collective), &results, &sources);
        Ok(())
    }

    fn barrier(&mut self, opcode: &mut Opcode) -> Result<()> {
        if !opcode.take("sync") {
            return Err(UNKNOWN.into());
        }
        opcode.take("aligned");
        let source = self.source(Type::U64)?;
        if opcode.take("warp") {
            self.emit(Action::Warp(Collective::Sync), &[SINK; 2], &[ZERO, ZERO, ZERO, source]);
        } else {
            self.emit(Action::Barrier, &[], &[source]);
        }
        Ok(())
    }
}

fn part_of(whole: Type, parts: usize) -> Result<Type> {
    match parts {
        2 | 4 if whole.bits >= 16 => Ok(Type { bits: whole.bits / parts as u32, ..whole }),
        _ => Err("a register splits into 2 or 4 parts".into()),
    }
}

fn collective(name: &str, mode: &str, ty: Type) -> Option<Collective> {
    Some(match (name, mode) {
        ("shfl", "up") => Collective::Shuffle(Shuffle::Up),
        ("shfl", "down") => Collective::Shuffle(Shuffle::Down),
        ("shfl", "bfly") => Collective::Shuffle(Shuffle::Butterfly),
        ("shfl", "idx") => Collective::Shuffle(Shuffle::Index),
        ("vote", "all") => Collective::All,
        ("vote", "any") => Collective::Any,
        ("vote", "uni") => Collective::Uniform,
        ("vote", "ballot") => Collective::Ballot,
        ("match", "any") => Collective::Match(ty),
        ("redux", "add") => Collective::Reduce(Reduction::Add, ty),
        ("redux", "min") => Collective::Reduce(Reduction::Min, ty),
        ("redux", "max") => Collective::Reduce(Reduction::Max, ty),
        ("redux", "and") => Collective::Reduce(Reduction::And, ty),
        ("redux", "or") => Collective::Reduce(Reduction::Or, ty),
        ("redux", "xor") => Collective::Reduce(Reduction::Xor, ty),
        _ => return None,
    })
}
