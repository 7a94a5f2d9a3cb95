//! Operands. One that is no register or constant is first computed into a slot of its own.

use super::{Parser, Symbol};
use crate::Result;
use crate::arithmetic::{Arithmetic, arithmetic};
use crate::code::{Access, Action, FRAME, Place, SINK, Slot, Special};
use crate::memory::Space;
use crate::opcode::Type;

impl Parser<'_> {
    pub(super) fn register(&mut self) -> Result<Slot> {
        match self.tokens.take() {
            "_" => Ok(SINK),
            name => match self.look_up(name)? {
                Symbol::Register { slot, .. } => Ok(slot),
                _ => Err(format!("`{name}` is no register")),
            },
        }
    }

    pub(super) fn source(&mut self, ty: Type) -> Result<Slot> {
        if self.tokens.at_number() {
            return self.tokens.number(ty).map(|number| self.body.constant(number));
        }
        if self.tokens.eat("!") {
            let predicate = self.register()?;
            return Ok(self.temporary(arithmetic!(|a| !a), &[predicate]));
        }
        let name = self.tokens.take();
        match self.look_up(name) {
            Ok(Symbol::Register { slot, .. }) => Ok(slot),
            Ok(Symbol::Address(_, address)) => {
                let address = address.wrapping_add(self.offset()?);
                Ok(self.body.constant(address))
            }
            Ok(Symbol::Frame { offset, .. }) => {
                Ok(self.temporary(arithmetic!(|frame| frame + offset as u64), &[FRAME]))
            }
            Ok(_) => Err(format!("`{name}` has no value")),
            Err(undeclared) => {
                let (special, slot) = (special(name).ok_or(undeclared)?, self.body.registers(1));
                self.emit(Action::Special(special), &[slot], &[]);
                Ok(slot)
            }
        }
    }

    /// `count` sources, each after a comma.
    pub(super) fn sources(&mut self, count: usize, ty: Type) -> Result<Vec<Slot>> {
        (0..count).map(|_| self.tokens.expect(",").and_then(|()| self.source(ty))).collect()
    }

    /// One item, or `count` of them in braces.
    pub(super) fn vector(
        &mut self,
        count: u8,
        mut item: impl FnMut(&mut Self) -> Result<Slot>,
    ) -> Result<Vec<Slot>> {
        let items = if self.tokens.eat("{") { self.list("}", item)? } else { vec![item(self)?] };
        if items.len() != count.into() {
            return Err(format!("expected {count} elements, found {}", items.len()));
        }
        Ok(items)
    }

    /// `[base+offset]`. Gives the base, and notes the rest in `access`.
    pub(super) fn address(&mut self, access: &mut Access) -> Result<Slot> {
        self.tokens.expect("[")?;
        let name = self.tokens.take();
        let symbol = self.look_up(name)?;
        access.offset = self.offset()? as i64;
        self.tokens.expect("]")?;
        let (space, base) = match symbol {
            Symbol::Register { slot, bits } => {
                access.narrow = bits < 64;
                return Ok(slot);
            }
            Symbol::Address(space, address) => (space, self.body.constant(address)),
            Symbol::Frame { offset, bytes } => {
                let length = access.ty.bytes() * usize::from(access.elements);
                if !(0..=bytes as i64 - length as i64).contains(&access.offset) {
                    return Err(format!("this reaches outside the {bytes} bytes of `{name}`"));
                }
                access.offset += offset as i64;
                (Space::Local, FRAME)
            }
            _ => return Err(format!("`{name}` has no address")),
        };
        if ![space, Space::Generic].contains(&access.space) {
            return Err(format!("`{name}` is in another state space"));
        }
        access.space = space;
        Ok(base)
    }

    /// `+8` or `+-8`, if either follows.
    pub(super) fn offset(&mut self) -> Result<u64> {
        if self.tokens.eat("+") { self.tokens.integer() } else { Ok(0) }
    }

    /// An argument or a result of a call.
    pub(super) fn place(&mut self) -> Result<Place> {
        if let Ok(Symbol::Frame { offset, bytes }) = self.look_up(self.tokens.peek()) {
            self.tokens.take();
            return Ok(Place::Frame { offset, bytes });
        }
        let single = self.tokens.peek().starts_with("0f");
        self.source(if single { Type::F32 } else { Type::U64 }).map(Place::Slot)
    }

    pub(super) fn compute(&mut self, arithmetic: Arithmetic, result: Slot, sources: &[Slot]) {
        self.emit(Action::Compute(arithmetic.operation), &[result], sources);
    }

    pub(super) fn temporary(&mut self, arithmetic: Arithmetic, sources: &[Slot]) -> Slot {
        let result = self.body.registers(1);
        self.compute(arithmetic, result, sources);
        result
    }
}

fn special(name: &str) -> Option<Special> {
    Some(match name {
        "%tid.x" => Special::Thread,
        "%ntid.x" => Special::Threads,
        "%ctaid.x" => Special::Block,
        "%nctaid.x" => Special::Blocks,
        "%tid.y" | "%tid.z" | "%ctaid.y" | "%ctaid.z" => Special::Constant(0),
        "%ntid.y" | "%ntid.z" | "%nctaid.y" | "%nctaid.z" => Special::Constant(1),
        "WARP_SZ" => Special::Constant(32),
        "%laneid" => Special::Lane,
        "%warpid" => Special::Warp,
        "%lanemask_lt" => Special::LaneMask([true, false, false]),
        "%lanemask_le" => Special::LaneMask([true, true, false]),
        "%lanemask_eq" => Special::LaneMask([false, true, false]),
        "%lanemask_ge" => Special::LaneMask([false, true, true]),
        "%lanemask_gt" => Special::LaneMask([false, false, true]),
        "%dynamic_smem_size" => Special::DynamicSharedBytes,
        "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => Special::Clock,
        _ => return None,
    })
}
