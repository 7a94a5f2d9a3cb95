//! Statements and declarations.

use gpuvm_kernel::Op;

use super::lexer::Kind;
use super::literal;
use super::parser::Parser;
use super::{
    Block, Declaration, Definition, Function, Keyword, List, Mode, Name, Parallel, Range, Stmt,
    StmtKind, TypeExpr,
};
use crate::Diagnostic;
use crate::script::{Failed, Result, operator};

impl<'s> Parser<'s> {
    /// The statements up to a `}` or the end. A bad one is reported and left out.
    pub fn statements(&mut self) -> Block<'s> {
        let mut block = Vec::new();
        loop {
            while self.eat(Kind::Semicolon) {}
            if matches!(self.peek(), Kind::CloseBrace | Kind::End) || self.has_given_up() {
                return block;
            }
            let (start, nesting) = (self.position, self.nesting);
            match self.statement() {
                Ok(statement) => block.push(statement),
                Err(Failed) => {
                    (self.nesting, self.brackets) = (nesting, 0);
                    self.recover(start);
                }
            }
        }
    }

    fn block(&mut self) -> Result<Block<'s>> {
        let opener = self.expect(Kind::OpenBrace, "`{`")?;
        self.descend()?;
        let block = self.statements();
        self.nesting -= 1;
        self.close(Kind::CloseBrace, "`}`", opener)?;
        Ok(block)
    }

    pub fn statement(&mut self) -> Result<Stmt<'s>> {
        let site = self.here();
        let kind = match self.peek() {
            Kind::If => self.branches(),
            Kind::While => self.while_loop(),
            Kind::For => self.for_loop(),
            Kind::Parallel => self.stage(),
            Kind::Fn => self.function(false),
            Kind::Struct => self.structure(),
            Kind::Break | Kind::Continue | Kind::Return => self.jump(),
            _ => self.declaration_or_assignment(),
        }?;
        // A statement that ends with a block needs nothing after it. An `if` that gives a value does.
        let ends_with_block = self.text(self.behind()) == "}"
            && !matches!(
                kind,
                StmtKind::Declare(_)
                    | StmtKind::Assign(..)
                    | StmtKind::Return(_)
                    | StmtKind::Expr(_)
            );
        if !ends_with_block && !self.is_at_statement_end() {
            return Err(self.unexpected("the end of the statement"));
        }
        Ok(Stmt { kind, site })
    }

    fn is_at_statement_end(&self) -> bool {
        matches!(self.peek_on_line(), Kind::Semicolon | Kind::CloseBrace | Kind::End)
    }

    fn declaration_or_assignment(&mut self) -> Result<StmtKind<'s>> {
        let (site, next) = (self.here(), self.ahead(1));
        let names_one = matches!(next.kind, Kind::Name | Kind::QuotedName) && !next.starts_line;
        // `out max= x` assigns to a variable called `out`.
        let combines =
            matches!(self.text(next.site), "min" | "max") && self.ahead(2).kind == Kind::Assign;
        let is_result = names_one && !combines;
        let keyword = match (self.text(site), next.kind) {
            ("let", _) => Keyword::Let,
            ("var", _) => Keyword::Var,
            ("const", _) => Keyword::Const,
            ("in", _) => Keyword::In,
            ("out", _) if is_result => Keyword::Out,
            ("inout", _) if is_result => Keyword::InOut,
            ("param", _) if names_one => Keyword::Param,
            ("extern", Kind::Fn) => {
                self.advance();
                return self.function(true);
            }
            ("primitives", _) if is_result => return self.primitives(),
            ("use", Kind::Text) => return self.use_library(),
            _ => return self.assignment(),
        };
        self.advance();
        self.declaration(keyword).map(StmtKind::Declare)
    }

    fn use_library(&mut self) -> Result<StmtKind<'s>> {
        self.advance();
        let site = self.advance();
        let path = literal::text(self.text(site), site).map_err(|error| self.fail(error))?;
        Ok(StmtKind::Use(path, site))
    }

    fn declaration(&mut self, keyword: Keyword) -> Result<Declaration<'s>> {
        let name = self.name()?;
        if keyword == Keyword::Let && name.text == "mut" && self.peek_on_line() == Kind::Name {
            let error = self.expected("`=`").with_help("write `var` for `let mut`");
            return Err(self.fail(error));
        }
        let ty = self.eat_on_line(Kind::Colon).then(|| self.type_expr()).transpose()?;
        let value = self.eat_on_line(Kind::Assign).then(|| self.expression()).transpose()?;
        let text = self.text(name.site);
        let (problem, help) = match (keyword, ty, value) {
            _ if !self.is_at_statement_end() => {
                return Ok(Declaration { keyword, name, ty, value });
            }
            (Keyword::In | Keyword::Out | Keyword::InOut, None, _) => {
                ("needs a type", format!("write `{text}: f32[n]`, for example"))
            }
            (Keyword::In | Keyword::InOut, _, Some(_)) => {
                ("takes no value", "a `param` can have a default".into())
            }
            (Keyword::Out, _, Some(_)) => {
                ("takes no value", "a result starts at zero; assign to it on the next line".into())
            }
            (Keyword::Param | Keyword::Var, None, None) => {
                ("needs a type or a value", format!("write `{text}: f32` or `{text} = 1.0`"))
            }
            (Keyword::Const | Keyword::Let, _, None) => {
                ("needs a value", "only a `var` can be given its value later".into())
            }
            _ => return Ok(Declaration { keyword, name, ty, value }),
        };
        let error = Diagnostic::error(name.site.span(), format!("`{}` {problem}", name.text));
        Err(self.fail(error.with_help(help)))
    }

    fn type_expr(&mut self) -> Result<TypeExpr<'s>> {
        if !matches!(self.peek(), Kind::Name | Kind::QuotedName) {
            return Err(self.unexpected("a type, such as `f32` or `f32[n]`"));
        }
        let name = self.name()?;
        let is_array = self.peek_on_line() == Kind::OpenBracket;
        let is_list = is_array && self.ahead(1).kind == Kind::Until;
        if is_list {
            // The dots then stand for the bracket.
            self.advance();
        }
        let sizes = if is_array { self.filled_list("a size")? } else { List::default() };
        Ok(TypeExpr { name, sizes, is_list, site: name.site.to(self.behind()) })
    }

    fn typed_name(&mut self) -> Result<(Name<'s>, TypeExpr<'s>)> {
        let name = self.name()?;
        self.expect(Kind::Colon, "`:` and a type")?;
        Ok((name, self.type_expr()?))
    }

    fn assignment(&mut self) -> Result<StmtKind<'s>> {
        let [first, second] = [self.ahead(1), self.ahead(2)];
        if let doubled @ ("++" | "--") = self.text(first.site.to(second.site)) {
            let error = Diagnostic::error(
                first.site.to(second.site).span(),
                format!("there is no `{doubled}`"),
            );
            return Err(self.fail(error.with_help(format!("write `{}= 1`", &doubled[1..]))));
        }
        let target = self.expression()?;
        let (text, next) = (self.text(self.here()), self.ahead(1));
        let touches_equals = next.kind == Kind::Assign && next.site.start == self.here().end;
        let op = match self.peek_on_line() {
            Kind::Assign => None,
            Kind::CompoundAssign => operator::from_symbol(&text[..text.len() - 1]),
            Kind::Name if touches_equals && matches!(text, "min" | "max") => {
                self.advance();
                Op::from_mnemonic(text)
            }
            _ => return Ok(StmtKind::Expr(target)),
        };
        self.advance();
        self.assigned.extend(self.tree.root(target).map(|name| name.text));
        Ok(StmtKind::Assign(target, op, self.expression()?))
    }

    fn branches(&mut self) -> Result<StmtKind<'s>> {
        let mut arms = Vec::new();
        while self.eat(Kind::If) {
            arms.push((self.expression()?, self.block()?));
            if !self.eat(Kind::Else) {
                return Ok(StmtKind::If(arms, None));
            }
        }
        Ok(StmtKind::If(arms, Some(self.block()?)))
    }

    fn while_loop(&mut self) -> Result<StmtKind<'s>> {
        self.advance();
        Ok(StmtKind::While(self.expression()?, self.block()?))
    }

    fn for_loop(&mut self) -> Result<StmtKind<'s>> {
        self.advance();
        Ok(StmtKind::For(self.ranges()?, self.block()?))
    }

    fn stage(&mut self) -> Result<StmtKind<'s>> {
        self.advance();
        // In `parallel disjoint in 0..n`, the word is a loop variable's name.
        let is_disjoint = self.text(self.here()) == "disjoint"
            && matches!(self.ahead(1).kind, Kind::Name | Kind::QuotedName);
        if is_disjoint {
            self.advance();
        }
        Ok(StmtKind::Parallel(Parallel {
            is_disjoint,
            ranges: self.ranges()?,
            block: self.block()?,
        }))
    }

    fn ranges(&mut self) -> Result<Vec<Range<'s>>> {
        let mut ranges = vec![self.range()?];
        while self.eat(Kind::Comma) {
            ranges.push(self.range()?);
        }
        Ok(ranges)
    }

    fn range(&mut self) -> Result<Range<'s>> {
        if self.peek() == Kind::OpenParen {
            return Err(self.unexpected("a range, such as `i in 0..n`"));
        }
        let counter = self.name()?;
        self.expect(Kind::In, "`in` and a range")?;
        if (self.text(self.here()), self.ahead(1).kind) == ("range", Kind::OpenParen) {
            return Err(self.unexpected("a range, such as `0..n`"));
        }
        let start = self.expression()?;
        let is_inclusive = self.eat(Kind::Through);
        if !is_inclusive {
            self.expect(Kind::Until, "`..`, as in `0..n`")?;
        }
        let end = self.expression()?;
        let has_step = self.text(self.here()) == "by" && self.eat(Kind::Name);
        let step = has_step.then(|| self.expression()).transpose()?;
        Ok(Range { counter, start, end, is_inclusive, step })
    }

    fn jump(&mut self) -> Result<StmtKind<'s>> {
        let keyword = self.peek();
        self.advance();
        Ok(match keyword {
            Kind::Break => StmtKind::Break,
            Kind::Continue => StmtKind::Continue,
            _ if self.is_at_statement_end() => StmtKind::Return(None),
            _ => StmtKind::Return(Some(self.expression()?)),
        })
    }

    fn function(&mut self, is_extern: bool) -> Result<StmtKind<'s>> {
        self.advance();
        let name = self.name()?;
        let external = is_extern.then(|| self.table_size()).transpose()?;
        let opener = self.expect(Kind::OpenParen, "`(`")?;
        let (mut params, mut modes) = (Vec::new(), Vec::new());
        while self.peek() != Kind::CloseParen {
            modes.push(self.mode());
            params.push(self.typed_name()?);
            if !self.eat(Kind::Comma) {
                break;
            }
        }
        self.close(Kind::CloseParen, "`,` or `)`", opener)?;
        let result = self.eat(Kind::Arrow).then(|| self.type_expr()).transpose()?;
        let is_import = self.is_in_interface && !is_extern && self.peek() == Kind::Semicolon;
        let definition = match (is_extern || is_import, self.peek()) {
            (false, _) => self.definition()?,
            (true, Kind::OpenBrace) => {
                let error =
                    Diagnostic::error(self.here().span(), "an `extern fn` has no body here")
                        .with_help(
                            "its body is given when the script is run; or leave out `extern`",
                        );
                return Err(self.fail(error));
            }
            (true, _) => Definition { end: self.behind(), ..Definition::default() },
        };
        let function = Function { name, params, modes, result, external, is_import, definition };
        Ok(StmtKind::Function(Box::new(function)))
    }

    fn mode(&mut self) -> Mode {
        let mode = match self.text(self.here()) {
            // In `inout: f32`, the word is the parameter's name.
            _ if self.ahead(1).kind == Kind::Colon => return Mode::Plain,
            "in" => Mode::In,
            "inout" => Mode::InOut,
            _ => return Mode::Plain,
        };
        self.advance();
        mode
    }

    /// The `[m]` of `extern fn f[m]`, if it is there.
    fn table_size(&mut self) -> Result<List> {
        if self.peek() != Kind::OpenBracket {
            return Ok(List::default());
        }
        let sizes = self.filled_list("a size")?;
        let Some(&second) = self.tree[sizes].get(1) else { return Ok(sizes) };
        Err(self.fail(Diagnostic::error(self.tree[second].site.span(), "a table has one axis")))
    }

    pub fn definition(&mut self) -> Result<Definition<'s>> {
        self.assigned = Default::default();
        let (first, start, block) = (self.tree.exprs.len(), self.here(), self.block()?);
        let assigned = std::mem::take(&mut self.assigned);
        Ok(Definition {
            block,
            assigned,
            exprs: first..self.tree.exprs.len(),
            start,
            end: self.behind(),
        })
    }

    fn structure(&mut self) -> Result<StmtKind<'s>> {
        self.advance();
        let name = self.name()?;
        let opener = self.expect(Kind::OpenBrace, "`{`")?;
        let mut fields = Vec::new();
        loop {
            fields.push(self.typed_name()?);
            let is_parted =
                self.eat(Kind::Comma) || self.eat(Kind::Semicolon) || self.ahead(0).starts_line;
            if !is_parted || matches!(self.peek(), Kind::CloseBrace | Kind::End) {
                break;
            }
        }
        self.close(Kind::CloseBrace, "`,` or `}`", opener)?;
        Ok(StmtKind::Struct(name, fields))
    }
}
