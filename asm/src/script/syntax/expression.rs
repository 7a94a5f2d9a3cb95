//! Expressions, by precedence climbing. The levels are Python's.

use gpuvm_kernel::Op;

use super::lexer::Kind;
use super::parser::Parser;
use super::{Arm, Binary, Expr, ExprId, ExprKind, List, Relation, SourceRange, Unary, literal};
use crate::script::Result;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Or,
    And,
    Not,
    Compare,
    BitOr,
    BitXor,
    BitAnd,
    Shift,
    Sum,
    Product,
    Sign,
    Power,
}

/// An infix operator, its level, and the loosest level that its right operand may hold.
fn infix(kind: Kind) -> Option<(Binary, Level, Level)> {
    use Binary::Arithmetic;
    Some(match kind {
        Kind::Or => (Binary::Or, Level::Or, Level::And),
        Kind::And => (Binary::And, Level::And, Level::Not),
        Kind::Bar => (Arithmetic(Op::Or), Level::BitOr, Level::BitXor),
        Kind::Caret => (Arithmetic(Op::Xor), Level::BitXor, Level::BitAnd),
        Kind::Ampersand => (Arithmetic(Op::And), Level::BitAnd, Level::Shift),
        Kind::ShiftLeft => (Arithmetic(Op::Shl), Level::Shift, Level::Sum),
        Kind::ShiftRight => (Arithmetic(Op::Shr), Level::Shift, Level::Sum),
        Kind::Plus => (Arithmetic(Op::Add), Level::Sum, Level::Product),
        Kind::Minus => (Arithmetic(Op::Sub), Level::Sum, Level::Product),
        Kind::Star => (Arithmetic(Op::Mul), Level::Product, Level::Sign),
        Kind::At => (Binary::Product, Level::Product, Level::Sign),
        Kind::Slash => (Arithmetic(Op::Div), Level::Product, Level::Sign),
        Kind::FloorSlash => (Arithmetic(Op::FloorDiv), Level::Product, Level::Sign),
        Kind::Percent => (Arithmetic(Op::Mod), Level::Product, Level::Sign),
        Kind::Power => (Arithmetic(Op::Pow), Level::Power, Level::Sign),
        _ => return None,
    })
}

pub fn binary_operator(kind: Kind) -> Option<Binary> {
    Some(infix(kind)?.0)
}

pub fn relation(kind: Kind) -> Option<Relation> {
    Some(match kind {
        Kind::Equal => Relation::Equal,
        Kind::Unequal => Relation::Unequal,
        Kind::Less => Relation::Less,
        Kind::AtMost => Relation::AtMost,
        Kind::Greater => Relation::Greater,
        Kind::AtLeast => Relation::AtLeast,
        _ => return None,
    })
}

pub fn is_infix(kind: Kind) -> bool {
    infix(kind).is_some() || relation(kind).is_some()
}

impl<'s> Parser<'s> {
    pub fn expression(&mut self) -> Result<ExprId> {
        self.operators(Level::Or)
    }

    /// Adds an expression that began at `start` and ends with the last token.
    pub fn node(&mut self, kind: ExprKind<'s>, start: SourceRange) -> ExprId {
        self.tree.exprs.push(Expr { kind, site: start.to(self.behind()) });
        ExprId(self.tree.exprs.len() as u32 - 1)
    }

    /// An expression with no bare operator looser than `loosest`.
    fn operators(&mut self, loosest: Level) -> Result<ExprId> {
        let (start, nesting) = (self.here(), self.nesting);
        self.descend()?;
        let mut left = self.prefixed(loosest)?;
        loop {
            let next = match self.peek_on_line() {
                Kind::Power if self.is_exclusive_or(left) => Kind::Caret,
                next => next,
            };
            if let Some((operator, _, right)) = infix(next).filter(|row| row.1 >= loosest) {
                let line = self.advance().line;
                let right = self.operators(right)?;
                left = self
                    .node(ExprKind::Binary(operator, left, right), SourceRange { line, ..start });
            } else if relation(next).is_some() && Level::Compare >= loosest {
                left = self.comparisons(left, start)?;
            } else {
                self.nesting = nesting;
                return Ok(left);
            }
        }
    }

    /// Whether the next token is the `^` that SymPy prints between the conditions of a piece.
    fn is_exclusive_or(&self, left: ExprId) -> bool {
        self.is_in_condition
            && self.text(self.here()) == "^"
            && match self.tree[left].kind {
                ExprKind::Compare(..) | ExprKind::Unary(Unary::Invert, _) => true,
                ExprKind::Binary(Binary::Arithmetic(op), ..) => {
                    matches!(op, Op::And | Op::Or | Op::Xor)
                }
                ExprKind::Call(callee, _) => {
                    matches!(self.tree[callee].kind, ExprKind::Name("Eq" | "Ne" | "ITE"))
                }
                _ => false,
            }
    }

    fn comparisons(&mut self, first: ExprId, start: SourceRange) -> Result<ExprId> {
        let (mut links, nesting) = (Vec::new(), self.nesting);
        while let Some(relation) = relation(self.peek_on_line()) {
            self.advance();
            links.push((relation, self.operators(Level::BitOr)?));
            // The next link runs only if this one holds, so it lies inside it.
            self.descend()?;
        }
        self.nesting = nesting;
        Ok(self.node(ExprKind::Compare(first, links), start))
    }

    fn prefixed(&mut self, loosest: Level) -> Result<ExprId> {
        let (operator, level) = match self.peek() {
            Kind::Not if Level::Not >= loosest => (Unary::Not, Level::Not),
            Kind::Minus => (Unary::Minus, Level::Sign),
            Kind::Plus => (Unary::Plus, Level::Sign),
            Kind::Tilde => (Unary::Invert, Level::Sign),
            _ => return self.postfixed(),
        };
        let start = self.advance();
        let operand = self.operators(level)?;
        let kind = match (operator, &self.tree[operand].kind) {
            // A negative literal is one number, since -2147483648 fits where 2147483648 does not.
            (Unary::Minus, ExprKind::Integer(value)) if *value != 0 || !self.is_in_formula_body => {
                ExprKind::Integer(-value)
            }
            _ => ExprKind::Unary(operator, operand),
        };
        Ok(self.node(kind, start))
    }

    fn postfixed(&mut self) -> Result<ExprId> {
        let (start, nesting) = (self.here(), self.nesting);
        let mut base = self.primary()?;
        loop {
            let kind = match self.peek_on_line() {
                Kind::OpenParen => ExprKind::Call(base, self.list(Kind::CloseParen)?),
                Kind::OpenBracket => ExprKind::Index(base, self.filled_list("an index")?),
                Kind::Dot => {
                    self.advance();
                    ExprKind::Field(base, self.name()?)
                }
                _ => break,
            };
            base = self.node(kind, start);
            self.descend()?;
        }
        self.nesting = nesting;
        Ok(base)
    }

    fn primary(&mut self) -> Result<ExprId> {
        let start = self.here();
        let kind = match self.peek() {
            Kind::OpenParen => return self.parenthesised(),
            Kind::If => return self.choice(),
            Kind::Name if self.is_at_try() => return self.attempt(),
            Kind::OpenBracket => ExprKind::List(self.filled_list("an element")?),
            _ => self.atom()?,
        };
        Ok(self.node(kind, start))
    }

    fn atom(&mut self) -> Result<ExprKind<'s>> {
        let (site, text) = (self.here(), self.text(self.here()));
        let literal = match self.peek() {
            Kind::Name | Kind::QuotedName => return Ok(ExprKind::Name(self.name()?.text)),
            Kind::Number => literal::number(text, site, self.is_in_formula_body),
            Kind::Text => literal::text(text, site).map(ExprKind::Text),
            Kind::True => Ok(ExprKind::Bool(true)),
            Kind::False => Ok(ExprKind::Bool(false)),
            Kind::Not => Err(self.expected("a value").with_help("write `(not …)` in brackets")),
            _ => Err(self.expected("a value")),
        };
        let literal = literal.map_err(|error| self.fail(error))?;
        self.advance();
        Ok(literal)
    }

    fn parenthesised(&mut self) -> Result<ExprId> {
        let opener = self.advance();
        self.brackets += 1;
        let inner = self.expression()?;
        let mut condition = None;
        if (self.is_in_eval || self.is_in_formula_body) && self.eat(Kind::Comma) {
            let outer = std::mem::replace(&mut self.is_in_condition, true);
            condition = Some(self.expression()?);
            self.is_in_condition = outer;
        }
        self.close(Kind::CloseParen, "`)`", opener)?;
        self.brackets -= 1;
        Ok(condition.map_or(inner, |it| self.node(ExprKind::Pair(inner, it), opener)))
    }

    /// `[a, b]`, with at least one item.
    pub fn filled_list(&mut self, item: &str) -> Result<List> {
        if self.ahead(1).kind == Kind::CloseBracket {
            self.advance();
            return Err(self.unexpected(item));
        }
        self.list(Kind::CloseBracket)
    }

    fn list(&mut self, closer: Kind) -> Result<List> {
        let (opener, base) = (self.advance(), self.items.len());
        let is_call = closer == Kind::CloseParen;
        self.brackets += 1;
        self.descend()?;
        while self.peek() != closer {
            let is_named = is_call && self.ahead(1).kind == Kind::Assign;
            let is_whole_axis = self.is_in_eval
                && !is_call
                && self.peek() == Kind::Colon
                && matches!(self.ahead(1).kind, Kind::Comma | Kind::CloseBracket);
            let item = if is_named {
                self.named()?
            } else if is_whole_axis {
                let colon = self.advance();
                self.node(ExprKind::WholeAxis, colon)
            } else {
                self.expression()?
            };
            self.items.push(item);
            if !self.eat(Kind::Comma) {
                break;
            }
        }
        self.close(closer, if is_call { "`,` or `)`" } else { "`,` or `]`" }, opener)?;
        (self.brackets, self.nesting) = (self.brackets - 1, self.nesting - 1);
        let start = self.tree.lists.len() as u32;
        self.tree.lists.extend(self.items.drain(base..));
        Ok(List { start, end: self.tree.lists.len() as u32 })
    }

    fn named(&mut self) -> Result<ExprId> {
        let name = self.name()?;
        self.advance();
        let value = if self.is_in_eval && name.text == "axis" && self.is_at_tuple() {
            let (start, items) = (self.here(), self.list(Kind::CloseParen)?);
            self.node(ExprKind::List(items), start)
        } else {
            self.expression()?
        };
        Ok(self.node(ExprKind::Named(name, value), name.site))
    }

    /// Whether `()` comes next, or brackets that start with a number or a name and then a comma.
    fn is_at_tuple(&self) -> bool {
        let first = 1 + usize::from(self.ahead(1).kind == Kind::Minus);
        self.peek() == Kind::OpenParen
            && (self.ahead(1).kind == Kind::CloseParen
                || (matches!(self.ahead(first).kind, Kind::Number | Kind::Name)
                    && self.ahead(first + 1).kind == Kind::Comma))
    }

    /// `if c { a } else { b }`.
    fn choice(&mut self) -> Result<ExprId> {
        let start = self.advance();
        self.descend()?;
        let condition = self.expression()?;
        let then = self.arm()?;
        self.expect(Kind::Else, "`else`, since this `if` gives a value")?;
        let otherwise = match self.peek() {
            Kind::If => Arm { declarations: Vec::new(), value: self.choice()? },
            _ => self.arm()?,
        };
        self.nesting -= 1;
        Ok(self.node(ExprKind::If(condition, Box::new([then, otherwise])), start))
    }

    /// Whether the next word is the keyword `try`. Anywhere else it is an ordinary name.
    fn is_at_try(&self) -> bool {
        if self.text(self.here()) != "try" || self.is_in_eval {
            return false;
        }
        let text = |distance| self.text(self.ahead(distance).site);
        let is_callee = |distance| {
            let token = self.ahead(distance);
            matches!(token.kind, Kind::Name | Kind::QuotedName)
                && (!token.starts_line || self.brackets > 0)
                && self.ahead(distance + 1).kind != Kind::Assign
        };
        if [1, 2, 3].map(text) != ["(", "fuel", "="] {
            return is_callee(1);
        }
        // A struct called `try` may have a field `fuel`, so look past the brackets.
        let mut open = 0;
        let closer = (1..).find(|&distance| {
            let kind = self.ahead(distance).kind;
            open += i32::from(kind == Kind::OpenParen) - i32::from(kind == Kind::CloseParen);
            open == 0 || kind == Kind::End
        });
        closer.is_some_and(|closer| is_callee(closer + 1))
    }

    /// `try call else fallback`.
    fn attempt(&mut self) -> Result<ExprId> {
        let (start, mut fuel) = (self.advance(), None);
        self.descend()?;
        if self.peek() == Kind::OpenParen {
            let opener = self.advance();
            (self.position, self.brackets) = (self.position + 2, self.brackets + 1);
            fuel = Some(self.expression()?);
            self.close(Kind::CloseParen, "`)`", opener)?;
            self.brackets -= 1;
        }
        let call = self.postfixed()?;
        self.expect(Kind::Else, "`else`, as in `try f(x) else 0`")?;
        let fallback = self.expression()?;
        self.nesting -= 1;
        Ok(self.node(ExprKind::Try { fuel, call, fallback }, start))
    }

    fn arm(&mut self) -> Result<Arm<'s>> {
        let opener = self.expect(Kind::OpenBrace, "`{`")?;
        let mut declarations = Vec::new();
        while matches!(self.peek(), Kind::Let | Kind::Const) {
            declarations.push(self.statement()?);
            self.eat(Kind::Semicolon);
        }
        let value = self.expression()?;
        self.close(Kind::CloseBrace, "`}` after the value", opener)?;
        Ok(Arm { declarations, value })
    }
}
