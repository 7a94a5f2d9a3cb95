//! `print` and `assert`.

use gpuvm_kernel::Op;

use super::Result;
use super::compiler::Compiler;
use super::syntax::{ExprId, ExprKind, SourceRange};
use super::types::Ty;
use super::value::Operands;
use crate::diagnostic::counted;
use crate::program::format::{escape, split};
use crate::program::limits::{MAX_PRINT_BYTES, MAX_PRINT_VALUES, assert_can_show};

impl<'s> Compiler<'s> {
    pub fn print(&mut self, args: &[ExprId], site: SourceRange) -> Result<()> {
        self.bar("`print`", None, site)?;
        let (format, values) = match args.split_first() {
            Some((&format, values)) => self.format(format, values)?,
            None => Default::default(),
        };
        if values.len() > MAX_PRINT_VALUES {
            return self
                .fail(site, format!("one line may show at most {MAX_PRINT_VALUES} numbers"));
        }
        if format.len() > MAX_PRINT_BYTES {
            return self
                .fail(site, format!("a printed text may have at most {MAX_PRINT_BYTES} bytes"));
        }
        let format = self.text_id(&format).into();
        self.code.line = site.line;
        self.code.emit(Op::Print, [format].into_iter().chain(values));
        Ok(())
    }

    pub fn assert(&mut self, args: &[ExprId], site: SourceRange) -> Result<()> {
        let Some((&condition, rest)) = args.split_first() else {
            return self.fail_with(
                site,
                "`assert` needs a condition",
                r#"write `assert(x > 0, "why")`"#,
            );
        };
        let condition = self.condition(condition)?;
        let (message, values) = match *rest {
            [] => ("assertion failed".into(), Operands::new()),
            [message] => (escape(self.text(message)?), Operands::new()),
            [message, ref values @ ..] => self.format(message, values)?,
        };
        if !assert_can_show(&values) {
            return self.fail(site, "an `assert` may show one number, or two `i32`s");
        }
        self.code.line = site.line;
        self.require(condition, &message, values);
        Ok(())
    }

    fn text(&mut self, id: ExprId) -> Result<&'s str> {
        let (tree, site) = (self.tree, self.tree[id].site);
        let ExprKind::Text(text) = &tree[id].kind else {
            let help = format!(r#"to show a value, write `"{{}}", {}`"#, self.quote(site));
            return self.fail_with(site, "expected text in quotes", help);
        };
        Ok(text)
    }

    /// A format with a `{}` for each number in `args`, and those numbers.
    fn format(&mut self, format: ExprId, args: &[ExprId]) -> Result<(String, Operands)> {
        let site = self.tree[format].site;
        let Some(parts) = split(self.text(format)?) else {
            let help = "write `{}` for a value, and `{{` or `}}` for a brace";
            return self.fail_with(site, "this text has a stray brace", help);
        };
        if parts.len() != args.len() + 1 {
            let values = counted(args.len(), "value", "values");
            return self
                .fail(site, format!("this text has {} `{{}}` for {values}", parts.len() - 1));
        }
        let (mut format, mut values) = (parts[0].to_owned(), Operands::new());
        for (&arg, part) in args.iter().zip(&parts[1..]) {
            let value = self.expression(arg)?;
            if self.natural_type(value) == Ty::Rng {
                return self.fail(value.site, "an `Rng` cannot be shown");
            }
            values.extend(self.settled(value)?);
            format += &self.template(self.natural_type(value));
            format += part;
        }
        Ok((format, values))
    }

    /// The format that shows a `ty` as a script would write it.
    fn template(&self, ty: Ty) -> String {
        let parts: Vec<String> = match ty {
            Ty::Scalar(_) | Ty::Rng => return "{}".into(),
            Ty::Vector(..) | Ty::Matrix(_) => vec!["{}".into(); self.lane_types(ty).len()],
            Ty::Struct(id) => (self.structure(id).fields.iter())
                .map(|field| format!("{} = {}", escape(field.name), self.template(field.ty)))
                .collect(),
        };
        format!("{}({})", escape(self.type_name(ty)), parts.join(", "))
    }
}
