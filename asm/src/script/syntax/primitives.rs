//! `primitives P = [+, *, sin]`.

use super::expression::{binary_operator, relation};
use super::lexer::Kind;
use super::parser::Parser;
use super::{ExprId, ExprKind, List, Primitive, StmtKind, Unary};
use crate::script::Result;

/// The names of a primitive's operands in [`Primitive::applied`]. No script can write them.
pub const OPERAND_NAMES: [&str; 3] = ["`a", "`b", "`c"];

impl<'s> Parser<'s> {
    pub fn primitives(&mut self) -> Result<StmtKind<'s>> {
        self.advance();
        let name = self.name()?;
        self.expect(Kind::Assign, "`=` and a list, as in `[+, *, sin]`")?;
        let opener = self.expect(Kind::OpenBracket, "a list, as in `[+, *, sin]`")?;
        let mut primitives = vec![self.primitive()?];
        while self.eat(Kind::Comma) && self.peek() != Kind::CloseBracket {
            primitives.push(self.primitive()?);
        }
        self.close(Kind::CloseBracket, "`,` or `]`", opener)?;
        Ok(StmtKind::Primitives(name, primitives))
    }

    fn primitive(&mut self) -> Result<Primitive<'s>> {
        let (kind, site) = (self.peek(), self.here());
        let is_name = matches!(kind, Kind::Name | Kind::QuotedName);
        if !(is_name || kind == Kind::Tilde || super::expression::is_infix(kind)) {
            return Err(self.unexpected("an operator or the name of a function"));
        }
        let text = if is_name { self.name()?.text } else { self.text_and_advance() };
        let operands = OPERAND_NAMES.map(|name| self.node(ExprKind::Name(name), site));
        let [a, b, _] = operands;
        let applied = if let Some(operator) = binary_operator(kind) {
            [None, Some(ExprKind::Binary(operator, a, b)), None]
        } else if let Some(relation) = relation(kind) {
            [None, Some(ExprKind::Compare(a, vec![(relation, b)])), None]
        } else if is_name {
            let callee = self.node(ExprKind::Name(text), site);
            let all = self.list_of(&operands);
            [1, 2, 3]
                .map(|arity| Some(ExprKind::Call(callee, List { end: all.start + arity, ..all })))
        } else {
            [Some(ExprKind::Unary(Unary::Invert, a)), None, None]
        };
        let applied = applied.map(|kind| kind.map(|kind| self.node(kind, site)));
        let negation = self.node(ExprKind::Unary(Unary::Minus, a), site);
        Ok(Primitive { text, site, is_name, applied, negation })
    }

    fn text_and_advance(&mut self) -> &'s str {
        let site = self.advance();
        self.text(site)
    }

    fn list_of(&mut self, items: &[ExprId]) -> List {
        let start = self.tree.lists.len() as u32;
        self.tree.lists.extend_from_slice(items);
        List { start, end: self.tree.lists.len() as u32 }
    }
}
